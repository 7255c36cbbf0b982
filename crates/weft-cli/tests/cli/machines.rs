//! Machines that the tests write, for the tools to look at.

use std::path::Path;

use weft_machine::samples::Sample;

use crate::support::Scratch;

pub struct Described {
    pub scratch: Scratch,
    pub sample: Sample,
}

impl Described {
    pub fn new(write: fn(&Path) -> Sample) -> Self {
        let scratch = Scratch::new();
        let sample = write(&scratch.path().join("machine"));
        if !sample.machine().gpus().is_empty() {
            scratch.ok("mkdir driver && cc -shared -fPIC driver.c -o driver/libcuda.so.1");
            scratch.ok("ln -s libcuda.so.1 driver/libnvidia-ml.so.1");
        }
        Self { scratch, sample }
    }

    /// A command line that sees this machine, with a stand-in for the driver of its GPUs.
    pub fn line(&self, command: &str) -> String {
        let gpus = self.sample.machine().gpus();
        let buses: Vec<_> =
            gpus.iter().map(|gpu| gpu.place.address.as_ref().map_or("00", |at| &at[5..7])).collect();
        format!(
            "export WEFT_MACHINE_ROOT=machine LD_LIBRARY_PATH=driver GPUS='{}' \
             FI_PROVIDER=tcp; {command}",
            buses.join(" ")
        )
    }

    /// The command's output, with runs of spaces made one.
    #[track_caller]
    pub fn output(&self, command: &str, status: i32) -> String {
        let outcome = self.scratch.run(&self.line(command));
        assert_eq!(
            (outcome.status, outcome.stderr.as_str()),
            (Some(status), ""),
            "{command}: {}",
            outcome.stdout
        );
        outcome.stdout.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
}
