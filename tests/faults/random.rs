//! Random programs against a model, on every link.
//!
//! `WEFT_SOAK_SECONDS` sets how long they run in all, and `WEFT_SOAK_SEED` the first seed. With `--nocapture`
//! each job's steps and memory are printed.

use super::*;

const DEFAULT_SECONDS: u64 = 6;
const RANKS: &[u32] = &[2, 3, 5, 4, 7, 12, 1, 6, 17];
/// The longest of the many short jobs.
const SHORT: Duration = Duration::from_secs(10);

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.trim().parse().expect(variable))
}

/// Each way for ranks to talk.
fn jobs(program: &Program, ranks: u32) -> Vec<Command> {
    let on = |link| {
        let mut job = launcher(link, ranks);
        job.arg(&program.path);
        job
    };
    let mut jobs: Vec<_> = LINKS.iter().copied().map(on).collect();
    jobs.push(nodes::on_two_nodes("auto", ranks, program));
    jobs.extend(nodes::libraries().into_iter().map(|link| nodes::with_library(link, ranks, program)));
    for setting in ["WEFT_CROSS_MEMORY", "WEFT_PROGRESS"] {
        jobs.push(on("shm"));
        jobs.last_mut().unwrap().env(setting, "off");
    }
    jobs
}

fn run(job: &Command, seed: u64, time: Duration) {
    // The same job, with a time limit that fits its length.
    let mut command = Command::new(job.get_program());
    let limit = (time.as_secs() + TIME_LIMIT.parse::<u64>().unwrap()).to_string();
    command.args(job.get_args().map(|word| if word == TIME_LIMIT { limit.as_ref() } else { word }));
    command.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?)))).stdin(Stdio::null());
    let output = command.args([seed.to_string(), time.as_secs_f64().to_string()]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", describe(&command, &output));
    print!("seed {seed}: {}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn random_programs_agree_with_a_model() {
    let program = program("random");
    let time = Duration::from_secs(number("WEFT_SOAK_SECONDS", DEFAULT_SECONDS));
    let (first, start) = (number("WEFT_SOAK_SEED", 1), Instant::now());
    let ways = jobs(&program, 1).len();
    // Half of the time goes to short jobs, each of which is then run again and killed.
    for (turn, seed) in (first..).enumerate() {
        if turn >= ways && start.elapsed() > time / 2 {
            break;
        }
        let mut job = jobs(&program, RANKS[seed as usize % RANKS.len()]).swap_remove(seed as usize % ways);
        run(&job, seed, (time / 20).min(SHORT));
        let microseconds = [3_000, 30_000, 300_000, 1_000_000][seed as usize % 4];
        job.args([seed, 100, microseconds].map(|number| number.to_string()));
        assert_eq!(fail(&mut job, &["SIGKILL"]), Some(128 + 9), "{job:?}");
        assert_none_left(&program);
    }
    // The rest goes to one job that uses shared memory and the network, in which a leak would show.
    run(&nodes::on_two_nodes("auto", 4, &program), first, time / 2);
}
