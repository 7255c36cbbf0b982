//! Writes Fortran's entry points as Rust, for `weft-mpi` to include.
//!
//! Each function gets one adapter, which turns Fortran's arguments into C's words and calls the body
//! that C's entry points call. Each ABI and flavour gets an `extern "C"` function that jumps to it.
//! As in C, a hot one holds a copy instead, unless the job is profiled.

use heck::ToUpperCamelCase;

use super::{Buffers, Flavour, List, Procedure, Role, is_array, procedures};
use crate::functions::Shape;
use crate::kinds::Kind;
use crate::rust_entries::{body, number};
use crate::{Abi, join};

/// Rust source: the adapters, and for each ABI the entry points and the exported table of them.
/// `frame` is told the path and the name of each function that a blocked thread may have on its stack.
pub fn rust_entries(names: &[String], mut frame: impl FnMut(&str, &str)) -> String {
    let procedures = procedures();
    let mut text = join(&procedures, "", adapter);
    let (staged, with_buffers) = (List::new("staged"), procedures.iter().filter(|it| it.has_choice()));
    text += &join(with_buffers, "", |procedure| described(procedure, &staged, names));
    for abi in Abi::ALL {
        let (mut entries, mut table, mut diversions) = (String::new(), Vec::new(), String::new());
        let module = abi.name();
        for procedure in &procedures {
            for flavour in procedure.flavours() {
                let (index, is_hot) = (table.len(), procedure.function.hot && flavour == Flavour::Plain);
                let symbol = format!("entry{index}");
                entries += &entry(procedure, flavour, abi, (&symbol, is_hot), names);
                if is_hot {
                    entries += &entry(procedure, flavour, abi, (&format!("timed{index}"), false), names);
                    diversions +=
                        &format!("weft_fortran_{module}[{index}].divert(timed{index} as *const ());\n");
                    frame(&format!("from_fortran::{module}::{symbol}"), &procedure.function.name);
                }
                table.push(format!("Entry::new({symbol} as *const ())"));
            }
        }
        let (length, table) = (table.len(), table.join(",\n"));
        text += &format!(
            "pub mod {module} {{\nuse super::*;\n{entries}\
             #[unsafe(no_mangle)] static weft_fortran_{module}: [Entry; {length}] = [\n{table}];\n\
             #[unsafe(no_mangle)] extern \"C\" fn weft_fortran_{module}_bind(addresses: &[[usize; 2]; SENTINELS]) \
             {{ if profile::is_wanted() {{ {diversions} }} fortran::bind(Abi::{abi:?}, addresses) }}\n}}\n"
        );
    }
    format!("mod from_fortran {{\nuse super::*;\n{text}}}\n")
}

/// The words that Fortran passes: the addresses, then the length of each string.
fn words(procedure: &Procedure) -> Vec<String> {
    let having = |prefix: &'static str, wanted: fn(Role) -> bool| {
        let roles = procedure.roles.iter().enumerate();
        roles.filter(move |(_, role)| wanted(**role)).map(move |(i, _)| format!("{prefix}{i}"))
    };
    having("a", |role| role != Role::Absent)
        .chain(procedure.has_ierror().then(|| "ierror".to_owned()))
        .chain(having("length", |role| matches!(role, Role::Characters(_))))
        .collect()
}

fn result(procedure: &Procedure) -> &'static str {
    procedure.function.result.map_or("()", |kind| if kind == Kind::Double { "f64" } else { "usize" })
}

/// C's words for the arguments, as expressions.
fn arguments(procedure: &Procedure) -> Vec<String> {
    let function = &procedure.function;
    let passed = function.parameters.iter().zip(&procedure.roles).enumerate();
    let passed = passed.filter(|(_, (parameter, _))| parameter.kind != Kind::Varargs);
    passed
        .map(|(i, (parameter, role))| match (role, parameter.shape) {
            (Role::Absent, _) => "0".to_owned(),
            (Role::Integer | Role::Logical, Shape::Value) => {
                format!(
                    "fortran::integer(call, {:?}, a{i})",
                    [false, true].map(|large| parameter.kind.is_wide(large))
                )
            }
            (Role::Handle(kind), Shape::Value) => {
                format!("fortran::handle(call, Kind::{}, a{i})", kind.to_upper_camel_case())
            }
            (Role::Integer, _) if is_array(parameter) => format!("fortran::integers(call, a{i})"),
            (Role::Procedure(_), _) => format!("fortran::procedure(call, a{i})"),
            (Role::Choice, _) => format!("fortran::buffer(call, a{i})"),
            (Role::Status | Role::Statuses | Role::StatusArray | Role::StatusType, _) => {
                format!("fortran::status(call, a{i})")
            }
            (Role::Characters(_), _) => {
                format!("fortran::characters(call, a{i}, length{i}).as_ptr().expose_provenance()")
            }
            _ => format!("a{i}"),
        })
        .collect()
}

