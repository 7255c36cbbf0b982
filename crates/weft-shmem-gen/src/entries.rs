//! The entry points of `weft-shmem`, as Rust source.

use crate::functions::{Function, entries};
use crate::join;

/// Calls that start like this seldom block, and are too short to spend anything on a frame of their own.
const UNFRAMED: &[&str] = &["call.fail", "rma::", "atomic::", "order::", "memory::"];

/// Each entry point, its twin for a job that is profiled, their names, and the exported table of their addresses.
pub fn rust_entries() -> String {
    let functions = entries();
    let bodies = join(functions.iter().enumerate(), "", |(index, function)| entry(index, function));
    let names = join(&functions, " ", |function| function.name.clone());
    let table = join(&functions, ",\n", |function| format!("Entry::new({} as *const ())", function.name));
    let diversions = join(functions.iter().enumerate(), "\n", |(index, function)| {
        format!("weft_shmem[{index}].divert(timed_{} as *const ());", function.name)
    });
    format!(
        "{bodies}const NAMES: &str = \"{names}\";\nfn divert_to_timed() {{\n{diversions}}}\n\
         #[unsafe(no_mangle)] static weft_shmem: [Entry; {}] = [\n{table}];\n",
        functions.len()
    )
}

fn entry(index: usize, function: &Function) -> String {
    let element = function.of.map_or("", |of| of.element);
    let named = function.parameters.iter().filter(|(_, name)| !name.is_empty());
    let arguments = join(named.clone(), ", ", |(_, name)| name.to_string());
    let parameters = join(named, ", ", |(kind, name)| format!("{name}: {}", rust_type(kind, element)));
    let context = if function.has_context { "ctx" } else { "Context::DEFAULT" };
    let result = if function.result == "void" { "()".into() } else { rust_type(function.result, element) };
    let (name, work) = (&function.name, function.call.replace("ELEMENT", &format!("<{element}>::ELEMENT")));
    // A report names a blocked call by its frame, which a tail call would remove.
    let is_framed = !UNFRAMED.iter().any(|module| work.starts_with(module));
    let work =
        if is_framed { format!("let result = {{ {work} }}; std::hint::black_box(()); result") } else { work };
    format!(
        "#[inline(never)] extern \"C\" fn {name}({parameters}) -> {result} {{ \
         let call = Call::new({index}, {context}); {work} }}\n\
         extern \"C\" fn timed_{name}({parameters}) -> {result} {{ \
         let began = profile::start(); let result = {name}({arguments}); LEDGER.stop({index}, began); result }}\n"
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
