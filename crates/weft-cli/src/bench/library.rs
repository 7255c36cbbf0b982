//! The libraries that are timed. Each runs the installed program that was built for its binary interface.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use super::cases::Case;
use super::records::Record;
use super::{Memory, spelling, whole};
use crate::tree;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Abi {
    #[default]
    Standard,
    Mpich,
    Openmpi,
}

/// A word of a launcher's `--version`, the library's name, and its interface.
const VENDORS: &[(&str, &str, Abi)] = &[
    ("Weft", "other Weft", Abi::Standard),
    ("Open MPI", "Open MPI", Abi::Openmpi),
    ("OpenRTE", "Open MPI", Abi::Openmpi),
    ("Intel(R) MPI", "Intel MPI", Abi::Mpich),
    ("HYDRA", "MPICH", Abi::Mpich),
];

/// What the programs are linked to, and the names that this library may have in an installation.
const SONAMES: &[(Abi, &str, &[&str])] = &[
    (Abi::Openmpi, "libmpi.so.40", &[]),
    (Abi::Mpich, "libmpi.so.12", &["libmpich.so.12", "libmpi.so.0"]),
    (Abi::Mpich, "libmpifort.so.12", &["libmpichfort.so.12", "libmpifort.so.0"]),
];

pub struct Library {
    pub name: String,
    pub rival: bool,
    /// What `--program` runs.
    pub own_program: Option<PathBuf>,
    abi: Abi,
    launcher: PathBuf,
    flags: Vec<String>,
    variables: Vec<(String, OsString)>,
    /// Where its files lie.
    folder: PathBuf,
    /// Links from the names that the programs need to the ones that it has.
    aliases: Option<TempDir>,
}

impl Library {
    /// Its name holds its options, so that one log can keep several settings apart.
    pub fn weft(abi: Abi, flags: Vec<String>) -> Result<Self> {
        let mut name = vec!["Weft".to_owned()];
        if abi != Abi::Standard {
            name.push(format!("--abi {}", spelling(abi)));
        }
        name.extend(flags.iter().cloned());
        let launcher = tree::find("bin/mpiexec")?;
        let mut weft = Self { name: name.join(" "), abi, flags, rival: false, ..Self::started_by(launcher) };
        weft.adopt(tree::find("lib")?, None)?;
        weft.prefer([tree::find("lib/weft/nccl/lib")?])?;
        Ok(weft)
    }

    fn started_by(launcher: PathBuf) -> Self {
        let (name, own_program, flags, variables, folder) = Default::default();
        Self {
            name,
            rival: true,
            own_program,
            abi: Abi::Standard,
            launcher,
            flags,
            variables,
            folder,
            aliases: None,
        }
    }

