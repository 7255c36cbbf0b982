//! The variables whose addresses stand for `MPI_IN_PLACE` and its like, and their common blocks.

use heck::ToUpperCamelCase;

use super::section;
use crate::{Abi, join};

pub struct Sentinel {
    pub name: &'static str,
    /// `integer`, `character` or `status`.
    pub element: &'static str,
    /// Its extents, if it is an array. All are 1.
    pub shape: Option<&'static str>,
    blocks: [&'static str; 3],
    in_mpich_f08: &'static str,
}

impl Sentinel {
    fn parse(line: &'static str) -> Sentinel {
        let words: Vec<_> = line.split_whitespace().collect();
        let [name, typed, standard, mpich, open_mpi, in_mpich_f08] = words[..] else {
            panic!("expected three blocks and a variable: {line}")
        };
        let mut parts = typed.split(['(', ')']);
        let (element, shape) = (parts.next().unwrap_or(typed), parts.next());
        Sentinel { name, element, shape, blocks: [standard, mpich, open_mpi], in_mpich_f08 }
    }

    /// The symbol of a second variable with the same meaning, if the ABI has one.
    pub fn twin(&self, abi: Abi) -> Option<String> {
        let is_in_module = self.in_mpich_f08.starts_with(char::is_lowercase);
        let module = if is_in_module { "__mpi_f08_link_constants_MOD_" } else { "" };
        (abi == Abi::Mpich).then(|| format!("{module}{}", self.in_mpich_f08))
    }

    pub fn block(&self, abi: Abi) -> &'static str {
        self.blocks[abi as usize]
    }
}

pub fn sentinels() -> Vec<Sentinel> {
    section("sentinels").into_iter().map(Sentinel::parse).collect()
}

/// Rust source: an enum of them and the null procedures, in the order in which a facade gives their addresses.
pub fn rust_sentinels() -> String {
    let all: Vec<_> = sentinels().iter().map(|sentinel| sentinel.name).chain(section("nulls")).collect();
    let variants = join(&all, ", ", |name| name["MPI_".len()..].to_upper_camel_case());
    format!(
        "#[derive(Clone, Copy)]\npub enum Sentinel {{ {variants} }}\npub const SENTINELS: usize = {};\n",
        all.len()
    )
}
