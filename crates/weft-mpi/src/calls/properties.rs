//! What the standard ABI tells of Fortran's types. They are fixed, and are gfortran's defaults.

use super::prelude::*;

fn size(name: &str) -> Option<usize> {
    let named = NamedDatatype::ALL.iter().find(|known| known.1["MPI_".len()..].eq_ignore_ascii_case(name))?;
    Some(Entry::<Datatype>::find(Id::named(named.0))?.layout.size())
}

pub fn abi_get_fortran_info(out: Slot<Info>) -> Result {
    const OPTIONAL: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 \
        integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 double_complex";
    let info = Info::default();
    for name in ["logical", "integer", "real", "double_precision"] {
        info.set(format!("mpi_{name}_size"), size(name).unwrap_or(0).to_string());
    }
    for name in OPTIONAL.split_whitespace() {
        info.set(format!("mpi_{name}_supported"), size(name).is_some().to_string());
    }
    out.create(info)
}

pub fn abi_get_fortran_booleans(size: Int, yes: Address, no: Address, is_set: Out<bool>) -> Result {
    let length @ (1 | 2 | 4 | 8 | 16) = size.length()? else { return is_set.give(false) };
    yes.store(&1u128.to_le_bytes()[..length])?;
    no.store(&0u128.to_le_bytes()[..length])?;
    is_set.give(true)
}

pub fn refuse() -> Result {
    fail!(Abi, "Fortran's properties are set already")
}