    /// The library behind an `--against`. Its name differs from those of `others`.
    pub fn rival(command: &str, others: &[Self]) -> Result<Self> {
        let Described { name, variables, launcher, mut flags } = Described::parse(command)?;
        let own_program = match &flags[..] {
            [.., separator, _] if separator == "--" => {
                flags.drain(flags.len() - 2..).next_back().map(PathBuf::from)
            }
            _ => None,
        };
        let variables = variables.into_iter().map(|(name, value)| (name, value.into())).collect();
        let mut library = Self { flags, variables, own_program, ..Self::started_by(launcher.into()) };
        let vendor = library.identify().with_context(|| format!("--against {command:?}"))?;
        let name = name.unwrap_or(vendor.into());
        let mut names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name} {number}")));
        library.name =
            names.find(|name| others.iter().all(|other| other.name != *name)).unwrap_or(name.clone());
        Ok(library)
    }

    /// Finds the interface and the library's files, and returns the vendor.
    fn identify(&mut self) -> Result<&'static str> {
        let path = self.search_path("PATH");
        let places = path.iter().map(|folder| folder.join(&self.launcher));
        let mut places = places.filter(|_| self.launcher.components().count() == 1);
        let found = places.find(|place| place.is_file()).unwrap_or(self.launcher.clone());
        let real = fs::canonicalize(&found).with_context(|| format!("cannot find {}", found.display()))?;
        self.launcher = std::path::absolute(found)?;
        let said = self.launcher().arg("--version").output().context("cannot start it")?;
        let said = String::from_utf8_lossy(&said.stdout) + String::from_utf8_lossy(&said.stderr);
        let vendor = VENDORS.iter().find(|vendor| said.contains(vendor.0));
        if let Some((_, name, Abi::Standard)) = vendor {
            self.adopt(real.with_file_name("../lib"), None)?;
            return Ok(name);
        }

        // A launcher of no known library, such as srun, gets the first one on LD_LIBRARY_PATH.
        let prefix = real.ancestors().nth(2).filter(|_| vendor.is_some());
        let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
        let own = ["lib/release", "lib", "lib64", &multiarch].map(|below| Some(prefix?.join(below)));
        let folders: Vec<_> = own.into_iter().flatten().chain(self.search_path("LD_LIBRARY_PATH")).collect();
        let candidates = SONAMES[..2].iter().filter(|(abi, ..)| vendor.is_none_or(|vendor| vendor.2 == *abi));
        for folder in &folders {
            let holds = |name: &&str| folder.join(name).exists();
            if let Some((abi, ..)) =
                candidates.clone().find(|(_, name, more)| holds(name) || more.iter().any(holds))
            {
                self.abi = *abi;
                self.adopt(std::path::absolute(folder)?, real.parent())?;
                return Ok(vendor.map_or("other MPI", |vendor| vendor.1));
            }
        }
        bail!("found no libmpi of Open MPI's or MPICH's interface; put its folder in LD_LIBRARY_PATH")
    }

    fn adopt(&mut self, folder: PathBuf, commands: Option<&Path>) -> Result<()> {
        for (_, needed, others) in SONAMES.iter().filter(|(abi, ..)| *abi == self.abi) {
            let other = others.iter().map(|other| folder.join(other)).find(|other| other.exists());
            if let Some(other) = other.filter(|_| !folder.join(needed).exists()) {
                let aliases = self.aliases.take().map_or_else(tempfile::tempdir, Ok)?;
                symlink(other, self.aliases.insert(aliases).path().join(needed))?;
            }
        }
        let commands = self.search_path("PATH").into_iter().chain(commands.map(Path::to_owned));
        self.variables.push(("PATH".into(), env::join_paths(commands)?));
        let aliases = self.aliases.as_ref().map(|aliases| aliases.path().to_owned());
        self.folder = folder.clone();
        self.prefer(aliases.into_iter().chain([folder]))
    }

    /// Makes the loader look in these folders first.
    fn prefer(&mut self, folders: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let path = env::join_paths(folders.into_iter().chain(self.search_path("LD_LIBRARY_PATH")))?;
        self.variables.push(("LD_LIBRARY_PATH".into(), path));
        Ok(())
    }

    fn search_path(&self, variable: &str) -> Vec<PathBuf> {
        let given = self.variables.iter().rfind(|(name, _)| name == variable).map(|(_, value)| value.clone());
        let value = given.or_else(|| env::var_os(variable)).unwrap_or_default();
        env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
    }

    pub fn serves(&self, front: &str) -> bool {
        match front {
            "shmem" => self.abi != Abi::Mpich && self.folder.join("liboshmem.so.40").exists(),
            "nccl" => self.search_path("LD_LIBRARY_PATH").iter().any(|it| it.join("libnccl.so.2").exists()),
            _ => true,
        }
    }

    /// A record with no result yet.
    pub fn record(&self, case: Case, memory: Memory, ranks: u32, bytes: u64, round: u32) -> Record {
        let (library, rival) = (self.name.clone(), self.rival);
        Record { library, rival, case, memory, ranks, bytes, round, figures: Vec::new(), failure: None }
    }

    fn launcher(&self) -> Command {
        let mut command = Command::new(&self.launcher);
        command.envs(self.variables.iter().cloned()).stdin(Stdio::null());
        command
    }

    fn program(&self, front: &str) -> Result<PathBuf> {
        if let Some(own) = self.own_program.as_ref().filter(|_| front == whole::OWN) {
            return fs::canonicalize(own).with_context(|| format!("cannot find {}", own.display()));
        }
        // mpi4py's wheel has no module for the standard ABI.
        let abi = if (front, self.abi) == ("mpi4py", Abi::Standard) { Abi::Mpich } else { self.abi };
        tree::find(&format!("lib/weft/bench/{}/{front}", spelling(abi)))
    }

    /// A front's program as a job, ready for its arguments.
    pub fn job(&self, front: &str, ranks: u32) -> Result<Command> {
        let mut command = self.launcher();
        // NCCL's program starts its ranks itself.
        let (started, own) = if front == "nccl" { (1, Some(ranks.to_string())) } else { (ranks, None) };
        command.args(&self.flags).args(["-n", &started.to_string()]);
        // Some launchers keep this variable from other nodes.
        let mut assignment = OsString::from("LD_LIBRARY_PATH=");
        assignment.push(env::join_paths(self.search_path("LD_LIBRARY_PATH"))?);
        command.arg("env").arg(assignment).arg(self.program(front)?).args(own);
        Ok(command)
    }

    /// The same on one local rank.
    pub fn lister(&self, front: &str) -> Result<Command> {
        Self::weft(self.abi, Vec::new())?.job(front, 1)
    }
}

