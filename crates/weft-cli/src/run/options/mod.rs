//! The launcher's command line, in Open MPI's and Hydra's dialects.

mod hosts;
mod mapping;
#[cfg(test)]
pub mod tests;
mod values;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use weft_host::settings::{AbiChoice, LinkChoice, Switch};
use weft_machine::{Unit, parse_list};

pub use hosts::{Entry, Host, Identity};
pub use mapping::{Binding, Mapping, Object, Ranking};
use values::{count, numbered_lines, read_text, seconds, time_limit};

pub const HELP: &str = include_str!("help.txt").trim_ascii_end();

/// The most ranks in a job.
pub const RANK_LIMIT: u32 = 16_384;

/// Options that ask for what Weft does anyway, or that steer parts which it does not have, by how many values
/// follow them.
const IGNORED: &[&str] = &[
    "oversubscribe nooversubscribe allow-run-as-root q quiet v verbose use-hwthread-cpus byslot bycore \
     noprefix enable-x disable-x genvall envall print-all-exitcodes",
    "prefix rmk iface demux tune am tmpdir membind usize",
];

pub enum Request {
    Run(Box<Options>),
    /// Run one node's ranks for a launcher elsewhere.
    Agent(String),
    Help,
    Version,
}

/// What holds for the whole job.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub apps: Vec<App>,
    pub environment: Environment,
    pub mapping: Mapping,
    pub report_bindings: bool,
    pub mps: bool,
    pub shared_heap: bool,
    pub timeout: Option<Duration>,
    pub grace: Duration,
    pub stdin: Option<u32>,
    /// What goes before each line: `%r` is the rank, and `%s` the stream's name.
    pub tag: String,
    pub merge_stderr: bool,
    pub launcher: Option<Launcher>,
    /// The command that logs in to another host, with any arguments of its own.
    pub ssh: String,
    /// How many hosts each host logs in to.
    pub fan_out: u32,
    /// How long a host may be silent.
    pub host_timeout: Duration,
}

/// How other hosts are reached.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Launcher {
    Ssh,
    Slurm,
    /// They are not.
    Fork,
}

/// One of the programs in `a : b`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub command: Vec<OsString>,
    pub ranks: Option<u32>,
    #[serde(skip)]
    pub hosts: Option<Vec<Entry>>,
    pub directory: Option<OsString>,
    pub search: Option<OsString>,
    pub environment: Environment,
}

/// Changes to the launcher's own environment.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// If given, only these are inherited.
    pub only: Option<Vec<String>>,
    /// These are inherited in any case.
    pub passed: Vec<OsString>,
    pub set: Vec<(OsString, OsString)>,
}

struct Parser {
    words: VecDeque<OsString>,
    options: Options,
    app: App,
    /// What followed `=` in the current option.
    attached: Option<OsString>,
    read_app_file: bool,
    /// The hosts in all of the current program's lists.
    listed: Vec<Entry>,
    /// How many words of the next command are its own, even if they are colons.
    literal_words: usize,
}

