//! OpenSHMEM's types and operations as tables, and everything that is made from them.
//!
//! The tables are compiled in, so a malformed line is a bug in this crate, and panics.

mod entries;
mod facade;
mod functions;
mod header;
mod types;

pub use entries::rust_entries;
pub use facade::stage;
pub use types::{Type, family};

/// A table's lines, less comments and blank lines.
fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn columns<const N: usize>(row: &'static str) -> [&'static str; N] {
    let columns: Vec<_> = row.split('|').map(str::trim).collect();
    columns.try_into().unwrap_or_else(|_| panic!("{row:?} does not have {N} columns"))
}

/// Maps each item to text and joins the pieces.
fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(separator)
}
