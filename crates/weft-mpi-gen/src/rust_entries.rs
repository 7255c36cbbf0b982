//! Writes the entry points as Rust, for `weft-mpi` to include.
//!
//! Each function gets one body, which turns machine words into typed arguments and calls the
//! implementation. Each ABI and twin gets an `extern "C"` function that widens its arguments to words
//! and calls that body. A hot one holds a copy of the body instead, in which the ABI is a constant.
//!
//! The shared body times itself in a job that is profiled. The table then leads to it for hot functions too.

use std::collections::BTreeSet;

use crate::functions::{Function, Parameter, Shape, Target, functions};
use crate::kinds::Kind;
use crate::{Abi, fortran, join};

/// The errors of these go to the handler of `MPI_FILE_NULL`, unless they name a file themselves.
const FILELESS: [&str; 4] = ["MPI_File_open", "MPI_File_close", "MPI_File_delete", "MPI_Register_datarep"];

/// Rust source: the bodies, and for each ABI the entry points and the exported table of them.
pub fn rust_entries() -> String {
    let functions = functions();
    let names = names();
    let mut text: String = functions.iter().map(|function| shared(function, &names)).collect();
    let frame =
        |path: &str, name: &str| format!("(Entry::new({path} as *const ()), {}),\n", number(&names, name));
    let mut frames = join(&functions, "", |function| frame(&function.name, &function.name));
    text += &fortran::rust_entries(&names, |path, name| frames += &frame(path, name));
    for abi in Abi::ALL {
        let (mut entries, mut table, mut diversions) = (String::new(), Vec::new(), String::new());
        let module = abi.name();
        for function in &functions {
            for (name, large) in function.exports(abi) {
                entries += &entry(function, [&name, &name], &names, abi, large);
                if function.hot && !large {
                    let timed = format!("timed_{name}");
                    entries += &entry(function, [&timed, &name], &names, abi, large);
                    diversions +=
                        &format!("weft_mpi_{module}[{}].divert({timed} as *const ());\n", table.len());
                    frames += &frame(&format!("{module}::{name}"), &name);
                }
                table.push(format!("Entry::new({name} as *const ())"));
            }
        }
        let (length, table) = (table.len(), table.join(",\n"));
        text += &format!(
            "mod {module} {{\nuse super::*;\n{entries}\
             #[unsafe(no_mangle)] static weft_mpi_{module}: [Entry; {length}] = [\n{table}];\n\
             #[unsafe(no_mangle)] unsafe extern \"C\" fn weft_mpi_{module}_bind(handles: *const usize) \
             {{ if profile::is_wanted() {{ {diversions} }} unsafe {{ bind(Abi::{abi:?}, handles) }} }}\n}}\n"
        );
    }
    text += &format!("const NAME_COUNT: usize = {};\n", names.len());
    text + &format!("static FRAMES: [(Entry, u16); {}] = [\n{frames}];\n", frames.lines().count())
}

/// The names of functions and parameters, sorted. Calls and arguments carry a position in this list,
/// which only an error looks up.
pub fn names() -> Vec<String> {
    let mut names = BTreeSet::new();
    for function in functions() {
        names.extend(function.exports(Abi::Standard).map(|(name, _)| name));
        names.extend(function.parameters.iter().map(|parameter| parameter.name.to_owned()));
    }
    names.into_iter().collect()
}

pub fn number(names: &[String], name: &str) -> usize {
    names.partition_point(|known| known.as_str() < name)
}

/// The parameters that arrive in registers or on the stack, numbered.
fn words(function: &Function) -> impl Iterator<Item = (usize, &Parameter)> {
    function.parameters.iter().filter(|parameter| parameter.kind != Kind::Varargs).enumerate()
}