/// Passes on the result of `work` as Fortran wants it.
fn reported(procedure: &Procedure, work: String) -> String {
    match procedure.function.result {
        Some(_) => work,
        None => format!("fortran::report({work}, {})", if procedure.has_ierror() { "ierror" } else { "0" }),
    }
}

fn adapter(procedure: &Procedure) -> String {
    let (name, parameters) =
        (&procedure.function.name, join(words(procedure), "", |word| format!("{word}: usize, ")));
    let work = reported(procedure, format!("super::{name}(call, {})", arguments(procedure).join(", ")));
    // The call comes last, so that an entry point leaves the other arguments where they are.
    let result = result(procedure);
    format!(
        "#[inline(never)] unsafe fn {name}({parameters}call: Call) -> {result} {{ unsafe {{ {work} }} }}\n"
    )
}

/// The adapter for descriptors, which hands addresses to the other one.
fn described(procedure: &Procedure, staged: &List, names: &[String]) -> String {
    let (function, name) = (&procedure.function, &procedure.function.name);
    let choices: Vec<_> =
        (0..procedure.roles.len()).filter(|&i| procedure.roles[i] == Role::Choice).collect();
    let buffers = join(&choices, ", ", |&i| {
        let parameter = &function.parameters[i];
        let (name, is_writable) = (number(names, parameter.name), parameter.word == "buf");
        format!("fortran::Choice {{ name: {name}, is_writable: {is_writable}, descriptor: a{i} }}")
    });
    let usage = format!(
        "fortran::Usage {{ keeps: {}, stages: {}, request: {} }}",
        procedure.keeps_buffers(),
        function.target.form.is_some() || staged.has(name),
        procedure.request().map_or("0".to_owned(), |i| format!("a{i}"))
    );
    let (words, addresses) = (words(procedure), join(&choices, ", ", |i| format!("a{i}")));
    let (parameters, work) =
        (join(&words, "", |word| format!("{word}: usize, ")), format!("{name}({}, call)", words.join(", ")));
    format!(
        "#[inline(never)] unsafe fn {name}_described({parameters}call: Call) {{ unsafe {{ \
         if let Some([{addresses}]) = fortran::contiguous(call, {usage}, &[{buffers}]) {{ return {work}; }} \
         let work = move |call, addresses: &[usize], ierror| if let &[{addresses}] = addresses {{ {work} }}; \
         fortran::report(fortran::scattered(call, {usage}, &[{buffers}], &work), ierror) }} }}\n"
    )
}

fn entry(
    procedure: &Procedure,
    flavour: Flavour,
    abi: Abi,
    (symbol, is_hot): (&str, bool),
    names: &[String],
) -> String {
    let (name, large) = (&procedure.function.name, flavour.is_large());
    let language = if procedure.narrow { "NarrowFortran" } else { "Fortran" };
    let call = format!(
        "Call {{ abi: Abi::{abi:?}, name: {}, large: {large}, language: Language::{language} }}",
        number(names, name)
    );
    let detached = procedure.roles.iter().position(|role| *role == Role::Detached);
    let discard = detached.filter(|_| flavour == Flavour::Plain).map_or(String::new(), |i| {
        format!("let mut unused = 0usize; let a{i} = (&raw mut unused).expose_provenance(); ")
    });
    let (words, suffix) =
        (words(procedure), if flavour.buffers() == Buffers::Descriptors { "_described" } else { "" });
    let work = if is_hot {
        let converted = join(arguments(procedure).iter().enumerate(), "", |(i, word)| {
            format!("let a{i}: usize = {word}; ")
        });
        converted + &reported(procedure, body(&procedure.function, names))
    } else {
        format!("super::{name}{suffix}({}call)", join(&words, "", |word| format!("{word}, ")))
    };
    format!(
        "pub unsafe extern \"C\" fn {symbol}({}) -> {} {{ const call: Call = {call}; {discard}unsafe {{ {work} }} }}\n",
        join(&words, ", ", |word| format!("{word}: usize")),
        result(procedure),
    )
}
