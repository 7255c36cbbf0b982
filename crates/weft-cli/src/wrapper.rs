//! `mpicc`, `mpicxx`, `mpifort`, `oshcc` and `oshc++`: any compiler, with Weft's headers and libraries added.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use weft_host::settings::{AbiChoice, Settings};

use crate::{VERSION, modules, say, show, tree};

/// Marks the compiler's environment, to catch a compiler that is this wrapper again.
const NESTED: &str = "WEFT_INSIDE_WRAPPER";

/// Compiler flags after which nothing is linked.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

/// What a program is written for. An OpenSHMEM program may use MPI too.
#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    Mpi,
    Shmem,
}

/// The command line, with the wrapper's own flags taken out.
struct Call<'a> {
    abi: AbiChoice,
    compiler: Option<&'a str>,
    /// What follows `-showme:`, or the like; empty for the whole command.
    query: Option<&'a str>,
    args: Vec<&'a OsStr>,
}

/// Where one interface's header and library are.
struct Interface {
    include: PathBuf,
    folder: PathBuf,
    library: &'static str,
}

pub fn main(language: Language, front: Front, args: &[OsString]) -> Result<u8> {
    weft_host::settings::warn_of_misspellings();
    let settings = Settings::from_env()?;
    let call = Call::parse(args, settings.abi)?;
    let mut interfaces = vec![Interface::find(call.abi)?];
    if front == Front::Shmem {
        interfaces.push(Interface { library: "oshmem", ..Interface::find(AbiChoice::Standard)? });
    }
    let compiler = compiler(language, call.compiler, settings)?;
    let mut modules = None;
    if language == Language::Fortran && !matches!(call.query, Some("command" | "version")) {
        let (c, library) = (&interfaces[0], fortran_library(call.abi));
        let folder = modules::compiled(&c.include, || process(&compiler))?;
        let fortran = Interface { include: folder.clone(), folder: c.folder.clone(), library };
        interfaces.insert(0, fortran);
        modules = Some(folder);
    }
    let each = |words: fn(&Interface) -> Vec<OsString>| interfaces.iter().flat_map(words).collect::<Vec<_>>();
    // The modules' library is static, so no program needs the cache when it runs.
    let archive =
        modules.iter().flat_map(|folder| [flag("-L", folder), flag("-l", modules::LIBRARY.as_ref())]);
    let (compile, link) =
        (each(Interface::compile_flags), [archive.collect(), each(Interface::link_flags)].concat());
    let command = |links: bool| -> Vec<OsString> {
        // The user's include folders come first, as with any system header, and libraries come last.
        let args = call.args.iter().map(|&arg| arg.to_owned());
        let link = link.iter().filter(|_| links).cloned();
        compiler.iter().cloned().chain(args).chain(compile.iter().cloned()).chain(link).collect()
    };
    let words = match call.query {
        // With libraries and no input, a compiler would try to link them.
        None if call.args.is_empty() || call.args == ["-v"] => return execute(&command(false)),
        None => return execute(&command(call.links())),
        Some("") => command(call.links()),
        Some("compile-info") => command(false),
        Some("link-info") => command(true),
        Some("command") => compiler,
        Some("compile") => compile,
        Some("link") => link,
        Some("incdirs") => each(|interface| vec![interface.include.clone().into()]),
        Some("libdirs") => each(|interface| vec![interface.folder.clone().into()]),
        Some("libs") => each(|interface| vec![interface.library.into()]),
        Some("modules") if modules.is_some() => return show(interfaces[0].include.display()),
        Some("version") => return show(VERSION),
        Some(other) => {
            bail!("-showme:{other} is not one of command, compile, link, incdirs, libdirs, libs and version")
        }
    };
    show(words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
}

impl<'a> Call<'a> {
    fn parse(args: &'a [OsString], abi: AbiChoice) -> Result<Self> {
        let mut call = Call { abi, compiler: None, query: None, args: Vec::new() };
        let choose = |word: &str| word.parse().map_err(|expected| anyhow!("--abi {word:?}: {expected}"));
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let flag =
                arg.to_str().and_then(|arg| arg.strip_prefix("--").or(arg.strip_prefix('-'))).unwrap_or("");
            match flag.split_once(['=', ':']).map_or((flag, None), |(name, value)| (name, Some(value))) {
                ("abi", Some(word)) => call.abi = choose(word)?,
                ("abi", None) => call.abi = choose(args.next().and_then(|word| word.to_str()).unwrap_or(""))?,
                ("cc" | "cxx" | "CC" | "fc" | "f90" | "f77", Some(compiler)) => {
                    call.compiler = Some(compiler)
                }
                ("show", None) | ("showme", None) => call.query = Some(""),
                ("showme", part) => call.query = part,
                ("compile-info" | "compile_info", None) => call.query = Some("compile-info"),
                ("link-info" | "link_info", None) => call.query = Some("link-info"),
                ("show-compile-info", None) => call.query = Some("compile"),
                ("show-link-info", None) => call.query = Some("link"),
                _ => call.args.push(arg),
            }
        }
        Ok(call)
    }

    fn links(&self) -> bool {
        // After `-Xlinker` and its kin a word is another tool's.
        let before = [OsStr::new("")].into_iter().chain(self.args.iter().copied());
        !self.args.iter().zip(before).any(|(arg, before)| {
            NO_LINK.iter().any(|flag| arg == flag) && !before.as_bytes().starts_with(b"-X")
        })
    }
}

