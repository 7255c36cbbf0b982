//! Which of a node's processors each of its ranks gets.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use weft_machine::{Gpu, InterfaceKind, Machine, Place, Processors, Unit, format_list};

use super::layout::{Room, in_blocks, in_turn};
use super::options::{Binding, Mapping, Object, Ranking};

/// A node's processors, as a job's options divide them.
pub struct Placement<'a> {
    mapping: &'a Mapping,
    processors: Processors,
    /// The processors of each object that ranks are mapped to. Devices may have the same ones.
    objects: Vec<Vec<usize>>,
}

impl<'a> Placement<'a> {
    /// `visible` is the ranks' `CUDA_VISIBLE_DEVICES`.
    pub fn new(mapping: &'a Mapping, machine: &Machine, visible: Option<&str>) -> Result<Self> {
        let mut processors = machine.processors();
        if let Some(asked) = &mapping.cpus {
            let refusal =
                || format!("--cpu-set: only processors {} are allowed here", format_list(&processors.cpus));
            processors = processors.only(asked).with_context(refusal)?;
        }
        let near = |place: Place| {
            let allowed: Vec<_> =
                place.cpus.into_iter().filter(|cpu| processors.cpus.contains(cpu)).collect();
            if allowed.is_empty() { processors.cpus.clone() } else { allowed }
        };
        let (objects, name): (Vec<_>, _) = match object(mapping) {
            Object::Part(unit) => (processors.groups(unit), "processor"),
            Object::Gpu => (gpus(machine, visible).into_iter().map(|gpu| near(gpu.place)).collect(), "GPU"),
            Object::Nic => (nics(machine).into_iter().map(near).collect(), "network card"),
        };
        ensure!(!objects.is_empty(), "there is no {name} to place ranks near");
        Ok(Placement { mapping, processors, objects })
    }

    pub fn room(&self) -> Room {
        let cores = self.processors.groups(Unit::Core).len().min(self.processors.capacity) as u32;
        Room { ranks: (cores / self.mapping.width.unwrap_or(1)).max(1), objects: self.objects.len() as u32 }
    }

    /// Each rank's processors, in ascending order.
    pub fn bind(&self, ranks: usize) -> Vec<Vec<usize>> {
        let mut sets = vec![self.processors.cpus.clone(); ranks];
        let Mapping { binding, width, .. } = *self.mapping;
        if (binding, width) == (Binding::Share, None) && ranks > self.processors.capacity {
            return sets;
        }
        let mut pools: HashMap<&[usize], Vec<usize>> = HashMap::new();
        self.pools(ranks)
            .into_iter()
            .enumerate()
            .for_each(|(rank, pool)| pools.entry(pool).or_default().push(rank));
        for (pool, members) in pools {
            members.iter().zip(self.divide(pool, members.len())).for_each(|(&rank, set)| sets[rank] = set);
        }
        sets.iter_mut().for_each(|set| set.sort_unstable());
        sets
    }

    /// Whether some ranks must take turns on a processor.
    pub fn crowded(&self, sets: &[Vec<usize>]) -> bool {
        let sharers =
            |set: &Vec<usize>| sets.iter().filter(|other| other.iter().any(|cpu| set.contains(cpu))).count();
        sets.len() > self.processors.capacity
            || sets.iter().any(|set| set.len() < sets.len() && sharers(set) > set.len())
    }

    pub fn describe(&self, set: &[usize]) -> String {
        let how = if set == self.processors.cpus { "is not bound, and may use" } else { "is bound to" };
        format!("{how} processors {}", format_list(set))
    }

    /// The processors of each rank's object.
    fn pools(&self, ranks: usize) -> Vec<&[usize]> {
        let Mapping { per, ranking, binding, width, .. } = *self.mapping;
        // Mapping by core says where ranks go, and is no reason to leave the other cores idle.
        let is_small = matches!(object(self.mapping), Object::Part(Unit::Core | Unit::Thread));
        if is_small && (per.is_none() || binding == Binding::Share || width.is_some()) {
            return vec![&self.processors.cpus; ranks];
        }
        let each = per.filter(|&(_, object)| object != Object::NODE).map(|(each, _)| each as usize);
        let mut counts = vec![0; self.objects.len()];
        (0..ranks).for_each(|rank| counts[rank / each.unwrap_or(1) % self.objects.len()] += 1);
        let fills = ranking.map_or(each.is_some(), |ranking| ranking == Ranking::Fill);
        let order = if fills { in_blocks } else { in_turn };
        order(&counts, ranks).into_iter().map(|object| self.objects[object].as_slice()).collect()
    }

