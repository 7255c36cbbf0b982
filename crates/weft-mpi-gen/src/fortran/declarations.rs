//! Writes `mpif.h` and the source of the modules.

use super::sentinels::sentinels;
use super::{Buffers, List, interfaces};
use crate::constants::{Sort, families, handle_kinds};
use crate::{Abi, join};

const INCLUDE_FILE: &str = include_str!("../../fortran/mpif.h.in");
const MODULES: &str = include_str!("../../fortran/mpi.f90.in");
const HANDLE: &str = include_str!("../../fortran/handle.f90.in");
const ERRHANDLER: &str = include_str!("../../fortran/errhandler.f90.in");
const ATTRIBUTE: &str = include_str!("../../fortran/attribute.f90.in");
const SIZEOF: &str = include_str!("../../fortran/sizeof.f90.in");
const SIZEOF_ANY: &str = include_str!("../../fortran/sizeof_any.f90.in");

/// The types that `MPI_Sizeof` takes without descriptors, by their names in the facade. Not every compiler has wider ones.
const NUMBERS: [(&str, &str); 10] = [
    ("character", "character"),
    ("logical", "logical"),
    ("int8", "integer(1)"),
    ("int16", "integer(2)"),
    ("int32", "integer(4)"),
    ("int64", "integer(8)"),
    ("real32", "real(4)"),
    ("real64", "real(8)"),
    ("complex32", "complex(4)"),
    ("complex64", "complex(8)"),
];

/// The text of `mpif.h`, which is valid in both source forms.
pub fn include_file(abi: Abi) -> String {
    let declarations = constants(abi, false, false) + &constants(abi, true, false) + &variables(abi, false);
    let declarations = declarations + &subarrays(false);
    INCLUDE_FILE.replace("@DECLARATIONS@", &join(declarations.lines(), "\n", |line| format!("    {line}")))
}

/// The source of the modules `mpi` and `mpi_f08`.
pub fn modules(abi: Abi, buffers: Buffers) -> String {
    let fields = ["MPI_F_SOURCE", "MPI_F_TAG", "MPI_F_ERROR"].map(|name| (value(name, abi), name));
    let status = join(0..value("MPI_F_STATUS_SIZE", abi), "\n", |index| {
        match fields.iter().find(|field| field.0 == index) {
            Some((_, name)) => format!("    integer(c_int) :: {}", name.replace("_F_", "_")),
            None => format!("    integer(c_int) :: internal{index}"),
        }
    });
    let handlers = join(["Comm", "File", "Session", "Win"], "", |kind| ERRHANDLER.replace("@KIND@", kind));
    let attributes = join([("Comm", "Comm"), ("Type", "Datatype"), ("Win", "Win")], "", |(stem, kind)| {
        ATTRIBUTE.replace("@STEM@", stem).replace("@KIND@", kind)
    });
    let is_described = buffers == Buffers::Descriptors;
    let each_size =
        || join(NUMBERS, "", |(name, kind)| SIZEOF.replace("@NAME@", name).replace("@TYPE@", kind));
    let shared =
        |modern| constants(abi, true, modern) + &variables(abi, modern) + &subarrays(modern && is_described);
    MODULES
        .replace("@CALLBACKS@", &(handlers + &attributes))
        .replace("@SIZEOF@", &if is_described { SIZEOF_ANY.to_owned() } else { each_size() })
        .replace("@CONSTANTS@", &constants(abi, false, false))
        .replace("@STATUS@", &status)
        .replace("@HANDLE_TYPES@", &join(handle_kinds(), "\n", |kind| HANDLE.replace("@KIND@", kind)))
        .replace("@PLAIN@", &(shared(false) + &interfaces::plain()))
        .replace("@MODERN@", &(shared(true) + &interfaces::modern(buffers)))
}

/// A number from the table of constants, as a default `INTEGER` holds it.
fn integer(number: &str) -> i32 {
    let parsed = number.strip_prefix("0x").map_or(number.parse(), |digits| i64::from_str_radix(digits, 16));
    parsed.unwrap_or_else(|_| panic!("not a number: {number}")) as i32
}

fn value(name: &str, abi: Abi) -> i32 {
    let constant =
        families().into_iter().flat_map(|family| family.members).find(|member| member.name == name);
    integer(constant.and_then(|constant| constant.value(abi)).expect("every ABI has it").number)
}

/// Declares either the predefined handles or the other constants. No line is over 68 columns.
fn constants(abi: Abi, handles: bool, modern: bool) -> String {
    let (absent, shorter, offsets) = (List::new("absent"), List::new("shorter"), List::new("offsets"));
    let mut text = String::new();
    for family in families() {
        for constant in family.members.iter().filter(|constant| !absent.has(constant.name)) {
            let (name, Some(value)) = (constant.name, constant.value(abi)) else { continue };
            let number = (integer(value.number) - i32::from(shorter.has(name))).to_string();
            text += &match family.sort {
                Sort::Pointer { .. } => continue,
                sort if handles != matches!(sort, Sort::Handle { .. }) => continue,
                Sort::Handle { kind, .. } if modern => {
                    declare(&format!("type(MPI_{kind})"), name, &format!("MPI_{kind}({number})"))
                }
                _ => declare(if offsets.has(name) { "integer(8)" } else { "integer" }, name, &number),
            };
        }
    }
    if handles {
        let kind = if modern { "type(MPI_Datatype)" } else { "integer" };
        return text
            + &declare(kind, "MPI_LONG_LONG", "MPI_LONG_LONG_INT")
            + &declare(kind, "MPI_C_FLOAT_COMPLEX", "MPI_C_COMPLEX");
    }
    for (name, offset) in [("STATUS_SIZE", 0), ("SOURCE", 1), ("TAG", 1), ("ERROR", 1)] {
        let number = value(&format!("MPI_F_{name}"), abi) + offset;
        text += &declare("integer", &format!("MPI_{name}"), &number.to_string());
    }
    for (name, bytes) in [("INTEGER", "4"), ("ADDRESS", "8"), ("OFFSET", "8"), ("COUNT", "8")] {
        text += &declare("integer", &format!("MPI_{name}_KIND"), bytes);
    }
    text + &declare("logical", "MPI_ASYNC_PROTECTS_NONBLOCKING", ".false.")
}

fn declare(kind: &str, name: &str, value: &str) -> String {
    format!("  {kind} {name}\n  parameter ({name}={value})\n")
}

fn subarrays(are_supported: bool) -> String {
    declare("logical", "MPI_SUBARRAYS_SUPPORTED", &format!(".{are_supported}."))
}

/// Declares the sentinels.
fn variables(abi: Abi, modern: bool) -> String {
    join(sentinels(), "", |sentinel| {
        let (element, first) = match sentinel.element {
            "status" if modern => ("type(MPI_Status)", None),
            "status" => ("integer", Some("MPI_STATUS_SIZE")),
            other => (other, None),
        };
        let extents: Vec<_> = first.into_iter().chain(sentinel.shape).collect();
        let shape = if extents.is_empty() { String::new() } else { format!("({})", extents.join(",")) };
        let (name, block) = (sentinel.name, sentinel.block(abi));
        format!("  {element} {name}{shape}\n  common /{block}/ {name}\n")
    })
}
