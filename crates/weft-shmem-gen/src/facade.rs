//! `liboshmem.so.40`, which has Open MPI's binary interface.

use std::path::Path;
use std::{fs, io};

use weft_facade::{Facade, alias};

use crate::functions::entries;
use crate::header::headers;
use crate::join;

const TEMPLATE: &str = include_str!("../c/facade.c.in");
const SONAME: &str = "liboshmem.so.40";
const LINK_NAME: &str = "liboshmem.so";

/// Writes the headers under `prefix`, and links the facade against `libweft` with the C compiler `cc`.
pub fn stage(libweft: &Path, prefix: &Path, cc: &str) -> io::Result<()> {
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    fs::create_dir_all(include.join("mpp"))?;
    headers().into_iter().try_for_each(|(name, text)| fs::write(include.join(name), text))?;

    let jumps = join(entries().iter().enumerate(), "\n", |(index, function)| {
        format!("ENTRY({0}, p{0}, {index})", function.name)
    });
    let facade = Facade {
        folder: &lib.join("weft/openmpi"),
        include: &include,
        // The origin is wherever the loader found the file or a link to it.
        run_path: "$ORIGIN:$ORIGIN/../..",
        soname: SONAME,
        aliases: &[LINK_NAME],
        table: "weft_shmem",
        source: &TEMPLATE.replace("@ENTRIES@", &jumps),
    };
    facade.link(libweft, cc)?;
    [SONAME, LINK_NAME].iter().try_for_each(|name| alias(&format!("weft/openmpi/{SONAME}"), &lib.join(name)))
}