    /// The processors of each of the `ranks` that are mapped to `pool`.
    fn divide(&self, pool: &[usize], ranks: usize) -> Vec<Vec<usize>> {
        let groups = |unit| {
            let all = self.processors.groups(unit).into_iter();
            all.filter(|group| group.iter().any(|cpu| pool.contains(cpu))).collect::<Vec<_>>()
        };
        match (self.mapping.binding, self.mapping.width.map(|width| width as usize)) {
            (Binding::Share, None) if ranks == 1 || ranks > pool.len() => vec![pool.into(); ranks],
            (Binding::Share, None) => match groups(Unit::Core) {
                cores if ranks <= cores.len() => share(&cores, ranks),
                _ => share(&groups(Unit::Thread), ranks),
            },
            (Binding::Share, Some(width)) => deal(&groups(Unit::Core), ranks, width),
            (Binding::To(Object::Part(unit @ (Unit::Thread | Unit::Core))), width) => {
                deal(&groups(unit), ranks, width.unwrap_or(1))
            }
            (Binding::To(Object::Part(unit)), _) => {
                let groups = groups(unit);
                (0..ranks).map(|rank| groups[rank * groups.len() / ranks].clone()).collect()
            }
            (Binding::To(Object::Gpu | Object::Nic), _) => vec![pool.into(); ranks],
        }
    }
}

/// What ranks are mapped to within a node.
fn object(mapping: &Mapping) -> Object {
    let device = match mapping.binding {
        Binding::To(device @ (Object::Gpu | Object::Nic)) => Some(device),
        _ => None,
    };
    let asked = [mapping.per.map(|(_, object)| object), device, mapping.by];
    asked.into_iter().flatten().find(|&object| object != Object::NODE).unwrap_or(Object::NODE)
}

/// The GPUs as CUDA numbers them, if they are all of one kind or `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`.
fn gpus(machine: &Machine, visible: Option<&str>) -> Vec<Gpu> {
    let mut gpus = machine.gpus();
    gpus.retain(|gpu| !machine.withholds(gpu));
    let Some(visible) = visible else { return gpus };
    let find = |word: &str| match word.parse::<usize>() {
        Ok(index) => gpus.get(index),
        Err(_) => gpus
            .iter()
            .find(|gpu| !word.is_empty() && gpu.uuid.as_ref().is_some_and(|id| id.starts_with(word))),
    };
    visible.split(',').map_while(|word| find(word.trim())).cloned().collect()
}

/// The RDMA cards or, if there is none, the fastest other cards that are connected.
fn nics(machine: &Machine) -> Vec<Place> {
    let rdma = machine.rdma_cards().into_iter().filter(|card| card.ports.iter().any(|port| port.is_active()));
    let rdma: Vec<_> = rdma.map(|card| card.place).collect();
    let mut others = machine.interfaces();
    others.retain(|card| card.up && matches!(card.kind, InterfaceKind::Ethernet | InterfaceKind::Infiniband));
    let fastest = others.iter().filter_map(|card| card.gigabits).reduce(f64::max);
    let others = others.into_iter().filter(|card| card.gigabits == fastest).map(|card| card.place);
    if rdma.is_empty() { others.collect() } else { rdma }
}

/// Cuts the groups into even, contiguous runs.
fn share(groups: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let start = |rank: usize| rank * groups.len() / ranks;
    (0..ranks).map(|rank| groups[start(rank)..start(rank + 1)].concat()).collect()
}

