//! The libraries that a program would load under `weft run`, found as glibc's loader finds them.
//!
//! `ldd` is no substitute: it runs the program's own audit libraries, and Weft's hook may execute the program.

use std::collections::{HashMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use weft_host::settings::Settings;
use weft_soname::{Abi, Wanted};

use super::object::Object;
use crate::tree;

pub struct Loaded {
    pub object: Object,
    /// The index of the file that needs it.
    parent: Option<usize>,
    /// Whether it is one of Weft's.
    pub is_ours: bool,
}

/// A request for a library that Weft stands in for.
pub struct Swap {
    pub name: String,
    pub needed_by: PathBuf,
    /// None for NCCL.
    pub abi: Option<&'static Abi>,
    /// What would be loaded with no launcher.
    pub original: Option<Object>,
    pub is_served: bool,
}

pub struct Loader {
    /// The program comes first.
    pub files: Vec<Loaded>,
    pub swaps: Vec<Swap>,
    /// Each library that is nowhere, and the file that needs it.
    pub missing: Vec<(String, PathBuf)>,
    /// The loader's cache: the files that have each name.
    system: HashMap<String, Vec<PathBuf>>,
}

impl Loader {
    pub fn load(program: Object, settings: &Settings) -> Result<Self> {
        let files = vec![Loaded { object: program, parent: None, is_ours: false }];
        let mut loader = Self { files, swaps: Vec::new(), missing: Vec::new(), system: system_libraries() };
        let (home, mut seen, mut next) = (tree::find("lib/weft")?, HashSet::new(), 0);
        let ours = tree::find("lib")?.canonicalize()?;
        while let Some(Loaded { object, .. }) = loader.files.get(next) {
            let (needed, needed_by) = (object.needed.clone(), object.path.clone());
            for name in needed.into_iter().filter(|name| seen.insert(name.clone())) {
                let (mut found, needed_by) = (loader.search(&name, next), needed_by.clone());
                if let Some((abi, file)) = loader.replacement(&name, settings) {
                    let original = std::mem::replace(&mut found, Object::read(&home.join(file)).ok());
                    if !loader.files[next].is_ours {
                        loader.swaps.push(Swap {
                            name,
                            needed_by,
                            abi,
                            original,
                            is_served: found.is_some(),
                        });
                    }
                } else if found.is_none() {
                    loader.missing.push((name, needed_by));
                }
                // In a Python environment, `lib` holds other software too.
                let is_ours = |path: &Path| path.starts_with(ours.join("weft")) || is_weft_library(path);
                loader.files.extend(found.map(|object| Loaded {
                    is_ours: is_ours(&object.path),
                    object,
                    parent: Some(next),
                }));
            }
            next += 1;
        }
        Ok(loader)
    }

    /// The interface of a library that Weft replaces, and its file from `lib/weft`.
    fn replacement(&self, name: &str, settings: &Settings) -> Option<(Option<&'static Abi>, String)> {
        let file = weft_soname::file_name(name.as_bytes());
        if file == b"libnccl.so.2" {
            return Some((None, "nccl/lib/libnccl.so.2".into()));
        }
        let (abi, soname) = match weft_soname::classify(file)? {
            Wanted::Library(abi, soname) => (abi, soname),
            Wanted::AnyMpi => {
                let chosen = weft_soname::named(settings.abi.to_string().as_bytes());
                let abi = chosen
                    .or(self.swaps.iter().rev().find_map(|swap| swap.abi))
                    .unwrap_or(&weft_soname::MPICH);
                (abi, abi.soname)
            }
        };
        Some((Some(abi), String::from_utf8_lossy(&[abi.folder, soname].concat()).into()))
    }

    /// The first file of that name that this machine could load, for the file at `index`.
    fn search(&self, name: &str, index: usize) -> Option<Object> {
        if name.contains('/') {
            return Object::read(name.as_ref()).ok();
        }
        let folders = |list: &str, owner: &Object| -> Vec<PathBuf> {
            let origin = owner.path.parent().unwrap_or(&owner.path).to_string_lossy();
            list.split(':')
                .map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into())
                .collect()
        };
        let asker = &self.files[index].object;
        let chain = std::iter::successors(Some(index), |&index| self.files[index].parent);
        // A run path switches off the old-style paths of the whole chain, or of that link in it.
        let chain = chain
            .map(|index| &self.files[index].object)
            .filter(|it| asker.runpath.is_none() && it.runpath.is_none());
        let variable = env::var("LD_LIBRARY_PATH").ok().filter(|list| !list.is_empty());
        let lists = chain
            .map(|owner| (&owner.rpath, owner))
            .chain([(&variable, &self.files[0].object), (&asker.runpath, asker)]);
        let own = lists.filter_map(|(list, owner)| Some(folders(list.as_ref()?, owner))).flatten();
        let last = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(|folder| Path::new(folder).join(name));
        let cached = self.system.get(name).into_iter().flatten().cloned();
        own.map(|folder| folder.join(name))
            .chain(cached)
            .chain(last)
            .find_map(|path| Object::read(&path).ok())
    }
}

fn is_weft_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libweft") || name.starts_with("libmpi_abi.")
}

/// Reads lines of the form `libm.so.6 (libc6,x86-64) => /lib/libm.so.6`.
fn system_libraries() -> HashMap<String, Vec<PathBuf>> {
    let listing =
        Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout).unwrap_or_default();
    let mut files: HashMap<_, Vec<_>> = HashMap::new();
    for (name, path) in String::from_utf8_lossy(&listing).lines().filter_map(|line| line.split_once(" => ")) {
        files.entry(name.split_whitespace().next().unwrap_or_default().into()).or_default().push(path.into());
    }
    files
}
