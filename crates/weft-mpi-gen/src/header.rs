//! Writes `mpi.h`.

use crate::constants::{Constant, Sort, families};
use crate::functions::functions;
use crate::kinds::Kind;
use crate::{Abi, join};

const TEMPLATE: &str = include_str!("../c/mpi.h.in");
const TYPES: [&str; 3] =
    [include_str!("../c/standard.h"), include_str!("../c/mpich.h"), include_str!("../c/openmpi.h")];

/// The text of `mpi.h` for one ABI.
pub fn header(abi: Abi) -> String {
    let constants = join(families(), "\n", |family| {
        family.members.iter().filter_map(|constant| define(constant, family.sort, abi)).collect()
    });
    TEMPLATE
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@TYPES@", TYPES[abi as usize])
        .replace("@CONSTANTS@", &constants)
        .replace("@FUNCTIONS@", &(prototypes("", abi) + "\n" + &prototypes("P", abi)))
}

fn define(constant: &Constant, sort: Sort, abi: Abi) -> Option<String> {
    let (name, value) = (constant.name, constant.value(abi)?);
    let number = value.number;
    Some(match (sort, value.symbol) {
        (Sort::Handle { kind, .. }, Some(symbol)) => format!(
            "extern struct ompi_predefined_t {symbol};\n#define {name} ((MPI_{kind})(void *)&{symbol})\n"
        ),
        (Sort::Handle { kind, .. }, None) => format!("#define {name} ((MPI_{kind}){number})\n"),
        (Sort::Pointer { target }, _) => format!("#define {name} (({target} *){number})\n"),
        _ if number.starts_with('-') => format!("#define {name} ({number})\n"),
        _ => format!("#define {name} {number}\n"),
    })
}

fn prototypes(prefix: &str, abi: Abi) -> String {
    let mut text = String::new();
    for function in functions() {
        for (name, large) in function.exports(abi) {
            let parameters = join(&function.parameters, ", ", |parameter| parameter.declare(large));
            let call =
                format!("{prefix}{name}({})", if parameters.is_empty() { "void" } else { &parameters });
            text += &function.result.unwrap_or(Kind::parse("int")).declare(&call, large);
            text += ";\n";
        }
    }
    text
}
