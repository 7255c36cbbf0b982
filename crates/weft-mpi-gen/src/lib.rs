//! MPI's functions and constants as tables, and everything that is made from them: the entry points
//! of `weft-mpi`, headers and modules for each binary interface, and the facades that programs link against.
//!
//! The tables are compiled in, so a malformed line is a bug in this crate, and panics.

mod constants;
mod facade;
mod fortran;
mod functions;
mod header;
mod kinds;
mod rust_constants;
mod rust_entries;

pub use facade::stage;
pub use header::header;
pub use rust_constants::rust_constants;
pub use rust_entries::{names, rust_entries};

/// A binary interface to MPI. The order is that of the columns in the table of constants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    /// The one that MPI 5.0 specifies.
    Standard,
    /// MPICH's, which Intel MPI and MVAPICH share.
    Mpich,
    /// Open MPI's, versions 4 and 5.
    OpenMpi,
}

impl Abi {
    /// Every interface.
    pub const ALL: [Abi; 3] = [Abi::Standard, Abi::Mpich, Abi::OpenMpi];

    /// The name used in symbols and folders.
    pub fn name(self) -> &'static str {
        ["standard", "mpich", "openmpi"][self as usize]
    }
}

/// Cuts a table into its `[headings]` and the lines below each, less comments and blank lines.
fn sections(table: &'static str) -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let mut lines =
        table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    std::iter::from_fn(move || {
        let heading = lines.next()?;
        Some((heading, std::iter::from_fn(|| lines.next_if(|line| !line.starts_with('['))).collect()))
    })
}

/// Maps each item to text and joins the pieces.
fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(separator)
}
