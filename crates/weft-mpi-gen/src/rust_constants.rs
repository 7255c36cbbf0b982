//! Writes the constants as Rust, for `weft-mpi` to include.

use heck::ToUpperCamelCase;

use crate::constants::{Constant, Family, Sort, families, handles};
use crate::{Abi, fortran, join};

/// Rust source: a method of `Abi` for each plain constant, the enums, and the predefined handles.
pub fn rust_constants() -> String {
    let mut text = fortran::rust_sentinels();
    let mut first_handle = 0;
    for family in families() {
        text += &match family.sort {
            Sort::Int => methods(&family, "i32"),
            Sort::Pointer { .. } => methods(&family, "isize"),
            Sort::Enum { name, prefix } => {
                let values = join(&family.members, ", ", values);
                let members = enumeration(name, prefix, &family.members, 0);
                format!("{members}enumerated!({name}, [{values}]);\n")
            }
            Sort::Handle { kind, .. } => {
                let name = format!("Named{kind}");
                let members = enumeration(&name, "", &family.members, first_handle);
                first_handle += family.members.len();
                format!("{members}named!({name}, {kind});\n")
            }
        };
    }
    let rows = join(handles(), "", |handle| {
        let integers = join(Abi::ALL, ", ", |abi| {
            format!("{:?}", handle.constant.value(abi).map(|value| value.number)).replace('"', "")
        });
        let (kind, name) = (handle.kind, handle.constant.name);
        format!("Predefined {{ kind: Kind::{kind}, name: {name:?}, integers: [{integers}] }},\n")
    });
    text + &format!("pub static PREDEFINED: [Predefined; {first_handle}] = [\n{rows}];\n")
}

/// The value in each ABI. A constant that an ABI lacks reads as -1.
fn values(constant: &Constant) -> String {
    let values =
        join(Abi::ALL, ", ", |abi| constant.value(abi).map_or("-1", |value| value.number).to_owned());
    format!("[{values}]")
}

fn stem(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, stem)| stem)
}

fn methods(family: &Family, result: &str) -> String {
    let methods = join(&family.members, "", |constant| {
        let (name, values) = (stem(constant.name).to_lowercase(), values(constant));
        format!("#[inline(always)] pub const fn {name}(self) -> {result} {{ {values}[self as usize] }}\n")
    });
    format!("#[allow(dead_code)] // Some constants are only for the header.\nimpl Abi {{\n{methods}}}\n")
}

fn enumeration(name: &str, prefix: &str, members: &[Constant], first: usize) -> String {
    let variant = |constant: &Constant| {
        let short = constant.name.strip_prefix(prefix).filter(|_| !prefix.is_empty());
        let words = short.unwrap_or(stem(constant.name));
        match words.strip_prefix('2') {
            _ if words.ends_with("_NULL") => "Null".to_owned(),
            Some(single) => format!("Two{}", single.to_upper_camel_case()),
            None => words.to_upper_camel_case(),
        }
    };
    let variants =
        join(members.iter().zip(first..), ", ", |(member, i)| format!("{} = {i}", variant(member)));
    let all = join(members, ", ", |member| format!("(Self::{}, {:?})", variant(member), member.name));
    format!(
        "#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]\npub enum {name} {{ {variants} }}\n\
         impl Listed for {name} {{ const ALL: &[(Self, &str)] = &[{all}]; }}\n"
    )
}
