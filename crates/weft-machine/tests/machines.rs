//! The description of machines that the tests write.

use std::fs;
use std::path::{Path, PathBuf};

use weft_machine::samples::{self, Sample, behind_switch, on_root_port};
use weft_machine::{Fabric, InterfaceKind, Limits, Machine, Nearness, PciLink, Unit, format_list};

fn lists(groups: Vec<Vec<usize>>) -> String {
    groups.iter().map(|cpus| format_list(cpus)).collect::<Vec<_>>().join(" ")
}

#[test]
fn gpus_are_near_their_switch_and_their_package() {
    let root = tempfile::tempdir().unwrap();
    let sample = samples::eight_pcie_gpus(root.path());
    let machine = sample.machine();
    assert_eq!(lists(machine.processors().groups(Unit::Numa)), "0-15,32-47 16-31,48-63");
    assert_eq!(machine.processors().groups(Unit::Core)[1], [1, 33]);
    assert_eq!(machine.caches().iter().filter(|cache| cache.level == 3).count(), 2);
    assert_eq!(machine.numa_nodes()[1].distances, [21, 10]);
    assert_eq!(machine.rdma_cards(), []);

    let gpus = machine.gpus();
    let row: Vec<_> = gpus[1..].iter().map(|gpu| gpus[0].place.nearness(&gpu.place)).collect();
    assert_eq!(row, [vec![Nearness::Switch], vec![Nearness::Numa; 2], vec![Nearness::System; 4]].concat());
    assert_eq!(
        (gpus[7].model.as_str(), format_list(&gpus[7].place.cpus)),
        ("NVIDIA RTX A6000", "16-31,48-63".into())
    );
    assert_eq!(gpus[0].place.link, Some(PciLink { generation: 4, lanes: 16 }));

    sample.gpu(&format!("{}/0000:20:00.0/0000:21:00.0", behind_switch(0x17, 4)), 0, 1, "deeper");
    sample.gpu("pci0000:17/0000:17:02.0/0000:22:00.0", 0, 1, "beside");
    let gpus = machine.gpus();
    let near = |index: usize| gpus[0].place.nearness(&gpus[index].place);
    assert_eq!([near(2), near(3)], [Nearness::Switches, Nearness::HostBridge]);
}

#[test]
fn each_gpu_of_an_nvlink_box_has_a_card_beside_it() {
    let root = tempfile::tempdir().unwrap();
    let machine = samples::nvlink_box(root.path()).machine();
    let (gpus, cards) = (machine.gpus(), machine.rdma_cards());
    assert_eq!((gpus.len(), cards.len(), machine.nvswitches()), (8, 4, 6));
    for (index, gpu) in gpus.iter().enumerate() {
        let nearest = cards.iter().min_by_key(|card| card.place.nearness(&gpu.place)).unwrap();
        assert_eq!(nearest.name, format!("mlx5_{}", index / 2));
    }
}

#[test]
fn a_jetson_has_a_gpu_with_no_pci_and_memory_with_no_numa() {
    let root = tempfile::tempdir().unwrap();
    let machine = samples::jetson(root.path()).machine();
    let [gpu] = &machine.gpus()[..] else { panic!("{:?}", machine.gpus()) };
    assert!(gpu.integrated && gpu.place.address.is_none());
    assert_eq!(gpu.model, "NVIDIA Jetson AGX Orin Developer Kit");
    let [node] = &machine.numa_nodes()[..] else { panic!() };
    assert_eq!((node.cpus.len(), node.bytes), (12, Some(64_349_376 << 10)));
}

#[test]
fn the_ports_of_a_connectx3_differ() {
    let root = tempfile::tempdir().unwrap();
    let sample = samples::connectx3_node(root.path());
    let machine = sample.machine();
    let [card] = &machine.rdma_cards()[..] else { panic!() };
    assert_eq!((card.generation, card.accessible, card.place.numa), (Some("ConnectX-3"), true, Some(1)));
    let best = card.best_port().unwrap();
    assert_eq!(
        (best.fabric, best.gigabits, best.signalling.as_deref()),
        (Fabric::Infiniband, Some(56.0), Some("4X FDR"))
    );
    assert_eq!((card.ports[1].fabric, card.ports[1].is_active()), (Fabric::Roce, false));
    let kinds: Vec<_> = machine.interfaces().iter().map(|interface| interface.kind).collect();
    assert_eq!(kinds, [InterfaceKind::Ethernet, InterfaceKind::Infiniband, InterfaceKind::Loopback]);

    assert_eq!(machine.rdma_cards_without_driver(), []);
    sample.pci(&on_root_port(0x20), 0, (0x15b3, 0x1017), 0x0207, "mlx5_core");
    assert_eq!(machine.rdma_cards_without_driver()[0].0, "ConnectX-5");
    fs::remove_dir_all(root.path().join("dev")).unwrap();
    assert!(!machine.rdma_cards()[0].accessible);
}

