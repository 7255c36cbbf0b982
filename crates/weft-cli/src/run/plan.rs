//! Everything about a job that is settled, and checked, before a process starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use weft_host::settings::Settings;
use weft_machine::{Machine, format_list, host_name};

use super::mps::Mps;
use super::options::{App, Options};
use super::placement;
use crate::{say, tree};

const AUDITOR: &str = "lib/weft/libweft_audit.so";

pub type Variables = BTreeMap<OsString, OsString>;

pub struct Plan {
    pub options: Options,
    /// One for each of the options' apps.
    pub programs: Vec<Program>,
    /// Each rank's app.
    pub apps: Vec<u32>,
    /// Each rank's processors.
    pub cpus: Vec<Vec<usize>>,
    pub crowded: bool,
}

pub struct Program {
    pub path: PathBuf,
    pub environment: Variables,
}

/// A program that is missing or may not be run, with the status that a shell gives that.
#[derive(Debug)]
pub struct Unstartable {
    pub status: u8,
    message: String,
}

impl fmt::Display for Unstartable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Unstartable {}

impl Plan {
    pub fn new(options: Options, mps: Option<&Mps>) -> Result<Plan> {
        let mut topology = Machine::this().processors();
        if let Some(asked) = &options.mapping.cpus {
            let allowed = format_list(&topology.cpus);
            topology = topology
                .only(asked)
                .with_context(|| format!("--cpu-set: only processors {allowed} are allowed here"))?;
        }
        let apps = placement::apps_of_ranks(&options, &topology)?;
        if let Some(rank) = options.stdin {
            ensure!((rank as usize) < apps.len(), "--stdin: there is no rank {rank} among {}", apps.len());
        }
        let auditor = tree::find(AUDITOR)?;
        let mut programs = Vec::new();
        for app in &options.apps {
            let mut environment = environment(&options, app, mps);
            add_auditor(&mut environment, &auditor);
            // A bad setting is reported once here, not by every rank.
            Settings::read(|name| {
                environment.get(OsStr::new(name)).map(|value| value.to_string_lossy().into())
            })?;
            if let Some(directory) = &app.directory {
                ensure!(directory.is_dir(), "--wdir: {} is not a folder", directory.display());
                environment.insert("PWD".into(), directory.canonicalize()?.into());
            }
            programs.push(Program { path: locate(app, &environment)?, environment });
        }
        let cpus = placement::bind(&options.mapping, &topology, apps.len());
        if options.report_bindings {
            for (rank, cpus) in cpus.iter().enumerate() {
                let how = if *cpus == topology.cpus { "is not bound, and may use" } else { "is bound to" };
                let (host, list) = (host_name(), format_list(cpus));
                say(format_args!("rank {rank} on {host} {how} processors {list}"));
            }
        }
        Ok(Plan { crowded: placement::crowded(&cpus, &topology), options, programs, apps, cpus })
    }
}

fn environment(options: &Options, app: &App, mps: Option<&Mps>) -> Variables {
    let only = app.environment.only.as_ref().or(options.environment.only.as_ref());
    let inherited = |name: &OsStr| {
        // An outer launcher's variables describe its job, not this one.
        let foreign = [b"PMI_".as_slice(), b"PMIX_"].iter().any(|prefix| name.as_bytes().starts_with(prefix));
        !foreign
            && name != weft_boot::spawn::PARENT
            && only.is_none_or(|only| only.iter().any(|kept| name == kept.as_str()))
    };
    let mut variables: Variables = env::vars_os().filter(|(name, _)| inherited(name)).collect();
    if let Some(mps) = mps {
        mps.direct_clients(&mut variables);
    }
    variables.extend(options.environment.set.iter().chain(&app.environment.set).cloned());
    variables
}

/// Puts Weft's auditor before the user's own, in the place of any outer job's.
fn add_auditor(environment: &mut Variables, auditor: &Path) {
    let list = environment.entry("LD_AUDIT".into()).or_default();
    let theirs = env::split_paths(list)
        .filter(|path| path.file_name().is_some_and(|name| Some(name) != auditor.file_name()));
    let all: Vec<OsString> = [auditor.to_owned()].into_iter().chain(theirs).map(Into::into).collect();
    *list = all.join(OsStr::new(":"));
}

/// Finds a program as a shell in the app's folder would, then in that folder and in the launcher's.
fn locate(app: &App, environment: &Variables) -> Result<PathBuf> {
    let name = Path::new(&app.command[0]);
    let directory = app.directory.clone().unwrap_or_default();
    let mut candidates = Vec::new();
    if !name.as_os_str().as_bytes().contains(&b'/') {
        let path = environment.get(OsStr::new("PATH")).cloned().or_else(|| env::var_os("PATH"));
        let lists = [app.search.clone(), Some(path.unwrap_or("/usr/bin:/bin".into()))];
        candidates.extend(
            lists.iter().flatten().flat_map(env::split_paths).map(|folder| directory.join(folder).join(name)),
        );
    }
    candidates.extend([directory.join(name), name.to_owned()]);
    if let Some(path) =
        candidates.iter().find(|path| path.is_file() && access(*path, Access::EXEC_OK).is_ok())
    {
        return Ok(std::path::absolute(path)?);
    }
    Err(match candidates.iter().find(|path| path.exists()) {
        Some(path) => {
            Unstartable { status: 126, message: format!("{} is not an executable file", path.display()) }
        }
        None => Unstartable { status: 127, message: format!("cannot find the program {name:?}") },
    }
    .into())
}
