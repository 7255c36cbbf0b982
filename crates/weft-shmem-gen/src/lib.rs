//! OpenSHMEM's types and operations as tables, and everything that is made from them.
//!
//! The tables are compiled in, so a malformed line is a bug in this crate, and panics.

mod types;

pub use types::{Type, family};

/// A table's lines, less comments and blank lines.
fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn columns<const N: usize>(row: &'static str) -> [&'static str; N] {
    let columns: Vec<_> = row.split('|').map(str::trim).collect();
    columns.try_into().unwrap_or_else(|_| panic!("{row:?} does not have {N} columns"))
}
