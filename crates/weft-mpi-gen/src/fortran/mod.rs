//! Fortran: its view of the tables, and the entry points, facades, `mpif.h` and modules made from it.
//!
//! All three ways of using MPI from Fortran pass arguments alike, so they share their entry points, and
//! the modules hold only declarations.

mod declarations;
mod entries;
mod facade;
mod interfaces;
mod sentinels;

pub use declarations::{include_file, modules};
pub use entries::rust_entries;
pub use facade::source as facade_source;
pub use sentinels::rust_sentinels;

use crate::functions::{Function, Parameter, Shape, functions};
use crate::kinds::Kind;
use crate::sections;

const TABLE: &str = include_str!("../../table/fortran.txt");

fn section(title: &str) -> Vec<&'static str> {
    let found = sections(TABLE).find(|(heading, _)| heading.trim_matches(['[', ']']) == title);
    found.unwrap_or_else(|| panic!("no section {title}")).1
}

/// A section of names, each of which may start or end with a star.
struct List(Vec<&'static str>);

impl List {
    fn new(title: &str) -> List {
        List(section(title).into_iter().flat_map(str::split_whitespace).collect())
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => *pattern == name,
        })
    }
}

/// What a parameter is in Fortran.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Absent,
    Integer,
    Logical,
    Handle(&'static str),
    /// A buffer of any type.
    Choice,
    /// An attribute or a callback's state: an integer as wide as an address.
    Kept,
    /// Where to put the address of new memory.
    Allocated,
    /// Where to put the address of a detached buffer, which only `mpi_f08` is given.
    Detached,
    /// A string, or an array of them of this shape.
    Characters(&'static str),
    Ranges,
    Status,
    Statuses,
    /// A status as an array of integers, or as a derived type, in either module.
    StatusArray,
    StatusType,
    Procedure(&'static str),
}

/// How `mpi_f08` passes a buffer of any type.
#[derive(Clone, Copy, PartialEq)]
pub enum Buffers {
    /// As every compiler can. It copies an array section with gaps.
    Addresses,
    /// As array descriptors, for the compilers whose layout Weft knows.
    Descriptors,
}

/// Which module an entry point serves.
#[derive(Clone, Copy, PartialEq)]
enum Flavour {
    /// `mpif.h` and `mpi`, and `mpi_f08` unless there is a `Modern` one.
    Plain,
    Modern,
    /// `mpi_f08`, with large counts.
    Large,
    /// `mpi_f08`, with descriptors.
    Described {
        large: bool,
    },
}

impl Flavour {
    fn is_large(self) -> bool {
        matches!(self, Flavour::Large | Flavour::Described { large: true })
    }

    fn buffers(self) -> Buffers {
        if let Flavour::Described { .. } = self { Buffers::Descriptors } else { Buffers::Addresses }
    }
}

/// A function as Fortran has it.
struct Procedure {
    function: Function,
    roles: Vec<Role>,
    narrow: bool,
}

impl Procedure {
    fn new(function: Function, narrow: bool) -> Procedure {
        let has_command_line = function.parameters.iter().any(|parameter| parameter.name == "argc");
        let role = |parameter: &Parameter| match (parameter.kind, parameter.word, parameter.name) {
            (_, _, "argc" | "argv") if has_command_line => Role::Absent,
            (Kind::Varargs, ..) => Role::Absent,
            (Kind::Integer { .. } | Kind::Enum(_), ..) => Role::Integer,
            (Kind::Flag, ..) => Role::Logical,
            (Kind::Handle(kind), ..) => Role::Handle(kind),
            (Kind::Callback(kind), ..) => Role::Procedure(kind),
            (_, "buf" | "cbuf", _) => Role::Choice,
            (_, "slot", "baseptr") => Role::Allocated,
            (_, "slot", "buffer_addr") => Role::Detached,
            (_, "pointer" | "slot", _) => Role::Kept,
            (_, "string" | "text", _) => Role::Characters(""),
            (_, "argv", _) => Role::Characters("(*)"),
            (_, "argvs", _) => Role::Characters("(count,*)"),
            (_, "ranges", _) => Role::Ranges,
            (_, "status", "statuses") => Role::Statuses,
            (_, "status" | "cstatus", _) => Role::Status,
            (_, "f77" | "cf77", _) => Role::StatusArray,
            (_, "f08" | "cf08", _) => Role::StatusType,
            (_, word, _) => panic!("say in Procedure::new what {word} is in Fortran: {}", function.name),
        };
        Procedure { roles: function.parameters.iter().map(role).collect(), function, narrow }
    }

    /// The parameters that Fortran passes, less `ierror`.
    fn dummies(&self) -> impl Iterator<Item = (&Parameter, Role)> {
        self.function.parameters.iter().zip(self.roles.iter().copied()).filter(|pair| pair.1 != Role::Absent)
    }

    fn has_ierror(&self) -> bool {
        let mut kinds = self.function.parameters.iter().map(|parameter| parameter.kind);
        self.function.result.is_none() && kinds.all(|kind| kind != Kind::Varargs)
    }

    /// Whether it is written out in the table as a large-count form, which only `mpi_f08` has.
    fn is_large(&self) -> bool {
        self.function.name.ends_with("_c")
    }

    /// Its entry points. The facades and the library both number them in this order.
    fn flavours(&self) -> impl Iterator<Item = Flavour> {
        let modern = self.roles.contains(&Role::Detached).then_some(Flavour::Modern);
        let twinned = self.function.twinned;
        let described =
            |large: bool| (self.has_choice() && (twinned || !large)).then_some(Flavour::Described { large });
        let all = [
            Some(Flavour::Plain),
            modern,
            twinned.then_some(Flavour::Large),
            described(false),
            described(true),
        ];
        all.into_iter().flatten()
    }

    /// Whether `mpi_f08` has it, with a buffer of any type.
    fn has_choice(&self) -> bool {
        !self.narrow && self.roles.contains(&Role::Choice)
    }

    /// The position of the request that it makes.
    fn request(&self) -> Option<usize> {
        let mut parameters = self.function.parameters.iter();
        parameters
            .position(|parameter| parameter.kind == Kind::Handle("request") && parameter.shape == Shape::Out)
    }

    /// Whether a buffer is still in use when it returns.
    fn keeps_buffers(&self) -> bool {
        let has_window = self.roles.contains(&Role::Handle("win"));
        self.request().is_some() || has_window
    }

    /// The external procedure behind `mpi_f08`'s generic name (section 19.1.5).
    fn specific(&self, large: bool, buffers: Buffers) -> String {
        let is_described = buffers == Buffers::Descriptors && self.has_choice();
        format!(
            "{}{}_f08{}",
            self.function.name,
            if large { "_c" } else { "" },
            if is_described { "ts" } else { "" }
        )
    }
}

fn is_array(parameter: &Parameter) -> bool {
    matches!(parameter.shape, Shape::Array { .. })
}

fn procedures() -> Vec<Procedure> {
    let (absent, narrow) = (List::new("absent"), List::new("narrow"));
    let present = functions().into_iter().filter(|function| !absent.has(&function.name));
    present
        .map(|function| (narrow.has(&function.name), function))
        .map(|(narrow, function)| Procedure::new(function, narrow))
        .collect()
}
