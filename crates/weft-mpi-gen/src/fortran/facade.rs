//! Writes the C source of an ABI's Fortran facade: every name of every procedure, and the common blocks.

use std::collections::BTreeMap;

use super::sentinels::sentinels;
use super::{Flavour, Procedure, Role, procedures, section};
use crate::constants::{handle_kinds, handles};
use crate::{Abi, join};

const TEMPLATE: &str = include_str!("../../c/fortran.c.in");
const VENDORS: [&str; 3] =
    ["", include_str!("../../c/mpich_fortran.c"), include_str!("../../c/openmpi_fortran.c")];

pub fn source(abi: Abi) -> String {
    let procedures = procedures();
    let flavours =
        procedures.iter().flat_map(|procedure| procedure.flavours().map(move |flavour| (procedure, flavour)));
    let entries = join(flavours.enumerate(), "", |(index, (procedure, flavour))| {
        join(symbols(procedure, flavour, abi), "", |symbol| {
            let prefix = if symbol.starts_with(char::is_uppercase) { 'P' } else { 'p' };
            let mut text = format!("ENTRY({symbol}, {prefix}{symbol}, {index})\n");
            if abi == Abi::Mpich && symbol.contains("_f08") {
                text += &format!("SYNONYM(pmpir{}, p{symbol})\n", &symbol["mpi".len()..]);
            }
            text
        })
    });

    // A block's size so far is the offset of its next member.
    let (mut sizes, mut twins) = (BTreeMap::new(), String::new());
    let addresses = join(sentinels(), "\n", |sentinel| {
        let block = sentinel.block(abi);
        let size: &mut String = sizes.entry(block).or_insert("0".to_owned());
        let address = format!("{block}_ + {size}");
        let bytes = match sentinel.element {
            "character" => "1",
            "status" => "sizeof(MPI_Status)",
            _ => "sizeof(MPI_Fint)",
        };
        *size += &format!(" + {bytes}");
        twins.extend(sentinel.twin(abi).map(|twin| format!("\n_Alignas(4) char {twin}[{bytes}];")));
        format!("    {{{address}, {}}},", sentinel.twin(abi).as_ref().unwrap_or(&address))
    });
    // A program that takes a procedure's address may have its own stub for each name of it.
    let nulls = join(section("nulls"), "", |name| {
        let name = name.to_lowercase();
        format!("\n    {{{name}_, __mpi_f08_callbacks_MOD_{name}}},")
    });
    TEMPLATE
        .replace("@ABI@", abi.name())
        .replace("@ENTRIES@", &entries)
        .replace(
            "@BLOCKS@",
            &(join(sizes, "\n", |(block, size)| format!("_Alignas(64) char {block}_[{size}];")) + &twins),
        )
        .replace("@ADDRESSES@", &(addresses + &nulls))
        .replace("@HANDLES@", &join(handle_kinds(), " ", |kind| format!("each({})", kind.to_lowercase())))
        + &VENDORS[abi as usize].replace("@CONSTANTS@", &mpich_constants())
}

/// The predefined handles, which programs import from MPICH's `mpi_f08`.
fn mpich_constants() -> String {
    let handles = handles();
    let named =
        handles.iter().filter_map(|handle| Some((handle.constant.name, handle.constant.value(Abi::Mpich)?)));
    join(named, "\n", |(name, value)| format!("CONSTANT({}, {})", name.to_lowercase(), value.number))
}

fn symbols(procedure: &Procedure, flavour: Flavour, abi: Abi) -> Vec<String> {
    let (mut names, name) = (Vec::new(), &procedure.function.name);
    if flavour == Flavour::Plain && !procedure.is_large() {
        names.push(name.clone());
        names.extend(procedure.roles.contains(&Role::Allocated).then(|| format!("{name}_cptr")));
    }
    // The vendors export four spellings, but have the common blocks under only the first. Weft's own
    // library refuses the other three at link time, rather than mistake MPI_IN_PLACE for a buffer.
    let spellings = if abi == Abi::Standard { 1 } else { 4 };
    let spell = |name: String| {
        let lower = name.to_lowercase();
        [format!("{lower}_"), format!("{lower}__"), lower, name.to_uppercase()].into_iter().take(spellings)
    };
    let is_replaced = flavour == Flavour::Plain && procedure.flavours().any(|other| other == Flavour::Modern);
    let specific = (!is_replaced && !procedure.narrow)
        .then(|| procedure.specific(flavour.is_large(), flavour.buffers()).to_lowercase() + "_");
    // MPICH 4.0 names the large-count forms otherwise.
    let older = specific.as_ref().filter(|name| abi == Abi::Mpich && name.contains("_c_f08"));
    let older = older.map(|name| name.replace("_c_f08", "_f08") + "large_");
    names.into_iter().flat_map(spell).chain(specific).chain(older).collect()
}
