//! Links facades: the small libraries that programs find under the sonames they were built with.
//!
//! A facade holds its interface's data symbols and, for each function, a jump through a table of entry
//! points that `libweft.so` exports. `c/prelude.h` has the macros that its source is written with.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, os::unix};

const PRELUDE: &str = include_str!("../c/prelude.h");

/// One facade.
pub struct Facade<'a> {
    /// Where it goes.
    pub folder: &'a Path,
    /// Where the headers that its source includes are.
    pub include: &'a Path,
    /// From its folder to that of `libweft.so`.
    pub run_path: &'a str,
    /// Its file name, too.
    pub soname: &'a str,
    /// Links to the same file. The loader maps it once, whichever names it is asked for.
    pub aliases: &'a [&'a str],
    /// The symbol of its table of entry points.
    pub table: &'a str,
    /// Its C source.
    pub source: &'a str,
}

/// The C compiler `cc`, which may come with arguments of its own.
pub fn compiler(cc: &str) -> Command {
    let mut words = cc.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or("cc"));
    command.args(words);
    command
}

/// Makes a symbolic link, in the place of any older one.
pub fn alias(file: &str, link: &Path) -> io::Result<()> {
    if link.symlink_metadata().is_ok() {
        fs::remove_file(link)?;
    }
    unix::fs::symlink(file, link)
}

impl Facade<'_> {
    /// Links it against `libweft` with the C compiler `cc`.
    pub fn link(&self, libweft: &Path, cc: &str) -> io::Result<()> {
        self.link_to(&[libweft], cc)
    }

    /// The same for a facade that needs another one too.
    pub fn link_to(&self, libraries: &[&Path], cc: &str) -> io::Result<()> {
        fs::create_dir_all(self.folder)?;
        self.aliases.iter().try_for_each(|name| alias(self.soname, &self.folder.join(name)))?;

        // Never -Bsymbolic: copy relocations move Open MPI's objects into the executable, and the
        // facade has to see them there.
        let mut compiler = compiler(cc)
            .args(["-shared", "-fPIC", "-O2", "-xc", "-", "-xnone"])
            .args(libraries)
            .arg(format!("-Wl,-soname,{},-rpath,{},-z,defs,-z,nodelete", self.soname, self.run_path))
            // An old-style run path, so that LD_LIBRARY_PATH cannot pair this facade with another
            // build's table of entry points.
            .arg("-Wl,--disable-new-dtags")
            .arg("-I")
            .arg(self.include)
            .arg("-o")
            .arg(self.folder.join(self.soname))
            .stdin(Stdio::piped())
            .spawn()
            .map_err(|error| {
                io::Error::new(error.kind(), format!("cannot run the C compiler {cc}: {error}"))
            })?;
        let source = format!("#define TABLE \"{}\"\n{PRELUDE}{}", self.table, self.source);
        let written = compiler.stdin.take().expect("it is piped").write_all(source.as_bytes());
        match compiler.wait()? {
            status if status.success() => written,
            status => Err(io::Error::other(format!("{cc} could not link {}: {status}", self.soname))),
        }
    }
}
