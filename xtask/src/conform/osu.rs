//! The OSU micro-benchmarks, as conda-forge builds them for MVAPICH, with their own validation.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{TIME_LIMIT, Tally};
use crate::library::Library;
use crate::peers::MVAPICH;
use crate::tools::{capture, tail};

/// Each with its number of ranks.
const POINT_TO_POINT: [(&str, u32); 10] = [
    ("osu_latency", 2),
    ("osu_latency_mp", 2),
    ("osu_latency_mt", 2),
    ("osu_bw", 2),
    ("osu_bibw", 2),
    ("osu_mbw_mr", 4),
    ("osu_multi_lat", 4),
    ("persistent/osu_latency_persistent", 2),
    ("persistent/osu_bw_persistent", 2),
    ("persistent/osu_bibw_persistent", 2),
];

/// Each also has a nonblocking form.
const COLLECTIVES: &str = "allgather allgatherv allreduce alltoall alltoallv alltoallw barrier bcast gather \
                           gatherv reduce reduce_scatter reduce_scatter_block scatter scatterv";

/// Their default grid needs four ranks. Each also has a nonblocking form.
const NEIGHBOURHOOD: [&str; 5] = ["allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw"];

/// Each with whether it can validate.
const ONE_SIDED: [(&str, bool); 9] = [
    ("osu_put_latency", false),
    ("osu_put_bw", false),
    ("osu_put_bibw", false),
    ("osu_get_latency", false),
    ("osu_get_bw", false),
    ("osu_get_acc_latency", false),
    ("osu_acc_latency", true),
    ("osu_fop_latency", true),
    ("osu_cas_latency", true),
];

const ACTIVE: [&str; 2] = ["pscw", "fence"];
const PASSIVE: [&str; 4] = ["lock", "flush", "flush_local", "lock_all"];

const SMALLEST: u32 = 4;

struct Run {
    link: &'static str,
    ranks: u32,
    largest: u32,
}

pub fn suite(weft: &Library, tally: &mut Tally) -> Result<()> {
    let folder = MVAPICH.install()?.prefix.join("libexec/osu-micro-benchmarks/mpi");
    let mut check = |group: &str, name: &str, Run { link, ranks, largest }| {
        tally.check(&format!("{name} on {ranks} ranks over {link}"), || {
            let mut job = weft.launcher(ranks, TIME_LIMIT);
            job.args(["--link", link]).arg(folder.join(group).join(name)).args(["-i", "3", "-x", "1"]);
            if name == "osu_latency_mt" {
                // It validates only with as many sending threads as receiving ones.
                job.args(["-t", "2:2"]);
            }
            if name.ends_with("barrier") {
                let output = capture(&mut job)?;
                ensure!(rows(&output).count() == 1, "it printed no time:\n{output}");
                return Ok(());
            }
            let output = capture(job.args(["-c", "-u", "1", "-m", &format!("{SMALLEST}:{largest}")]))?;
            let valid = rows(&output).filter(|row| row.ends_with("Pass")).count();
            let sizes = (largest / SMALLEST).ilog2() as usize + 1;
            ensure!(valid == sizes, "{valid} of {sizes} sizes were valid:\n{}", tail(&output));
            Ok(())
        });
    };

    for (name, ranks) in POINT_TO_POINT {
        check("pt2pt", name, Run { link: "shm", ranks, largest: 1 << 20 });
        check("pt2pt", name, Run { link: "tcp", ranks, largest: 1 << 18 });
    }
    for name in
        COLLECTIVES.split_whitespace().flat_map(|name| [format!("osu_{name}"), format!("osu_i{name}")])
    {
        check("collective", &name, Run { link: "shm", ranks: 2, largest: 1 << 22 });
        check("collective", &name, Run { link: "shm", ranks: 5, largest: 1 << 18 });
        check("collective", &name, Run { link: "tcp", ranks: 3, largest: 1 << 18 });
    }
    for name in NEIGHBOURHOOD {
        check("collective", &format!("osu_neighbor_{name}"), Run { link: "shm", ranks: 4, largest: 1 << 18 });
        check(
            "collective",
            &format!("osu_ineighbor_{name}"),
            Run { link: "tcp", ranks: 4, largest: 1 << 16 },
        );
    }
    one_sided(weft, &folder.join("one-sided"), tally);
    Ok(())
}

/// Each kind of window meets each way to synchronise, on one link or the other.
fn one_sided(weft: &Library, folder: &Path, tally: &mut Tally) {
    const LARGEST: u32 = 1 << 17;
    for (name, validates) in ONE_SIDED {
        let epochs = [&ACTIVE[..], if name == "osu_put_bibw" { &[] } else { &PASSIVE }].concat();
        let sizes =
            if name.contains("fop") || name.contains("cas") { 1 } else { (LARGEST / SMALLEST).ilog2() + 1 };
        for (turn, window) in ["create", "allocate", "dynamic"].into_iter().enumerate() {
            tally.check(&format!("{name} on a window from {window}"), || {
                for (epoch, link) in epochs.iter().zip(["shm", "tcp"].iter().cycle().skip(turn)) {
                    // In a passive epoch this one's target checks its memory while the origin goes on adding.
                    let validates = validates && (name != "osu_fop_latency" || ACTIVE.contains(epoch));
                    let mut job = weft.launcher(2, TIME_LIMIT);
                    job.args(["--link", link]).arg(folder.join(name)).args(["-i", "3", "-x", "1"]);
                    job.args(["-w", window, "-s", epoch, "-m", &format!("{SMALLEST}:{LARGEST}")]);
                    let output = capture(job.args(validates.then_some("-c")))?;
                    let valid = rows(&output).filter(|row| !validates || row.ends_with("passed")).count();
                    let passed = valid == sizes as usize && !output.contains("FAILED");
                    ensure!(passed, "with {epoch} over {link} it printed:\n{}", tail(&output));
                }
                Ok(())
            });
        }
    }
}

fn rows(output: &str) -> impl Iterator<Item = &str> {
    output.lines().map(str::trim).filter(|line| line.starts_with(|first: char| first.is_ascii_digit()))
}
