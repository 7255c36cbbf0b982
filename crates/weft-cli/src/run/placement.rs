//! How many ranks each program gets, and which processors each rank gets.

use anyhow::{Result, ensure};
use weft_machine::{Processors, Unit};

use super::options::{Binding, Mapping, Options, RANK_LIMIT};

/// Each rank's program, as an index into the options' apps.
pub fn apps_of_ranks(options: &Options, topology: &Processors) -> Result<Vec<u32>> {
    let Mapping { per, width, .. } = options.mapping;
    let mut apps = Vec::new();
    for (index, app) in (0..).zip(&options.apps) {
        let ranks = match (app.ranks, per, app.slots) {
            (Some(ranks), ..) | (None, None, Some(ranks)) => ranks as usize,
            (None, Some((ranks, unit)), _) => ranks as usize * topology.groups(unit).len(),
            (None, None, None) if options.apps.len() > 1 => 1,
            (None, None, None) => (topology.groups(Unit::Core).len().min(topology.capacity)
                / width.unwrap_or(1) as usize)
                .max(1),
        };
        ensure!(
            apps.len() + ranks <= RANK_LIMIT as usize,
            "a job has at most {RANK_LIMIT} ranks on one node"
        );
        apps.resize(apps.len() + ranks, index);
    }
    Ok(apps)
}

/// Each rank's processors, in ascending order.
pub fn bind(mapping: &Mapping, topology: &Processors, ranks: usize) -> Vec<Vec<usize>> {
    let width = mapping.width.map(|width| width as usize);
    let mut sets = match (mapping.binding, width) {
        (Binding::Share, None) if ranks == 1 || ranks > topology.capacity => {
            vec![topology.cpus.clone(); ranks]
        }
        (Binding::Share, None) => match topology.groups(Unit::Core) {
            cores if ranks <= cores.len() => share(&cores, ranks),
            _ => share(&topology.groups(Unit::Thread), ranks),
        },
        (Binding::Share, Some(width)) => deal(&topology.groups(Unit::Core), ranks, width),
        (Binding::To(unit @ (Unit::Thread | Unit::Core)), _) => {
            deal(&topology.groups(unit), ranks, width.unwrap_or(1))
        }
        (Binding::To(unit), _) => {
            let groups = topology.groups(unit);
            (0..ranks).map(|rank| groups[rank * groups.len() / ranks].clone()).collect()
        }
    };
    sets.iter_mut().for_each(|set| set.sort_unstable());
    sets
}

/// Whether some ranks must take turns on a processor.
pub fn crowded(sets: &[Vec<usize>], topology: &Processors) -> bool {
    let sharers =
        |set: &Vec<usize>| sets.iter().filter(|other| other.iter().any(|cpu| set.contains(cpu))).count();
    sets.len() > topology.capacity
        || sets.iter().any(|set| set.len() < sets.len() && sharers(set) > set.len())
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

    use weft_machine::{Machine, format_list, parse_list};

    use super::*;

    /// Binds on two packages of two cores with two threads, whose numbers alternate between the packages.
    fn place(allowed: &str, quota: usize, bind_to: &str, ranks: usize) -> (String, bool) {
        let sysfs = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let folder = sysfs.path().join(format!("sys/devices/system/cpu/cpu{cpu}/topology"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("thread_siblings_list"), format!("{},{}\n", cpu % 4, cpu % 4 + 4)).unwrap();
            fs::write(folder.join("core_siblings_list"), ["0,2,4,6\n", "1,3,5,7\n"][cpu % 2]).unwrap();
        }
        fs::write(sysfs.path().join("sys/devices/system/cpu/online"), "0-7").unwrap();
        let mut topology =
            Machine::at(sysfs.path()).processors().only(&parse_list(allowed).unwrap()).unwrap();
        topology.capacity = topology.capacity.min(quota);
        let mut mapping = Mapping::default();
        if !bind_to.is_empty() {
            mapping.bind_to(bind_to).unwrap();
        }
        let sets = bind(&mapping, &topology, ranks);
        (sets.iter().map(|set| format_list(set)).collect::<Vec<_>>().join(" "), crowded(&sets, &topology))
    }

    #[test]
    fn by_default_no_core_is_left_idle() {
        assert_eq!(place("0-7", 8, "", 1), ("0-7".into(), false));
        assert_eq!(place("0-7", 8, "", 2), ("0,2,4,6 1,3,5,7".into(), false));
        assert_eq!(place("0-7", 8, "", 3), ("0,4 2,6 1,3,5,7".into(), false));
        assert_eq!(place("0-7", 8, "", 8), ("0 4 2 6 1 5 3 7".into(), false));
        assert_eq!(place("1-2,5", 8, "", 2), ("1,5 2".into(), false));
    }

    #[test]
    fn crowded_ranks_are_not_bound() {
        assert_eq!(place("0-1", 8, "", 3), ("0-1 0-1 0-1".into(), true));
        assert_eq!(place("0-7", 2, "", 3), ("0-7 0-7 0-7".into(), true));
    }

    #[test]
    fn an_explicit_binding_is_followed() {
        assert_eq!(place("0-7", 8, "none", 2), ("0-7 0-7".into(), false));
        assert_eq!(place("0-7", 8, "core", 2), ("0,4 2,6".into(), false));
        assert_eq!(place("0-7", 8, "hwthread:2", 2), ("0,4 2,6".into(), false));
        assert_eq!(place("0-7", 8, "socket", 3), ("0,2,4,6 0,2,4,6 1,3,5,7".into(), false));
        assert_eq!(place("0-1", 8, "core", 3), ("0 1 0".into(), true));
        assert_eq!(place("0-2,4", 8, "core", 4), ("0,4 2 1 0,4".into(), false));
    }
}