/// Reads a command line. `lookup` gives the launcher's own variables.
pub fn parse(args: &[OsString], lookup: impl Fn(&str) -> Option<String>) -> Result<Request> {
    let lookup = |name| lookup(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let options = Options {
        apps: Vec::new(),
        environment: Environment::default(),
        mapping: Mapping::default(),
        report_bindings: false,
        mps: false,
        shared_heap: false,
        timeout: lookup("MPIEXEC_TIMEOUT")
            .map_or(Ok(None), |text| time_limit(&text))
            .context("MPIEXEC_TIMEOUT")?,
        grace: Duration::from_secs(2),
        stdin: Some(0),
        tag: String::new(),
        merge_stderr: false,
        launcher: None,
        ssh: lookup("WEFT_SSH").unwrap_or("ssh".into()),
        fan_out: 32,
        host_timeout: Duration::from_secs(30),
    };
    let words = args.iter().cloned().collect();
    let mut parser = Parser {
        words,
        options,
        app: App::default(),
        attached: None,
        read_app_file: false,
        listed: Vec::new(),
        literal_words: 0,
    };
    loop {
        while let Some((typed, name)) = parser.next_option() {
            match name.as_str() {
                "" => break,
                "agent" => return parser.text().map(Request::Agent),
                "h" | "help" => return Ok(Request::Help),
                "V" | "version" | "info" => return Ok(Request::Version),
                _ => parser.option(&name).with_context(|| typed.clone())?,
            }
            ensure!(parser.attached.is_none(), "{typed} takes no value");
        }
        let literal = std::mem::take(&mut parser.literal_words);
        let end = parser.words.iter().enumerate().position(|(index, word)| index >= literal && word == ":");
        parser.app.command = parser.words.drain(..end.unwrap_or(parser.words.len())).collect();
        ensure!(!parser.app.command.is_empty(), "no program given; see `weft run --help`");
        parser.options.apps.push(std::mem::take(&mut parser.app));
        parser.listed.clear();
        if parser.words.pop_front().is_none() {
            return Ok(Request::Run(Box::new(parser.options)));
        }
    }
}

impl Parser {
    /// Takes an option, if one is next, and gives it as typed and without its dashes.
    fn next_option(&mut self) -> Option<(String, String)> {
        self.words.front().filter(|word| word.as_bytes().starts_with(b"-"))?;
        let word = self.words.pop_front()?;
        let (typed, value) = split_assignment(&word);
        let typed = typed.to_string_lossy().into_owned();
        let mut name = typed.trim_start_matches('-');
        self.attached = value.map(Into::into);
        let bare = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        if matches!(bare, "n" | "np") && bare != name && value.is_none() {
            self.attached = Some(name[bare.len()..].into());
            name = bare;
        }
        let name = name.to_owned();
        Some((typed, name))
    }

    fn option(&mut self, name: &str) -> Result<()> {
        match name {
            "n" | "np" | "c" => self.app.ranks = Some(count(&self.text()?)?),
            "wdir" | "wd" => self.app.directory = Some(self.value()?),
            "argc" => self.literal_words = self.text()?.trim().parse().context("expected a number")?,
            "path" => self.app.search = Some(self.value()?),
            "H" | "host" | "hosts" => {
                let more = hosts::list(&self.text()?, &Identity::this())?;
                self.listed.extend(more);
                self.app.hosts = Some(self.listed.clone());
            }
            "f" | "hostfile" | "machinefile" | "default-hostfile" => {
                self.app.hosts = Some(hosts::file(&self.file()?, &Identity::this())?);
            }
            "launcher" | "bootstrap" => self.options.launcher = launcher(&self.text()?)?,
            "ssh" | "launcher-exec" | "bootstrap-exec" => self.options.ssh = self.text()?,
            "fan-out" => self.options.fan_out = count(&self.text()?)?,
            "host-timeout" => {
                self.options.host_timeout = time_limit(&self.text()?)?.unwrap_or(Duration::from_secs(1 << 30))
            }
            "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" => {
                let (parameter, value) = (self.value()?, self.value()?);
                self.open_mpi_parameter(&parameter.to_string_lossy(), &value.to_string_lossy());
            }
            "app" | "configfile" => self.app_file()?,

            "x" => {
                let word = self.value()?;
                let environment = self.environment(self.options.apps.is_empty());
                match split_assignment(&word) {
                    (name, Some(value)) => environment.assign(name, value)?,
                    (name, None) => environment.passed.push(name.into()),
                }
            }
            "env" | "genv" => {
                let word = self.value()?;
                let (variable, value) = split_assignment(&word);
                let value = value.map_or_else(|| self.value(), |value| Ok(value.into()))?;
                self.environment(name == "genv").assign(variable, &value)?;
            }
            "envnone" | "genvnone" => self.environment(name == "genvnone").only = Some(Vec::new()),
            "envlist" | "genvlist" => {
                let names = self.text()?.split(',').map(|name| name.trim().to_owned()).collect();
                self.environment(name == "genvlist").only = Some(names);
            }
            "link" => self.setting::<LinkChoice>("WEFT_LINK")?,
            "profile" => {
                let file = self.attached.take().unwrap_or("on".into());
                self.options.environment.assign("WEFT_PROFILE".as_ref(), &file)?
            }
            "shared-heap" => self.options.shared_heap = true,
            "abi" => self.setting::<AbiChoice>("WEFT_ABI")?,

            "N" | "ppn" | "perhost" | "npernode" => {
                self.options.mapping.per = Some((count(&self.text()?)?, Object::NODE))
            }
            "npersocket" => {
                self.options.mapping.per = Some((count(&self.text()?)?, Object::Part(Unit::Package)))
            }
            "pernode" => self.options.mapping.per = Some((1, Object::NODE)),
            "map-by" => self.text().and_then(|text| self.options.mapping.map_by(&text))?,
            "bysocket" => self.options.mapping.map_by("socket")?,
            "bynode" | "rr" => self.options.mapping.map_by("node")?,
            "rank-by" => self.text().and_then(|text| self.options.mapping.rank_by(&text))?,
            "bind-to" => self.text().and_then(|text| self.options.mapping.bind_to(&text))?,
            "bind-to-core" | "bind-to-socket" | "bind-to-none" => {
                self.options.mapping.bind_to(&name["bind-to-".len()..])?
            }
            "cpus-per-proc" | "cpus-per-rank" => self.options.mapping.width = Some(count(&self.text()?)?),
            "cpu-set" | "cpu-list" => {
                let cpus = parse_list(&self.text()?).context("expected a list such as 0-3,8")?;
                self.options.mapping.cpus = Some(cpus);
            }
            "report-bindings" | "display-map" | "print-rank-map" => self.options.report_bindings = true,
            "display" => self.options.report_bindings = self.value().map(|_| true)?,

            "tag-output" => self.options.tag = "[1,%r]<%s>: ".into(),
            "l" | "prepend-rank" => self.options.tag = "[%r] ".into(),
            "prepend-pattern" => self.options.tag = self.text()?,
            "merge-stderr-to-stdout" => self.options.merge_stderr = true,
            "stdin" | "s" => {
                self.options.stdin = match self.text()?.trim().to_ascii_lowercase().as_str() {
                    "none" => None,
                    rank => Some(rank.parse().ok().context("expected one rank, or `none`")?),
                }
            }
            "mps" => self.options.mps = true,
            "timeout" => self.options.timeout = time_limit(&self.text()?)?,
            "grace" => self.options.grace = seconds(&self.text()?)?,
            _ => {
                let values = IGNORED.iter().position(|names| names.split(' ').any(|ignored| ignored == name));
                for _ in 0..values.context("no such option; see `weft run --help`")? {
                    self.value()?;
                }
            }
        }
        Ok(())
    }

    /// Only those that say how to log in steer anything here.
    fn open_mpi_parameter(&mut self, name: &str, value: &str) {
        match name.replace("plm_rsh_", "plm_ssh_").as_str() {
            // It may list alternatives, as in `ssh : rsh`.
            "plm_ssh_agent" | "orte_rsh_agent" => self.options.ssh = value.split(" : ").take(1).collect(),
            "plm_ssh_args" => self.options.ssh += &format!(" {value}"),
            "plm_ssh_no_tree_spawn" if value.trim().parse() != Ok(Switch::Off) => {
                self.options.fan_out = RANK_LIMIT
            }
            _ => {}
        }
    }

    fn value(&mut self) -> Result<OsString> {
        self.attached.take().or_else(|| self.words.pop_front()).context("a value is missing")
    }

    fn text(&mut self) -> Result<String> {
        self.value()?.into_string().map_err(|value| anyhow!("{value:?} is not text"))
    }

    fn file(&mut self) -> Result<String> {
        let path = PathBuf::from(self.value()?);
        read_text(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn environment(&mut self, global: bool) -> &mut Environment {
        if global { &mut self.options.environment } else { &mut self.app.environment }
    }

    /// Checks a value now, and passes it to the ranks in `variable`.
    fn setting<T: FromStr<Err = String> + ToString>(&mut self, variable: &str) -> Result<()> {
        let text = self.text()?;
        let value: T =
            text.trim().parse().map_err(|expected| anyhow!("{text:?} is not valid: {expected}"))?;
        self.options.environment.assign(variable.as_ref(), value.to_string().as_ref())
    }

    /// Appends a file's lines to the command line, each as one program with its options.
    fn app_file(&mut self) -> Result<()> {
        ensure!(!std::mem::replace(&mut self.read_app_file, true), "a job has at most one application file");
        let mut separator = None;
        for (number, line) in numbered_lines(&self.file()?) {
            let words = shlex::split(line).with_context(|| format!("line {number} has an open quote"))?;
            if !words.is_empty() {
                self.words.extend(
                    separator.replace(":".into()).into_iter().chain(words.into_iter().map(Into::into)),
                );
            }
        }
        Ok(())
    }
}

impl Environment {
    fn assign(&mut self, name: &OsStr, value: &OsStr) -> Result<()> {
        ensure!(!name.is_empty(), "the variable has no name");
        self.set.push((name.into(), value.into()));
        Ok(())
    }
}

fn split_assignment(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

fn launcher(text: &str) -> Result<Option<Launcher>> {
    Ok(match text.trim().to_ascii_lowercase().as_str() {
        "ssh" | "rsh" => Some(Launcher::Ssh),
        "slurm" | "srun" => Some(Launcher::Slurm),
        "fork" => Some(Launcher::Fork),
        // Hydra's others, mostly for batch systems whose nodes are reached here by ssh.
        "ll" | "lsf" | "sge" | "pbs" | "pbsdsh" | "pdsh" | "cobalt" | "jmi" | "manual" | "persist" => None,
        _ => bail!("{text:?} is not one of ssh, slurm and fork"),
    })
}
