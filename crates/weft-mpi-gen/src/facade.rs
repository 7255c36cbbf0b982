//! Each ABI's headers, modules and facades.

use std::path::Path;
use std::{fs, io};

use crate::constants::handles;
use crate::fortran::Buffers;
use crate::functions::functions;
use crate::{Abi, fortran, header, join};

const TEMPLATE: &str = include_str!("../c/facade.c.in");
const EXTENSIONS: &str = include_str!("../c/mpi-ext.h");

/// Where one ABI's files go, relative to the prefix.
struct Facade {
    abi: Abi,
    lib: &'static str,
    include: &'static str,
    /// From `lib` to the folder of `libweft.so`.
    run_path: &'static str,
    soname: &'static str,
    aliases: &'static [&'static str],
    /// Definitions of the symbols that are particular to the ABI.
    source: &'static str,
    /// The Fortran facade's soname, then its aliases. It is a library of its own, so that names such as
    /// `mpi_send` stay out of C programs.
    fortran: &'static [&'static str],
}

const FACADES: [Facade; 3] = [
    Facade {
        abi: Abi::Standard,
        lib: "lib",
        include: "include",
        run_path: "$ORIGIN",
        soname: "libmpi_abi.so.1",
        aliases: &["libmpi_abi.so", "libmpi_abi.so.0"],
        source: "",
        fortran: &["libweft_fortran.so"],
    },
    Facade {
        abi: Abi::Mpich,
        lib: "lib/weft/mpich",
        include: "lib/weft/mpich/include",
        run_path: "$ORIGIN/../..",
        soname: "libmpi.so.12",
        aliases: &[
            "libmpi.so",
            "libmpi.so.0",
            "libmpich.so",
            "libmpich.so.12",
            "libmpichcxx.so.12",
            "libmpicxx.so.0",
            "libmpicxx.so.12",
        ],
        source: include_str!("../c/mpich.c"),
        fortran: &[
            "libmpifort.so.12",
            "libmpifort.so",
            "libmpifort.so.0",
            "libmpichfort.so",
            "libmpichfort.so.12",
        ],
    },
    Facade {
        abi: Abi::OpenMpi,
        lib: "lib/weft/openmpi",
        include: "lib/weft/openmpi/include",
        run_path: "$ORIGIN/../..",
        soname: "libmpi.so.40",
        aliases: &["libmpi.so", "libmpi_cxx.so.40"],
        source: include_str!("../c/openmpi.c"),
        fortran: &[
            "libmpi_mpifh.so.40",
            "libmpi_mpifh.so",
            "libmpi_usempi.so.40",
            "libmpi_usempi_ignore_tkr.so.40",
            "libmpi_usempif08.so.40",
        ],
    },
];

/// Writes each ABI's headers under `prefix`, and links its facade against `libweft` with the C
/// compiler `cc`. At run time the facades expect that library at `lib/libweft.so`.
pub fn stage(libweft: &Path, prefix: &Path, cc: &str) -> io::Result<()> {
    FACADES.iter().try_for_each(|facade| facade.stage(libweft, prefix, cc))
}

impl Facade {
    fn stage(&self, libweft: &Path, prefix: &Path, cc: &str) -> io::Result<()> {
        let (lib, include) = (prefix.join(self.lib), prefix.join(self.include));
        fs::create_dir_all(&include)?;
        fs::write(include.join("mpi.h"), header(self.abi))?;
        fs::write(include.join("mpi-ext.h"), EXTENSIONS)?;
        fs::write(include.join("mpif.h"), fortran::include_file(self.abi))?;
        fs::write(include.join("mpi.f90"), fortran::modules(self.abi, Buffers::Addresses))?;
        fs::write(include.join("mpi-ts.f90"), fortran::modules(self.abi, Buffers::Descriptors))?;
        let facade = weft_facade::Facade {
            folder: &lib,
            include: &include,
            run_path: self.run_path,
            soname: self.soname,
            aliases: self.aliases,
            table: &format!("weft_mpi_{}", self.abi.name()),
            source: &self.source(),
        };
        facade.link(libweft, cc)?;
        let facade = weft_facade::Facade {
            run_path: &format!("$ORIGIN:{}", self.run_path),
            soname: self.fortran[0],
            aliases: &self.fortran[1..],
            table: &format!("weft_fortran_{}", self.abi.name()),
            source: &fortran::facade_source(self.abi),
            ..facade
        };
        facade.link_to(&[&lib.join(self.soname), libweft], cc)
    }

    fn source(&self) -> String {
        let handles = handles();
        let objects = handles.iter().filter_map(|handle| {
            Some(format!("OBJECT({}, {})\n", handle.constant.value(self.abi)?.symbol?, handle.object_size))
        });
        let values = join(&handles, "\n", |handle| match handle.constant.value(self.abi) {
            Some(value) if value.symbol.is_some() => format!("    (uintptr_t){},", handle.constant.name),
            Some(value) => format!("    {},", value.number),
            None => "    0,".to_owned(),
        });
        let functions = functions();
        let exports = functions.iter().flat_map(|function| function.exports(self.abi)).enumerate();
        TEMPLATE
            .replace("@ABI@", self.abi.name())
            .replace("@OBJECTS@", &objects.collect::<String>())
            .replace("@HANDLES@", &values)
            .replace(
                "@ENTRIES@",
                &join(exports, "\n", |(index, (name, _))| format!("ENTRY({name}, P{name}, {index})")),
            )
            + self.source
    }
}
