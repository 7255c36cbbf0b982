//! Everything about one node's ranks that is settled, and checked, before a process starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Result, ensure};
use rustix::fs::{Access, access};
use weft_host::settings::Settings;
use weft_machine::{Machine, host_name};

use super::layout::Place;
use super::message::{Setup, Variables};
use super::mps::Mps;
use super::options::{App, Options};
use super::placement::Placement;
use super::remote::Route;
use crate::tree;

const SHARED_HEAP: &str = "lib/weft/libweft_heap.so";
/// What Slurm says about a node, where the launcher's values are about its own.
const OF_A_SLURM_NODE: &str = "SLURMD_NODENAME SLURM_NODEID SLURM_CPUS_ON_NODE SLURM_GPUS_ON_NODE \
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL";

#[derive(Default)]
pub struct Plan {
    /// The number of ranks in the whole job.
    pub size: usize,
    /// This node's, in ascending order.
    pub ranks: Vec<Rank>,
    /// One for each of the options' apps that runs here.
    pub programs: BTreeMap<usize, Program>,
    pub crowded: bool,
}

pub struct Rank {
    pub number: usize,
    pub app: usize,
    pub cpus: Vec<usize>,
}

pub struct Program {
    pub path: PathBuf,
    /// Where it starts, if not in this process's folder.
    pub directory: Option<PathBuf>,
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
    pub fn new(
        setup: &Setup,
        node: usize,
        places: &[Place],
        placement: &Placement,
        mps: Option<&Mps>,
    ) -> Result<Plan> {
        let own: Vec<_> = places.iter().enumerate().filter(|(_, place)| place.node == node).collect();
        let cpus = placement.bind(own.len());
        let crowded = placement.crowded(&cpus);
        let rank = |((number, place), cpus): ((usize, &Place), _)| Rank { number, app: place.app, cpus };
        let ranks: Vec<_> = own.into_iter().zip(cpus).map(rank).collect();

        let (auditor, folder) = (tree::find(tree::AUDITOR)?, Path::new(&setup.habits.folder));
        let in_folder = node == 0 || env::set_current_dir(folder).is_ok();
        let mut programs = BTreeMap::new();
        for index in ranks.chunk_by(|a, b| a.app == b.app).map(|run| run[0].app) {
            let app = &setup.options.apps[index];
            let mut environment = environment(inherited(setup, node), &setup.options, app, mps);
            put_first(&mut environment, "LD_AUDIT", &auditor);
            if setup.options.shared_heap {
                let library = tree::find(SHARED_HEAP)?;
                ensure!(
                    !library.as_os_str().as_bytes().contains(&b' '),
                    "--shared-heap: the loader cannot preload {}; move Weft to a folder with no space in its name",
                    library.display()
                );
                put_first(&mut environment, "LD_PRELOAD", &library);
            }
            // A bad setting is reported once here, not by every rank.
            Settings::read(|name| {
                environment.get(OsStr::new(name)).map(|value| value.to_string_lossy().into())
            })?;
            let directory = app.directory.as_ref().map(PathBuf::from);
            ensure!(
                in_folder || directory.as_ref().is_some_and(|directory| directory.is_absolute()),
                "cannot enter the working folder {}; --wdir names another",
                folder.display()
            );
            if let Some(directory) = &directory {
                ensure!(directory.is_dir(), "--wdir: {} is not a folder", directory.display());
                environment.insert("PWD".into(), directory.canonicalize()?.into());
            }
            let path = locate(app, [&environment, &setup.variables])?;
            programs.insert(index, Program { path, directory, environment });
        }
        Ok(Plan { size: places.len(), ranks, programs, crowded })
    }

    /// A line about each rank.
    pub fn bindings(&self, host: &str, placement: &Placement) -> Vec<(usize, String)> {
        let line = |rank: &Rank| format!("rank {} on {host} {}", rank.number, placement.describe(&rank.cpus));
        self.ranks.iter().map(|rank| (rank.number, line(rank))).collect()
    }
}

/// This node's processors, as the job would use them.
pub fn placement(setup: &Setup, node: usize) -> Result<Placement<'_>> {
    let variables = environment(inherited(setup, node), &setup.options, &App::default(), None);
    let visible = variables.get(OsStr::new("CUDA_VISIBLE_DEVICES")).and_then(|list| list.to_str());
    Placement::new(&setup.options.mapping, &Machine::this(), visible)
}

/// The launcher's variables, as they hold on a node.
pub fn inherited(setup: &Setup, node: usize) -> Variables {
    let mut variables = setup.variables.clone();
    if node > 0 {
        variables.entry("HOSTNAME".into()).and_modify(|name| *name = host_name().into());
        if let Route::Slurm = setup.route {
            let own =
                OF_A_SLURM_NODE.split_whitespace().filter_map(|name| Some((name.into(), env::var_os(name)?)));
            variables.extend(own);
        }
    }
    variables
}

fn environment(mut variables: Variables, options: &Options, app: &App, mps: Option<&Mps>) -> Variables {
    let only = app.environment.only.as_ref().or(options.environment.only.as_ref());
    variables.retain(|name, _| {
        // An outer launcher's variables describe its job, not this one.
        let foreign = [b"PMI_".as_slice(), b"PMIX_"].iter().any(|prefix| name.as_bytes().starts_with(prefix));
        let passed = options.environment.passed.contains(name) || app.environment.passed.contains(name);
        passed
            || !foreign
                && name != weft_boot::spawn::PARENT
                && only.is_none_or(|only| only.iter().any(|kept| name == kept.as_str()))
    });
    if let Some(mps) = mps {
        mps.direct_clients(&mut variables);
    }
    variables.extend(options.environment.set.iter().chain(&app.environment.set).cloned());
    variables
}

/// Puts one of Weft's libraries before the user's own, in the place of any outer job's.
fn put_first(environment: &mut Variables, variable: &str, library: &Path) {
    let list = environment.entry(variable.into()).or_default();
    let theirs = env::split_paths(list)
        .filter(|path| path.file_name().is_some_and(|name| Some(name) != library.file_name()));
    let all: Vec<OsString> = [library.to_owned()].into_iter().chain(theirs).map(Into::into).collect();
    *list = all.join(OsStr::new(":"));
}

/// Finds a program as a shell in the app's folder would, then in that folder and in the launcher's.
fn locate(app: &App, environments: [&Variables; 2]) -> Result<PathBuf> {
    let name = Path::new(&app.command[0]);
    let directory = PathBuf::from(app.directory.clone().unwrap_or_default());
    let mut candidates = Vec::new();
    if !name.as_os_str().as_bytes().contains(&b'/') {
        let path = environments.iter().find_map(|variables| variables.get(OsStr::new("PATH"))).cloned();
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
