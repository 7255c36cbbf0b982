//! Timing a program's calls, and summing them up when it leaves the job.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;
use std::{fs, io};

use parking_lot::Mutex;
use weft_engine::Engine;
use weft_host::settings::Profiling;
use weft_report::profile::{Profile, Tally};

use crate::settings;

static IS_ON: AtomicBool = AtomicBool::new(false);
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
static LEDGERS: Mutex<Vec<&Ledger>> = Mutex::new(Vec::new());

/// Whether this process will be profiled. A front then points its hot functions at their timed twins.
pub fn is_wanted() -> bool {
    settings::current().is_ok_and(|settings| settings.profile != Profiling::Off)
}

/// When a call began, if it is timed.
#[derive(Clone, Copy)]
pub struct Start(u64);

/// Nanoseconds, and never zero.
#[cold]
fn now() -> u64 {
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

/// Begins a call.
#[inline(always)]
pub fn start() -> Start {
    Start(if IS_ON.load(Relaxed) { now() } else { 0 })
}

/// A front's totals: for each function, its calls and their nanoseconds.
pub struct Ledger {
    name: fn(u16) -> &'static str,
    functions: usize,
    totals: OnceLock<Box<[[AtomicU64; 2]]>>,
}

impl Ledger {
    /// For so many functions, which `name` names.
    pub const fn new(name: fn(u16) -> &'static str, functions: usize) -> Self {
        Self { name, functions, totals: OnceLock::new() }
    }

    /// Ends a call of a function.
    #[inline(always)]
    pub fn stop(&'static self, function: u16, start: Start) {
        if start.0 != 0 {
            self.add(function, start);
        }
    }

    #[cold]
    fn add(&'static self, function: u16, start: Start) {
        let nanoseconds = now() - start.0;
        let totals = self.totals.get_or_init(|| {
            LEDGERS.lock().push(self);
            (0..self.functions).map(|_| Default::default()).collect()
        });
        let [calls, time] = &totals[usize::from(function)];
        calls.fetch_add(1, Relaxed);
        time.fetch_add(nanoseconds, Relaxed);
    }
}

pub(crate) fn begin() {
    LazyLock::force(&ORIGIN);
    IS_ON.store(true, Relaxed);
}

fn tally(engine: &Engine) -> Tally {
    let mut tally =
        Tally { seconds: ORIGIN.elapsed().as_secs_f64(), paths: engine.received(), ..Tally::default() };
    for ledger in LEDGERS.lock().iter() {
        for (function, totals) in (0..).zip(ledger.totals.get().into_iter().flatten()) {
            let [calls, time] = totals.each_ref().map(|total| total.load(Relaxed));
            if calls != 0 {
                tally.calls.insert((ledger.name)(function).into(), (calls, time as f64 * 1e-9));
            }
        }
    }
    tally
}

/// Has rank 0 give the job's profile, if one was asked for. All ranks call it.
pub(crate) fn end(engine: &Engine) -> Result<(), weft_engine::Error> {
    if !IS_ON.swap(false, Relaxed) {
        return Ok(());
    }
    let Some(tallies) = engine.collect(b"\0profile", &tally(engine).encode())? else { return Ok(()) };
    let tallies: Vec<_> = tallies.iter().map(|json| Tally::decode(json).unwrap_or_default()).collect();
    let profile = Profile::of(&tallies);
    let unwritten =
        |path: &str, cause: io::Error| format!("cannot write the profile to {path}: {cause}\n{profile}");
    let text = match settings::current().map(|settings| settings.profile) {
        Ok(Profiling::Json(path)) => {
            fs::write(&path, profile.json()).err().map(|cause| unwritten(&path, cause))
        }
        _ => Some(profile.to_string()),
    };
    text.inspect(|text| crate::say(text.trim_end()));
    Ok(())
}
