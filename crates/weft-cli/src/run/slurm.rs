//! The Slurm allocation that the launcher was started in.

use anyhow::{Context, Result, ensure};

use super::options::{Entry, Host, Identity};

/// More nodes than any cluster has.
const NODE_LIMIT: usize = 1 << 16;

/// The allocation's nodes, with their tasks as slots. There is none for a launcher that is itself part of a job,
/// or a task of `srun`: it keeps to the node that it was put on.
pub fn allocation(lookup: impl Fn(&str) -> Option<String>, this: &Identity) -> Result<Option<Vec<Entry>>> {
    let is_task = weft_boot::foreign::in_slurm_step(&lookup) && lookup("SLURM_PTY_PORT").is_none();
    let inside = lookup("SLURM_JOB_ID").is_some() && lookup(weft_boot::wire::Ticket::VARIABLE).is_none();
    let Some(list) = lookup("SLURM_JOB_NODELIST").filter(|_| inside && !is_task) else { return Ok(None) };
    let names = expand(&list).with_context(|| format!("cannot read SLURM_JOB_NODELIST={list}"))?;
    if matches!(&names[..], [only] if this.is(only)) {
        return Ok(None);
    }
    let tasks = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"].into_iter().filter_map(lookup);
    let slots = tasks.filter_map(|text| counts(&text)).find(|counts| counts.len() == names.len());
    let entry = |(index, name): (usize, &String)| Entry {
        host: (!this.is(name)).then(|| Host::named(name)),
        slots: slots.as_ref().map(|slots| slots[index]),
    };
    Ok(Some(names.iter().enumerate().map(entry).collect()))
}

/// The names in `n[08-10,12],gpu1`.
fn expand(list: &str) -> Result<Vec<String>> {
    let (mut names, mut stems, mut rest) = (Vec::new(), vec![String::new()], list.trim());
    loop {
        let (text, tail) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        stems.iter_mut().for_each(|stem| stem.push_str(text));
        stems.iter().filter(|stem| !stem.is_empty()).try_for_each(|stem| Host::check(stem))?;
        if let Some(tail) = tail.strip_prefix('[') {
            let (ranges, tail) = tail.split_once(']').context("a bracket is not closed")?;
            let numbers = numbers(ranges).with_context(|| format!("[{ranges}] is not a list of numbers"))?;
            ensure!(names.len() + stems.len() * numbers.len() <= NODE_LIMIT, "it is over {NODE_LIMIT} nodes");
            stems = stems.iter().flat_map(|stem| numbers.iter().map(move |end| stem.clone() + end)).collect();
            rest = tail;
            continue;
        }
        ensure!(!stems[0].is_empty(), "a name is missing");
        names.append(&mut stems);
        let Some(tail) = tail.strip_prefix(',') else { return Ok(names) };
        (stems, rest) = (vec![String::new()], tail);
    }
}

/// Each number in `08-10,12`, as wide as the first of its range.
fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, span) = (first.len(), first.parse::<usize>().ok()?..=last.parse().ok()?);
        (width < 20 && span.end().checked_sub(*span.start())? < NODE_LIMIT - numbers.len()).then_some(())?;
        numbers.extend(span.map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

/// Each number in `4(x2),1`.
fn counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for part in text.trim().split(',') {
        let (count, times) = part.trim_end_matches(')').split_once("(x").unwrap_or((part, "1"));
        let times = times.parse().ok().filter(|&times| times <= NODE_LIMIT - counts.len())?;
        counts.extend(std::iter::repeat_n(count.parse::<u32>().ok()?, times));
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> Option<String> {
        let pairs = || environment.split_whitespace().filter_map(|pair| pair.split_once('='));
        let lookup = |name: &str| pairs().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned());
        let entries = allocation(lookup, &Identity::named("n1")).unwrap()?;
        let show = |entry: Entry| {
            format!("{}:{} ", entry.host.map_or(".".into(), |host| host.name), entry.slots.unwrap_or(0))
        };
        Some(entries.into_iter().map(show).collect())
    }

    #[test]
    fn a_batch_script_or_a_shell_gets_the_whole_allocation() {
        let job = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-3] SLURM_TASKS_PER_NODE=2(x2),1";
        for more in ["", "SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=0 SLURM_PTY_PORT=1"] {
            assert_eq!(read(&format!("{job} {more}")).unwrap(), ".:2 n2:2 n3:1 ");
        }
        for more in ["SLURM_STEP_ID=0", "WEFT_JOB=x"] {
            assert_eq!(read(&format!("{job} {more}")), None);
        }
        assert_eq!(read("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n1"), None);
    }

    #[test]
    fn lists_expand_as_slurm_writes_them() {
        assert_eq!(expand("n[08-10,12],gpu1").unwrap(), ["n08", "n09", "n10", "n12", "gpu1"]);
        assert_eq!(expand("r[1-2]n[9-10]-ib").unwrap(), ["r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"]);
        for broken in ["", "n[1", "n[2-1]", "n[1-99999999999]", "a,,b", "n[0-999][0-999]", "-o[1-2]"] {
            assert!(expand(broken).is_err(), "{broken}");
        }
    }

    #[test]
    fn noise_gives_an_error_or_plain_names() {
        let pieces = ["n", "[", "]", ",", "-", "0", "7", "18446744073709551615", "(x", ")", "é", " "];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(expand(&text).into_iter().flatten().all(|name| Host::check(&name).is_ok()), "{text:?}");
            assert!(counts(&text).is_none_or(|counts| counts.len() <= NODE_LIMIT));
        }
    }
}
