//! A private daemon of CUDA's Multi-Process Service, which lets ranks use one GPU at the same time.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Child as Process, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::message::{Setup, Variables};
use super::plan::inherited;
use super::processes::Family;
use super::signals::Signals;
use super::supervisor::Child;

const CONTROL: &str = "nvidia-cuda-mps-control";
/// How long the daemon has to start, or to quit before it is killed.
const PATIENCE: Duration = Duration::from_secs(10);

/// The daemon applies it, and numbers the GPUs that are left from 0; a client would apply it again.
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct Mps {
    /// For the daemon's sockets and logs. Only this user can enter it.
    folder: TempDir,
    visible: Option<OsString>,
}

/// Runs `job`, with the daemon if there is one.
pub fn around(mps: Option<&Mps>, signals: &Signals, job: impl FnOnce() -> Result<u8>) -> Result<u8> {
    match mps {
        Some(mps) => mps.serve(signals, job),
        None => job(),
    }
}

impl Mps {
    pub fn prepare(setup: &Setup, node: usize) -> Result<Mps> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("weft-mps-").permissions(private).tempdir();
        let visible = inherited(setup, node).remove(OsStr::new(VISIBLE));
        Ok(Mps { folder: folder.context("--mps: cannot make a folder for the daemon")?, visible })
    }

    /// Points a rank's environment at the daemon.
    pub fn direct_clients(&self, variables: &mut Variables) {
        variables.remove(OsStr::new(VISIBLE));
        variables.extend(self.variables().map(|(name, value)| (name.into(), value.into())));
    }

    /// Runs the daemon for as long as `job` runs, in a child process.
    fn serve(&self, signals: &Signals, job: impl FnOnce() -> Result<u8>) -> Result<u8> {
        let family = Family::adopt_orphans()?;
        let status = self.start(signals).and_then(|()| {
            let status = Child::fork(job).and_then(|child| child.relay(signals, || ()));
            // A daemon that will not quit is killed just below.
            let _ = self.quit(signals);
            status
        });
        family.sweep();
        // The front would do this too, but it may have been killed.
        let _ = fs::remove_dir_all(&self.folder);
        status
    }

    fn variables(&self) -> [(&str, &OsStr); 2] {
        ["CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY"]
            .map(|name| (name, self.folder.path().as_os_str()))
    }

    fn start(&self, signals: &Signals) -> Result<()> {
        let log = self.folder.path().join("start.log");
        let file = File::create(&log)?;
        let mut command = self.control(signals);
        command.arg("-d").stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let status =
            command.spawn().and_then(finish).with_context(|| format!("--mps: cannot run {CONTROL}"))?;
        let said = || fs::read_to_string(&log).unwrap_or_default();
        ensure!(status.success(), "--mps: {CONTROL} failed ({status}): {}", said().trim());
        Ok(())
    }

    fn quit(&self, signals: &Signals) -> io::Result<ExitStatus> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(b"quit\n")?;
        drop(writer);
        finish(self.control(signals).stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
    }

    fn control(&self, signals: &Signals) -> Command {
        let mut command = Command::new(CONTROL);
        command.envs(self.variables()).envs(self.visible.iter().map(|visible| (VISIBLE, visible)));
        signals.restore_in(&mut command);
        command
    }
}

fn finish(mut process: Process) -> io::Result<ExitStatus> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(status) = process.try_wait()? {
            return Ok(status);
        }
        thread::sleep(Duration::from_millis(2));
    }
    Err(io::ErrorKind::TimedOut.into())
}