/// Gives each rank the next `width` groups, and starts again when they run out.
fn deal(groups: &[Vec<usize>], ranks: usize, width: usize) -> Vec<Vec<usize>> {
    let mut next = groups.iter().cycle();
    (0..ranks).map(|_| next.by_ref().take(width.min(groups.len())).flatten().copied().collect()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use weft_machine::samples;

    use super::super::options::tests::read;
    use super::*;

    fn on(
        machine: &Machine,
        quota: usize,
        visible: Option<&str>,
        options: &str,
        ranks: usize,
    ) -> (String, bool) {
        let mapping = read(&format!("{options} program")).unwrap().mapping;
        let mut placement = match Placement::new(&mapping, machine, visible) {
            Ok(placement) => placement,
            Err(error) => return (error.to_string(), false),
        };
        placement.processors.capacity = placement.processors.capacity.min(quota);
        let sets = placement.bind(ranks);
        (sets.iter().map(|set| format_list(set)).collect::<Vec<_>>().join(" "), placement.crowded(&sets))
    }

    /// Binds on two packages of two cores with two threads, whose numbers alternate between the packages.
    fn place(quota: usize, options: &str, ranks: usize) -> (String, bool) {
        let root = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let folder = root.path().join(format!("sys/devices/system/cpu/cpu{cpu}/topology"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("thread_siblings_list"), format!("{},{}\n", cpu % 4, cpu % 4 + 4)).unwrap();
            fs::write(folder.join("core_siblings_list"), ["0,2,4,6\n", "1,3,5,7\n"][cpu % 2]).unwrap();
        }
        fs::write(root.path().join("sys/devices/system/cpu/online"), "0-7").unwrap();
        on(&Machine::at(root.path()), quota, None, options, ranks)
    }

    #[test]
    fn by_default_no_core_is_left_idle() {
        assert_eq!(place(8, "", 1), ("0-7".into(), false));
        assert_eq!(place(8, "", 2), ("0,2,4,6 1,3,5,7".into(), false));
        assert_eq!(place(8, "--map-by core", 2), ("0,2,4,6 1,3,5,7".into(), false));
        assert_eq!(place(8, "", 3), ("0,4 2,6 1,3,5,7".into(), false));
        assert_eq!(place(8, "", 8), ("0 4 2 6 1 5 3 7".into(), false));
        assert_eq!(place(8, "--cpu-set 1-2,5", 2), ("1,5 2".into(), false));
    }

    #[test]
    fn crowded_ranks_are_not_bound() {
        assert_eq!(place(8, "--cpu-set 0-1", 3), ("0-1 0-1 0-1".into(), true));
        assert_eq!(place(2, "", 3), ("0-7 0-7 0-7".into(), true));
    }

    #[test]
    fn an_explicit_binding_is_followed() {
        assert_eq!(place(8, "--bind-to none --map-by package", 2), ("0-7 0-7".into(), false));
        assert_eq!(place(8, "--bind-to core", 2), ("0,4 2,6".into(), false));
        assert_eq!(place(8, "--bind-to hwthread:2", 2), ("0,4 2,6".into(), false));
        assert_eq!(place(8, "--bind-to socket", 3), ("0,2,4,6 0,2,4,6 1,3,5,7".into(), false));
        assert_eq!(place(8, "--cpu-set 0-1 --bind-to core", 3), ("0 1 0".into(), true));
        assert_eq!(place(8, "--cpu-set 0-2,4 --bind-to core", 4), ("0,4 2 1 0,4".into(), false));
    }

    #[test]
    fn ranks_are_dealt_to_objects_in_the_order_asked_for() {
        for (options, ranks, expected) in [
            ("--map-by package", 3, "0,4 1,3,5,7 2,6"),
            ("--map-by numa --bind-to core", 2, "0,4 1,5"),
            ("--map-by l3cache --rank-by core", 4, "0,4 2,6 1,5 3,7"),
            ("--map-by socket:PE=2", 2, "0,2,4,6 1,3,5,7"),
            ("--map-by ppr:2:socket", 3, "0,4 2,6 1,3,5,7"),
            ("--map-by ppr:2:socket --rank-by span", 4, "0,4 1,5 2,6 3,7"),
            ("--map-by ppr:2:core --bind-to hwthread", 3, "0 4 2"),
            ("--map-by gpu", 1, "there is no GPU to place ranks near"),
        ] {
            assert_eq!(place(8, options, ranks).0, expected, "{options}");
        }
    }

    #[test]
    fn ranks_share_the_cores_near_their_devices() {
        let root = tempfile::tempdir().unwrap();
        let machine = samples::nvlink_box(root.path()).machine();
        for (visible, options, ranks, expected) in [
            (None, "--map-by gpu", 2, "0-15,64-79 16-31,80-95"),
            (Some("7,0"), "--map-by gpu", 2, "32-63,96-127 0-31,64-95"),
            (Some("7,0"), "--map-by ppr:2:gpu --bind-to core", 3, "32,96 33,97 0,64"),
            (Some("0,1"), "--bind-to gpu", 2, "0-31,64-95 0-31,64-95"),
            (Some("7"), "--map-by gpu --cpu-set 0-1", 2, "0 1"),
            (Some(""), "--map-by gpu", 1, "there is no GPU to place ranks near"),
            (None, "--map-by nic --bind-to core", 4, "0,64 1,65 32,96 33,97"),
        ] {
            assert_eq!(on(&machine, 128, visible, options, ranks).0, expected, "{visible:?} {options}");
        }
    }
}
