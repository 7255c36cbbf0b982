//! What an ELF file needs and offers.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use elf::endian::AnyEndian;
use elf::{ElfStream, ParseError, abi};

#[cfg(target_arch = "x86_64")]
const NATIVE: (u16, u32) = (abi::EM_X86_64, abi::R_X86_64_COPY);
#[cfg(target_arch = "aarch64")]
const NATIVE: (u16, u32) = (abi::EM_AARCH64, abi::R_AARCH64_COPY);

#[derive(Default)]
pub struct Object {
    pub path: PathBuf,
    pub needed: Vec<String>,
    /// `DT_RPATH`, which also serves the libraries that this one loads.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The symbols that it cannot do without.
    pub imports: BTreeSet<String>,
    pub exports: HashSet<String>,
}

type Stream = ElfStream<AnyEndian, File>;

fn open(path: &Path) -> Result<Stream> {
    // Opening a pipe would wait for its writer.
    ensure!(path.is_file(), "it is not a file");
    let elf = Stream::open_stream(File::open(path)?)?;
    ensure!(elf.ehdr.e_machine == NATIVE.0, "it was built for another kind of processor");
    ensure!(!elf.section_headers().is_empty(), "its section headers have been stripped");
    Ok(elf)
}

impl Object {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut elf, mut object) = (open(path)?, Self { path: path.canonicalize()?, ..Self::default() });
        let tags: Vec<_> = elf.dynamic()?.iter().flat_map(|table| table.iter()).collect();
        // Data that the loader copies into a program looks defined there, but must come from a library.
        let mut copied = HashSet::new();
        for header in elf.section_headers().clone() {
            if header.sh_type == abi::SHT_RELA && header.sh_flags & u64::from(abi::SHF_ALLOC) != 0 {
                copied.extend(
                    elf.section_data_as_relas(&header)?.filter(|it| it.r_type == NATIVE.1).map(|it| it.r_sym),
                );
            }
        }
        let Some((symbols, names)) = elf.dynamic_symbol_table()? else { return Ok(object) };
        let text = |offset: u64| -> Result<String, ParseError> {
            Ok(String::from_utf8_lossy(names.get_raw(offset as usize)?).into())
        };
        for tag in tags {
            match tag.d_tag {
                abi::DT_NEEDED => object.needed.push(text(tag.d_val())?),
                abi::DT_RPATH => object.rpath = Some(text(tag.d_val())?),
                abi::DT_RUNPATH => object.runpath = Some(text(tag.d_val())?),
                _ => {}
            }
        }
        for (index, symbol) in
            (0..).zip(symbols.iter()).filter(|(_, symbol)| symbol.st_bind() != abi::STB_LOCAL)
        {
            if !symbol.is_undefined() && !copied.contains(&index) {
                object.exports.insert(text(symbol.st_name.into())?);
            } else if symbol.st_bind() != abi::STB_WEAK {
                object.imports.insert(text(symbol.st_name.into())?);
            }
        }
        Ok(object)
    }

    /// Whether the file itself holds the code of one of these functions, exported or not.
    pub fn contains_any(&self, functions: &[&str]) -> Result<bool> {
        let mut elf = open(&self.path)?;
        let is_linked_in = elf.symbol_table()?.is_some_and(|(symbols, names)| {
            let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
            defined
                .any(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| functions.contains(&name)))
        });
        Ok(is_linked_in || functions.iter().any(|&name| self.exports.contains(name)))
    }
}
