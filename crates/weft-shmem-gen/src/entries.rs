//! The entry points of `weft-shmem`, as Rust source.

use crate::functions::{Function, entries};
use crate::join;

/// Each entry point, their names, and the exported table of their addresses.
pub fn rust_entries() -> String {
    let functions = entries();
    let bodies = join(functions.iter().enumerate(), "", |(index, function)| entry(index, function));
    let names = join(&functions, " ", |function| function.name.clone());
    let table = join(&functions, ",\n", |function| format!("Entry({} as *const ())", function.name));
    format!(
        "{bodies}pub const NAMES: &str = \"{names}\";\n\
         #[unsafe(no_mangle)] static weft_shmem: [Entry; {}] = [\n{table}];\n",
        functions.len()
    )
}

fn entry(index: usize, function: &Function) -> String {
    let element = function.of.map_or("", |of| of.element);
    let named = function.parameters.iter().filter(|(_, name)| !name.is_empty());
    let parameters = join(named, ", ", |(kind, name)| format!("{name}: {}", rust_type(kind, element)));
    let context = if function.has_context { "ctx" } else { "Context::DEFAULT" };
    format!(
        "extern \"C\" fn {}({parameters}) -> {} {{ let call = Call::new({index}, {context}); {} }}\n",
        function.name,
        if function.result == "void" { "()".into() } else { rust_type(function.result, element) },
        function.call.replace("ELEMENT", &format!("<{element}>::ELEMENT")),
    )
}

fn rust_type(kind: &str, element: &str) -> String {
    let kind = kind.trim_start_matches("const ").trim_start_matches("volatile ");
    if let Some(target) = kind.strip_suffix(" *") {
        return format!("Pointer<{}>", rust_type(target, element));
    }
    match kind {
        "T" => element,
        "void" | "char" => "u8",
        "int" => "i32",
        "long" => "i64",
        "uint64_t" => "u64",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "shmem_ctx_t" => "Context",
        "shmem_team_t" => "Handle",
        "shmem_team_config_t" => "Config",
        other => panic!("{other} has no Rust type"),
    }
    .into()
}
