//! The headers.

use crate::functions::{Function, Operation, functions, operations};
use crate::{Type, join};

const SHMEM: &str = include_str!("../c/shmem.h.in");
const SHMEMX: &str = include_str!("../c/shmemx.h.in");
const PSHMEM: &str = include_str!("../c/pshmem.h.in");

/// Each header's name and text.
pub fn headers() -> [(&'static str, String); 6] {
    let (functions, operations) = (functions(), operations());
    let prototypes = |prefix: &str, extensions: bool| {
        let chosen = functions.iter().filter(|function| function.is_extension == extensions);
        join(chosen, "\n", |function| signature(function, &format!("{prefix}{}", function.name), None) + ";")
    };
    let generic = || operations.iter().filter_map(|operation| Some((operation, operation.generic_name()?)));
    let complex = functions.iter().filter_map(|function| complex_overload(function, &function.name));
    let shmem = SHMEM
        .replace("@PROTOTYPES@", &prototypes("", false))
        .replace("@SELECTIONS@", &join(generic(), "\n", |(operation, name)| selection(operation, &name)))
        .replace(
            "@OVERLOADS@",
            &join(generic(), "", |(operation, name)| overloads(operation, &name, &functions)),
        )
        .replace("@COMPLEX@", &complex.collect::<String>());
    let pshmem = |header: &str, extensions: bool| {
        PSHMEM.replace("@HEADER@", header).replace("@PROTOTYPES@", &prototypes("p", extensions))
    };
    [
        ("shmem.h", shmem),
        ("shmemx.h", SHMEMX.replace("@PROTOTYPES@", &prototypes("", true))),
        ("pshmem.h", pshmem("shmem.h", false)),
        ("pshmemx.h", pshmem("shmemx.h", true)),
        ("mpp/shmem.h", "#include \"../shmem.h\"\n".into()),
        ("mpp/shmemx.h", "#include \"../shmemx.h\"\n".into()),
    ]
}

/// A function's signature under `name`, with `T` spelled as its type is, or else as given.
fn signature(function: &Function, name: &str, spelling: Option<&str>) -> String {
    let spelling = spelling.or(function.of.map(|of| of.c)).unwrap_or("");
    let declare = |kind: &str, name: &str| {
        let space = if kind.ends_with('*') || name.is_empty() { "" } else { " " };
        format!("{}{space}{name}", kind.replace('T', spelling))
    };
    let parameters = join(&function.parameters, ", ", |&(kind, name)| declare(kind, name));
    format!(
        "{}({})",
        declare(function.result, name),
        if parameters.is_empty() { "void" } else { &parameters }
    )
}

/// The types that a compiler tells apart. A `typedef` is the first built-in type of its element, so
/// `int64_t` is `long`.
fn distinct(types: &[Type]) -> Vec<Type> {
    let is_built_in = |of: &Type| of.c != "void" && !of.c.ends_with("_t");
    let mut kept: Vec<Type> = types.iter().copied().filter(is_built_in).collect();
    for of in types.iter().filter(|of| of.c.ends_with("_t")) {
        if kept.iter().all(|other| other.element != of.element) {
            kept.push(*of);
        }
    }
    kept
}

/// The C11 macro. It selects by the first pointer, which comes after any context or team.
fn selection(operation: &Operation, name: &str) -> String {
    let choices = |has_context: bool| {
        join(distinct(&operation.types), ", \\\n", |of| {
            let function = operation.function(Some(of), has_context);
            let (pointer, _) =
                function.parameters.iter().find(|(kind, _)| kind.ends_with("T *")).expect(name);
            let kinds = ["T *"].into_iter().chain(Some(*pointer).filter(|&pointer| pointer != "T *"));
            format!(
                "    {}",
                join(kinds, ", ", |kind| format!("{}: {}", kind.replace('T', of.c), function.name))
            )
        })
    };
    let (first, second) = ("WEFT_SHMEM_FIRST(__VA_ARGS__, 0)", "WEFT_SHMEM_SECOND(__VA_ARGS__, 0)");
    let by = if operation.function(None, false).parameters[0].0 == "shmem_team_t" { second } else { first };
    let with_context = operation.contexts().filter(|&has_context| has_context).map(|_| {
        let choices = choices(true);
        format!(
            "  shmem_ctx_t: _Generic({second}, \\\n{choices}, \\\n    default: weft_shmem_no_such_type), \\\n"
        )
    });
    let (with_context, without) = (with_context.collect::<String>(), choices(false));
    format!("#define {name}(...) _Generic({by}, \\\n{with_context}{without})(__VA_ARGS__)")
}

/// The same for C++. Where a C function already has the name, it serves for `long`.
fn overloads(operation: &Operation, name: &str, all: &[Function]) -> String {
    let is_taken = all.iter().any(|function| function.name == name);
    let types = distinct(&operation.types).into_iter().filter(|of| !(is_taken && of.c == "long"));
    let functions =
        types.flat_map(|of| operation.contexts().map(move |context| operation.function(Some(of), context)));
    join(functions, "", |function| {
        overload(&function, name, None) + &complex_overload(&function, name).unwrap_or_default()
    })
}

/// A form of a function on complex numbers that takes `std::complex`, which is laid out alike.
fn complex_overload(function: &Function, name: &str) -> Option<String> {
    let real = function.of?.c.strip_suffix(" _Complex")?;
    Some(overload(function, name, Some(&format!("std::complex<{real}>"))))
}

fn overload(function: &Function, name: &str, spelling: Option<&str>) -> String {
    let arguments = join(&function.parameters, ", ", |&(kind, name)| match spelling.and(function.of) {
        Some(of) if kind.contains('T') => format!("reinterpret_cast<{}>({name})", kind.replace('T', of.c)),
        _ => name.into(),
    });
    format!("inline {} {{ return {}({arguments}); }}\n", signature(function, name, spelling), function.name)
}