impl Interface {
    fn find(abi: AbiChoice) -> Result<Self> {
        let (include, folder, library) = match abi {
            AbiChoice::Auto | AbiChoice::Standard => ("include", "lib", "mpi_abi"),
            AbiChoice::Mpich => ("lib/weft/mpich/include", "lib/weft/mpich", "mpi"),
            AbiChoice::OpenMpi => ("lib/weft/openmpi/include", "lib/weft/openmpi", "mpi"),
        };
        Ok(Interface { include: tree::find(include)?, folder: tree::find(folder)?, library })
    }

    fn compile_flags(&self) -> Vec<OsString> {
        vec![flag("-I", &self.include)]
    }

    fn link_flags(&self) -> Vec<OsString> {
        // `-Wl,` would split a folder at its commas, but build systems understand it best.
        let run_path = if self.folder.as_os_str().as_bytes().contains(&b',') {
            vec!["-Xlinker".into(), flag("-rpath=", &self.folder)]
        } else {
            vec![flag("-Wl,-rpath,", &self.folder)]
        };
        [vec![flag("-L", &self.folder)], run_path, vec![flag("-l", Path::new(self.library))]].concat()
    }
}

fn fortran_library(abi: AbiChoice) -> &'static str {
    match abi {
        AbiChoice::Auto | AbiChoice::Standard => "weft_fortran",
        AbiChoice::Mpich => "mpifort",
        AbiChoice::OpenMpi => "mpi_mpifh",
    }
}

fn flag(name: &str, value: &Path) -> OsString {
    [name.as_ref(), value.as_os_str()].into_iter().collect()
}

/// The compiler's words: from the flag, Weft's setting, the peers' variables or the system, in that order.
fn compiler(language: Language, flag: Option<&str>, settings: Settings) -> Result<Vec<OsString>> {
    let (setting, variables, system) = match language {
        Language::C => (settings.cc, ["OMPI_CC", "MPICH_CC", "I_MPI_CC"], "cc"),
        Language::Cxx => (settings.cxx, ["OMPI_CXX", "MPICH_CXX", "I_MPI_CXX"], "c++"),
        Language::Fortran => (settings.fc, ["OMPI_FC", "MPICH_FC", "I_MPI_FC"], "gfortran"),
    };
    let choices = [flag.map(str::to_owned), Some(setting)]
        .into_iter()
        .chain(variables.map(|name| std::env::var(name).ok()));
    let text = choices.flatten().find(|text| !text.trim().is_empty()).unwrap_or(system.into());
    if Path::new(&text).is_file() {
        return Ok(vec![text.into()]);
    }
    let words = shlex::split(text.trim()).filter(|words| !words.is_empty());
    Ok(words
        .with_context(|| format!("cannot split the compiler {text:?} into words"))?
        .into_iter()
        .map(Into::into)
        .collect())
}

/// A compiler's process, which can be started in any folder.
fn process(command: &[OsString]) -> Result<Command> {
    // One level is legitimate: `nvcc -ccbin mpicxx` under `mpicxx`, or a compiler cache.
    let depth = std::env::var(NESTED).map_or(0, |marks| marks.len());
    if depth >= 4 {
        bail!(
            "the compiler {:?} runs this wrapper again; set WEFT_CC, WEFT_CXX or WEFT_FC to a real compiler",
            command[0]
        );
    }
    let is_path = command[0].as_bytes().contains(&b'/');
    let mut process =
        Command::new(if is_path { path::absolute(&command[0])?.into() } else { command[0].clone() });
    process.args(&command[1..]).env(NESTED, "x".repeat(depth + 1));
    Ok(process)
}

fn execute(command: &[OsString]) -> Result<u8> {
    let error = process(command)?.exec();
    say(format_args!(
        "cannot run the compiler {:?}: {error}; WEFT_CC, WEFT_CXX and WEFT_FC name another",
        command[0]
    ));
    Ok(127)
}

/// Quotes for a shell as CMake expects it: double quotes, and a flag's name left outside them.
fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if !word.is_empty()
        && word.chars().all(|letter| letter.is_alphanumeric() || "+,-./:=@_%".contains(letter))
    {
        return word.into_owned();
    }
    let name = ["-I", "-L", "-Wl,"].into_iter().find(|name| word.starts_with(name)).unwrap_or("");
    let escaped = ['\\', '"', '$', '`']
        .into_iter()
        .fold(word[name.len()..].to_owned(), |text, special| text.replace(special, &format!("\\{special}")));
    format!("{name}\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_come_back_whole() {
        for word in
            ["-O2", "", "-I/my files/include", "-DNAME=\"a b\"", "$(x) `y` \\ 'z';", "-Wl,-rpath,/a b"]
        {
            assert_eq!(shlex::split(&quote(word.as_ref())), Some(vec![word.to_owned()]));
        }
        assert_eq!(quote("-I/a b".as_ref()), "-I\"/a b\"");
    }

    #[test]
    fn only_the_compilers_own_flags_stop_linking() {
        for (line, links) in [("a.c", true), ("-c a.c", false), ("-MD a.c", true), ("a.o -Xlinker -E", true)]
        {
            let args: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(Call::parse(&args, AbiChoice::Auto).unwrap().links(), links, "{line}");
        }
    }
}
