//! Reads `table/functions.txt`, and derives the forms that it only marks.

use crate::kinds::Kind;
use crate::{Abi, sections};

pub const TABLE: &str = include_str!("../table/functions.txt");

/// How a parameter is passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Value,
    Out,
    Array { writable: bool },
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    /// The table's word for the kind.
    pub word: &'static str,
    pub shape: Shape,
    /// Whether it may be null, at least on some ranks.
    pub optional: bool,
    /// Whether it begins, and whether it ends, a run that is one argument to the implementation.
    pub opens: bool,
    pub closes: bool,
}

impl Parameter {
    fn parse(word: &'static str) -> Parameter {
        let (optional, bare) = (word.ends_with('?'), word.trim_matches(['{', '}', '?']));
        let (name, typed) = bare.split_once(':').unwrap_or((bare.trim_matches(['*', '[', ']']), bare));
        let shape = match (typed.starts_with('*'), typed.ends_with("[]")) {
            (writable, true) => Shape::Array { writable },
            (true, false) => Shape::Out,
            (false, false) => Shape::Value,
        };
        let (opens, closes, word) =
            (word.starts_with('{'), word.ends_with('}'), typed.trim_matches(['*', '[', ']']));
        Parameter { name, kind: Kind::parse(word), word, shape, optional, opens, closes }
    }

    pub fn declare(&self, large: bool) -> String {
        let name = self.name;
        match self.shape {
            Shape::Value => self.kind.declare(name, large),
            Shape::Out => self.kind.declare(&format!("*{name}"), large),
            Shape::Array { writable: true } => self.kind.declare(&format!("{name}[]"), large),
            Shape::Array { writable: false } => format!("const {}[]", self.kind.declare(name, large)),
        }
    }
}

/// The function of `weft-mpi` that does the work.
#[derive(Clone, Default)]
pub struct Target {
    pub path: String,
    pub takes_arguments: bool,
    /// For a collective, the variant of `Form` to pass, and how many parameters at the end belong to it.
    pub form: Option<(&'static str, usize)>,
}

/// A function together with its large-count twin, if it has one.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub result: Option<Kind>,
    pub target: Target,
    pub hot: bool,
    pub quiet: bool,
    pub twinned: bool,
    widened: bool,
}

impl Function {
    /// The function on `line`, followed by any other forms of it.
    fn parse(line: &'static str, module: &str) -> Vec<Function> {
        let parts: Vec<_> = line.splitn(3, ['(', ')']).collect();
        let [name, parameters, marks] = parts[..] else { panic!("expected Name(parameters): {line}") };
        let (prefix, stem) = name.split_once('_').unwrap_or_else(|| panic!("expected a prefix: {line}"));
        let mut function = Function {
            name: name.to_owned(),
            parameters: parameters.split_whitespace().map(Parameter::parse).collect(),
            result: None,
            target: Target::default(),
            hot: false,
            quiet: false,
            twinned: false,
            widened: false,
        };
        let (mut builder, mut collective) = (stem.to_lowercase(), false);
        for mark in marks.split_whitespace() {
            match mark {
                "large" => function.twinned = true,
                "widened" => function.widened = true,
                "collective" => collective = true,
                "hot" => function.hot = true,
                "quiet" => function.quiet = true,
                _ if mark.starts_with("->") => function.result = Some(Kind::parse(&mark[2..])),
                _ if mark.starts_with('=') => builder = mark[1..].to_owned(),
                _ => panic!("unknown mark {mark}: {line}"),
            }
        }
        function.target = Target {
            path: format!("calls::{module}::{}", builder.trim_end_matches("()")),
            takes_arguments: !builder.ends_with("()"),
            form: None,
        };
        if !collective {
            return vec![function];
        }
        vec![
            function.form(name.to_owned(), "Blocking", &[]),
            function.form(format!("{prefix}_I{}", stem.to_lowercase()), "Nonblocking", &["*request"]),
            function.form(format!("{name}_init"), "Persistent", &["info", "*request"]),
        ]
    }

    fn form(&self, name: String, variant: &'static str, extra: &[&'static str]) -> Function {
        let mut form = Function { name, ..self.clone() };
        form.hot &= extra.is_empty();
        form.parameters.extend(extra.iter().copied().map(Parameter::parse));
        form.target.form = Some((variant, extra.len()));
        form
    }

    /// Each C name, and whether it takes large counts.
    pub fn exports(&self, abi: Abi) -> impl Iterator<Item = (String, bool)> {
        let twin = self.twinned.then(|| (format!("{}_c", self.name), true));
        [(self.name.clone(), self.widened && abi != Abi::Standard)].into_iter().chain(twin)
    }
}

/// Every function. The facades and the library both number the exports in this order.
pub fn functions() -> Vec<Function> {
    sections(TABLE)
        .flat_map(|(heading, lines)| {
            let (module, _title) = heading[1..].split_once(']').expect("a heading is [module] Title");
            lines.into_iter().flat_map(move |line| Function::parse(line, module))
        })
        .collect()
}