/// The parts of `[NAME:] [VARIABLE=VALUE]... MPIEXEC [FLAG]...`.
#[derive(Debug, PartialEq)]
struct Described {
    name: Option<String>,
    variables: Vec<(String, String)>,
    launcher: String,
    flags: Vec<String>,
}

impl Described {
    fn parse(command: &str) -> Result<Self> {
        let named =
            command.split_once(": ").filter(|(name, _)| !name.contains(['/', '=']) && !name.contains(" -"));
        let (name, rest) = named.map_or((None, command), |(name, rest)| (Some(name.trim().to_owned()), rest));
        ensure!(name.as_deref() != Some(""), "--against {command:?} has an empty name");
        let words = shlex::split(rest).with_context(|| format!("--against {command:?} has an open quote"))?;
        let assignment = |word: &String| {
            let (name, value) =
                word.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains('/'))?;
            Some((name.to_owned(), value.to_owned()))
        };
        let variables: Vec<_> = words.iter().map_while(assignment).collect();
        let (launcher, flags) = words[variables.len()..]
            .split_first()
            .with_context(|| format!("--against {command:?} names no launcher"))?;
        Ok(Self { name, variables, launcher: launcher.clone(), flags: flags.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_splits_into_name_variables_launcher_and_flags() {
        let described = Described::parse("Open MPI: A='b c' '/my mpi/mpirun' --host a:2,b:2 -x D=e").unwrap();
        assert_eq!(described.name.as_deref(), Some("Open MPI"));
        assert_eq!(described.variables, [("A".into(), "b c".into())]);
        assert_eq!(described.launcher, "/my mpi/mpirun");
        assert_eq!(described.flags, ["--host", "a:2,b:2", "-x", "D=e"]);
        assert_eq!(Described::parse("mpiexec -prepend-pattern '%r: '").unwrap().name, None);
        for bad in ["", "a: ", "A=b", "'mpiexec", ": mpiexec"] {
            assert!(Described::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn quoted_flags_come_back_whole() {
        let pieces = ["-x", "a", " ", ": ", "=", "/", "'", "\"", "\\", "$", "#", "é"];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let flag: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let command = format!("mpiexec -x {}", shlex::try_quote(&flag).unwrap());
            assert_eq!(Described::parse(&command).unwrap().flags, ["-x", &flag], "{command}");
            assert!(
                Described::parse(&flag).ok().is_none_or(|described| described.name.as_deref() != Some(""))
            );
        }
    }
}