#[test]
fn the_tightest_cgroup_above_a_process_limits_it() {
    let root = tempfile::tempdir().unwrap();
    let sample = Sample::new(root.path(), "x", 1, 8, 1);
    assert_eq!(sample.machine().limits(), Limits::default());
    sample.write("proc/self/status", "Seccomp:\t2\nCpus_allowed_list:\t2-7");
    sample.write(
        "proc/self/limits",
        "Max open files   1024   4096   files\nMax locked memory  65536  65536  bytes",
    );
    sample.write("proc/self/cgroup", "0::/job/step");
    sample.write("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
    for (file, text) in [("step/cpu.max", "max 100000"), ("cpu.max", "250000 100000"), ("memory.max", "4096")]
    {
        sample.write(format!("sys/fs/cgroup/job/{file}"), text);
    }
    let (limits, processors) = (sample.machine().limits(), sample.machine().processors());
    assert_eq!((limits.cpu_quota, limits.memory, limits.seccomp), (Some(2.5), Some(4096), true));
    assert_eq!((limits.open_files, limits.locked_memory), (Some(4096), Some(65536)));
    assert_eq!((format_list(&processors.cpus), processors.capacity), ("2-7".into(), 2));

    // Version 1, in a container that has mounted its own group as the top.
    sample.write("proc/self/cgroup", "4:cpuset:/\n3:cpu,cpuacct:/docker/c1\n0::/job/step");
    sample.write(
        "proc/self/mountinfo",
        "31 25 0:27 /docker/c1 /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct",
    );
    sample.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", 50_000);
    sample.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", 100_000);
    assert_eq!((sample.machine().limits().cpu_quota, sample.machine().processors().capacity), (Some(0.5), 1));
}

#[test]
fn this_machine_agrees_with_the_standard_library() {
    assert_eq!(Machine::at("/").processors().capacity, std::thread::available_parallelism().unwrap().get());
}

#[test]
fn missing_and_garbled_files_are_no_error() {
    fn files(folder: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(folder).unwrap().flatten();
        let each = |entry: fs::DirEntry| match entry.file_type().unwrap() {
            kind if kind.is_dir() => files(&entry.path()),
            kind => Vec::from_iter(kind.is_file().then(|| entry.path())),
        };
        entries.flat_map(each).collect()
    }
    let root = tempfile::tempdir().unwrap();
    let sample = Sample::new(root.path(), "x", 2, 1, 2);
    sample.gpu(&behind_switch(0x10, 0), 0, 1, "gpu");
    sample.ethernet("eth0", &on_root_port(0), 0, 1000);
    sample.rdma(
        &sample.pci(&on_root_port(0x80), 1, (0x15b3, 0x1003), 0x0280, "x"),
        "x",
        &[("4: ACTIVE", "", "")],
    );
    let (machine, mut random, mut files) =
        (sample.machine(), fastrand::Rng::with_seed(7), files(root.path()));
    files.sort();
    random.shuffle(&mut files);
    let garbage: &[&[u8]] =
        &[b"", b"-1", b"\xff\xfe", b"0x", b"99999999999999999999K", b": (", b"7-9", b"NaN"];
    for file in files {
        fs::write(file, garbage[random.usize(..garbage.len())]).unwrap();
        let processors = machine.processors();
        assert_eq!(processors.groups(Unit::Thread).len(), processors.cpus.len());
        assert!(processors.capacity >= 1 && !machine.numa_nodes().is_empty());
        assert!(
            machine.gpus().len() <= 1 && machine.rdma_cards().len() == 1 && machine.interfaces().len() <= 2
        );
        assert!(machine.caches().len() <= 12);
    }
    assert_eq!(Machine::at(root.path().join("nothing")).processors().cpus, [0]);
}
