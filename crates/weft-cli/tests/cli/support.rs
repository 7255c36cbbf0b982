//! A scratch folder with the staged commands on its path, and jobs that cannot outlast a test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Far longer than anything takes on a loaded machine, and far shorter than the tests' own sleeps.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn prefix() -> PathBuf {
    std::env::var_os("WEFT_TEST_PREFIX").expect("run these tests with `cargo xtask test`").into()
}

pub struct Scratch(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Scratch {
        let scratch = Scratch(tempfile::tempdir().unwrap());
        for entry in
            fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/programs")).unwrap().flatten()
        {
            fs::copy(entry.path(), scratch.path().join(entry.file_name())).unwrap();
        }
        scratch
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Adds a shell script to the path.
    pub fn script(&self, name: &str, body: &str) {
        // Another process writes it: a descriptor here could leak into a fork and make the file busy.
        self.ok(&format!("cat > {name} <<'END'\n#!/bin/sh\n{body}\nEND"));
        fs::set_permissions(self.path().join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Everything that it starts carries this scratch folder in `TMPDIR`.
    pub fn command(&self, program: &str) -> Command {
        let folders = [self.path().to_owned(), prefix().join("bin")];
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&inherited)));
        let mut command = Command::new(program);
        command.current_dir(self.path()).env_clear().env("PATH", path.unwrap()).env("TMPDIR", self.path());
        command.stdin(Stdio::null()).envs([("UCX_NET_DEVICES", "lo"), ("FI_TCP_IFACE", "lo")]);
        let heed_signals = || {
            for signal in [libc::SIGINT, libc::SIGHUP] {
                // SAFETY: no handler is installed.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `signal` is async-signal-safe.
        unsafe { command.pre_exec(heed_signals) };
        command
    }

    /// Runs shell commands, and checks that they leave no process behind.
    pub fn run(&self, line: &str) -> Outcome {
        let limit = PATIENCE.as_secs().to_string();
        let output = self.command("timeout").args(["-s", "KILL", &limit, "sh", "-c", line]).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let outcome = Outcome {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        };
        assert_eq!(self.processes(), [], "{line}: {outcome:?}");
        outcome
    }

    /// The output of commands that succeed in silence.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""), "{line}: {outcome:?}");
        outcome.stdout
    }

    /// The same, with its lines in order.
    #[track_caller]
    pub fn sorted(&self, line: &str) -> Vec<String> {
        let mut lines: Vec<_> = self.ok(line).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    /// Checks the status, and that the last thing said is `message`, with `HOST` for this node.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, message: &str) -> Outcome {
        let outcome = self.run(line);
        let message = message.replace("HOST", &rustix::system::uname().nodename().to_string_lossy());
        let said = outcome.stderr.lines().last().is_some_and(|last| last.contains(&message));
        assert!(
            outcome.status == Some(status) && said,
            "{line}: expected {status}, {message:?}: {outcome:?}"
        );
        outcome
    }

    /// Starts one command, and waits until it has printed `lines` lines.
    pub fn start(&self, line: &str, lines: usize) -> Running {
        let mut command = self.command("sh");
        command.args(["-c", &format!("exec {line}")]).process_group(0);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut running = Running { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        (0..lines).for_each(|_| assert_ne!(running.line(), ""));
        running
    }

    /// The live processes that were started from here.
    pub fn processes(&self) -> Vec<Pid> {
        let mark = [b"TMPDIR=", self.path().as_os_str().as_encoded_bytes()].concat();
        let marked = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let environment = fs::read(entry.path().join("environ")).ok()?;
            environment.split(|&byte| byte == 0).any(|variable| variable == mark).then_some(pid)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(marked).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the launcher ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