/// An expression over a constant or variable `call` and the words `a0`, `a1` and so on. Each use needs its own
/// copy of the text: the compiler does not inline what catches the panics of a closure that has several callers.
pub fn body(function: &Function, names: &[String]) -> String {
    let work = invocation(function, &function.target, names);
    let owner = words(function).find_map(|(i, parameter)| match (parameter.kind, parameter.shape) {
        (Kind::Handle("comm"), Shape::Value) => Some(format!("Owner::Comm(a{i})")),
        (Kind::Handle("session"), Shape::Value) => Some(format!("Owner::Session(a{i})")),
        (Kind::Handle("win"), Shape::Value) => Some(format!("Owner::Win(a{i})")),
        (Kind::Handle("file"), Shape::Value) => Some(format!("Owner::File(a{i})")),
        _ => None,
    });
    let owner =
        if FILELESS.contains(&&function.name[..]) { Some("Owner::File(0)".to_owned()) } else { owner };
    let owner = if function.quiet { "Owner::Caller" } else { owner.as_deref().unwrap_or("Owner::Process") };
    match function.result {
        None => format!("boundary(call, {owner}, #[inline(always)] move || {work})"),
        Some(Kind::Double) => work,
        Some(kind) => format!("answer::<{}, _>(call, move || Ok({work}))", kind.rust_type()),
    }
}

/// The function that the entry points call, unless they are hot.
fn shared(function: &Function, names: &[String]) -> String {
    let parameters = join(words(function), "", |(i, _)| format!(", a{i}: usize"));
    let (name, body) = (&function.name, body(function, names));
    let result = function.result.map_or("i32", |kind| if kind == Kind::Double { "f64" } else { "usize" });
    format!(
        "#[inline(never)] unsafe fn {name}(call: Call{parameters}) -> {result} {{ let start = profile::start(); \
         let result = unsafe {{ {body} }}; LEDGER.stop(call.name, start); result }}\n"
    )
}

fn invocation(function: &Function, target: &Target, names: &[String]) -> String {
    let mut arguments: Vec<_> = words(function)
        .filter(|_| target.takes_arguments)
        .map(|(i, parameter)| {
            let (element, name) = (parameter.kind.rust_type(), number(names, parameter.name));
            let native = match parameter.shape {
                Shape::Value => element,
                Shape::Out => format!("Out<{element}>"),
                Shape::Array { .. } => format!("Array<{element}>"),
            };
            let native = if parameter.optional { format!("Optional<{native}>") } else { native };
            let wide = [false, true].map(|large| parameter.kind.is_wide(large));
            let open = if parameter.opens { "Together::together((" } else { "" };
            let close = if parameter.closes { "))" } else { "" };
            format!("{open}<{native}>::decode(call.parameter({name}, {wide:?}), a{i})?{close}")
        })
        .collect();
    if let Some((variant, length)) = target.form {
        let fields = arguments.split_off(arguments.len() - length).join(", ");
        arguments.push(if length == 0 {
            format!("Form::{variant}")
        } else {
            format!("Form::{variant}({fields})")
        });
    }
    format!("{}({})", target.path, arguments.join(", "))
}

/// `symbol` is the Rust function's name, and `name` the one that users know. They differ for a timed twin.
fn entry(function: &Function, [symbol, name]: [&str; 2], names: &[String], abi: Abi, large: bool) -> String {
    let parameters = join(words(function), ", ", |(i, parameter)| match parameter.shape {
        Shape::Value => format!("a{i}: {}", parameter.kind.machine_type(abi, large)),
        _ => format!("a{i}: usize"),
    });
    let call = format!(
        "Call {{ abi: Abi::{abi:?}, name: {}, large: {large}, language: Language::C }}",
        number(names, name)
    );
    let widened = join(words(function), "", |(i, _)| format!("let a{i} = a{i} as usize; "));
    let work = if function.hot && !large && symbol == name {
        body(function, names)
    } else {
        format!("super::{}(call{})", function.name, join(words(function), "", |(i, _)| format!(", a{i}")))
    };
    let result = function.result.map_or("i32", |kind| kind.machine_type(abi, large));
    format!(
        "pub unsafe extern \"C\" fn {symbol}({parameters}) -> {result} {{ \
         const call: Call = {call}; {widened}unsafe {{ {work} as {result} }} }}\n"
    )
}
