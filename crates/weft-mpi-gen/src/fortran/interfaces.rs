//! Writes the interface blocks of the modules `mpi` and `mpi_f08`.

use heck::ToUpperCamelCase;

use super::{Buffers, List, Procedure, Role, is_array, procedures};
use crate::functions::{Parameter, Shape};
use crate::join;
use crate::kinds::Kind;

/// Each compiler's way to let a dummy argument take any type and rank. To the others it is a comment.
const ANY_TYPE: [&str; 3] =
    ["!GCC$ ATTRIBUTES NO_ARG_CHECK ::", "!DEC$ ATTRIBUTES NO_ARG_CHECK ::", "!DIR$ IGNORE_TKR"];

/// One interface body.
struct Body<'a> {
    procedure: &'a Procedure,
    /// Whether it is for `mpi_f08`.
    modern: bool,
    large: bool,
    buffers: Buffers,
    arrays: &'a List,
}

/// The interfaces of `mpi`. None is generic, so an array's element can stand for the rest of it.
pub fn plain() -> String {
    let (procedures, arrays) = (procedures(), &List::new("arrays"));
    let bodies = join(procedures.iter().filter(|procedure| !procedure.is_large()), "", |procedure| {
        let body = Body { procedure, modern: false, large: false, buffers: Buffers::Addresses, arrays };
        join(["", "P"], "", |prefix| body.write(&format!("{prefix}{}", procedure.function.name)))
    });
    format!("  interface\n{bodies}  end interface\n")
}

/// The interfaces of `mpi_f08`.
pub fn modern(buffers: Buffers) -> String {
    let (procedures, arrays) = (procedures(), &List::new("arrays"));
    let mut text = String::new();
    for procedure in procedures.iter().filter(|procedure| !procedure.narrow) {
        let name = &procedure.function.name;
        // The compiler tells a twin from its original by an integer's kind. It cannot do so by a
        // callback's, and if nothing differs then one serves for both.
        let differing =
            procedure.dummies().filter(|(dummy, _)| dummy.kind.is_wide(true) != dummy.kind.is_wide(false));
        let twin = differing
            .map(|(_, role)| if role == Role::Integer { name.clone() } else { format!("{name}_c") })
            .min();
        let generic = name.strip_suffix("_c").unwrap_or(name).to_owned();
        let forms = [(generic, false)]
            .into_iter()
            .chain(twin.filter(|_| procedure.function.twinned).map(|twin| (twin, true)));
        for (generic, large) in forms {
            for prefix in ["", "P"] {
                let body = Body { procedure, modern: true, large, buffers, arrays };
                let body = body.write(&format!("{prefix}{}", procedure.specific(large, buffers)));
                text += &format!("  interface {prefix}{generic}\n{body}  end interface\n");
            }
        }
    }
    text
}

impl Body<'_> {
    fn write(&self, name: &str) -> String {
        let procedure = self.procedure;
        let dummies = procedure.dummies().map(|(parameter, role)| self.keyword(parameter, role));
        let dummies: Vec<_> = dummies.chain(procedure.has_ierror().then(|| "ierror".to_owned())).collect();
        let dummies = join(dummies.chunks(4), ", &\n        ", |line| line.join(", "));
        let mut lines = join(procedure.dummies(), "", |(parameter, role)| self.declare(parameter, role));
        if procedure.has_ierror() {
            lines +=
                if self.modern { "      integer, optional :: ierror\n" } else { "      integer :: ierror\n" };
        }
        let unit = procedure.function.result.map_or("subroutine", |kind| {
            lines +=
                &format!("      {} :: {name}\n", if kind == Kind::Double { "real(8)" } else { "integer(8)" });
            "function"
        });
        format!("    {unit} {name}( &\n        {dummies})\n      import\n{lines}    end {unit}\n")
    }

    fn keyword(&self, parameter: &Parameter, role: Role) -> String {
        let is_array = is_array(parameter) || matches!(role, Role::Statuses | Role::Characters("(count,*)"));
        let is_array = is_array || role == Role::Characters("(*)") && parameter.name != parameter.word;
        let prefix = if is_array && self.arrays.has(parameter.name) { "array_of_" } else { "" };
        format!("{prefix}{}", parameter.name)
    }

    fn declare(&self, parameter: &Parameter, role: Role) -> String {
        let (name, modern) = (self.keyword(parameter, role), self.modern);
        let extent = if is_array(parameter) { "(*)" } else { "" };
        let integer = |wide: bool| if wide && !self.procedure.narrow { "integer(8)" } else { "integer" };
        let named;
        let (element, extent) = match role {
            Role::Absent => return String::new(),
            Role::Integer => (integer(parameter.kind.is_wide(self.large)), extent),
            Role::Logical => ("logical", extent),
            Role::Handle(kind) if modern => {
                named = format!("type(MPI_{})", kind.to_upper_camel_case());
                (named.as_str(), extent)
            }
            Role::Handle(_) => ("integer", extent),
            Role::Kept => (integer(true), ""),
            Role::Allocated | Role::Detached if modern => ("type(c_ptr)", ""),
            Role::Choice | Role::Allocated | Role::Detached => return self.choice(&name),
            Role::Characters(shape) => ("character(len=*)", shape),
            Role::Ranges => ("integer", "(3,*)"),
            Role::Status if modern => ("type(MPI_Status)", ""),
            Role::StatusType => ("type(MPI_Status)", ""),
            Role::Status | Role::StatusArray => ("integer", "(MPI_STATUS_SIZE)"),
            Role::Statuses if modern => ("type(MPI_Status)", "(*)"),
            Role::Statuses => ("integer", "(MPI_STATUS_SIZE,*)"),
            Role::Procedure(kind) if modern => {
                named = format!(
                    "procedure(MPI_{kind}{})",
                    if parameter.kind.is_wide(self.large) { "_c" } else { "" }
                );
                (named.as_str(), "")
            }
            Role::Procedure(_) => ("external", ""),
        };
        // The table does not say which results are also read, so those have no intent.
        let is_scalar = matches!(role, Role::Integer | Role::Logical | Role::Handle(_));
        let intent = if is_scalar && parameter.shape == Shape::Value { ", intent(in)" } else { "" };
        format!("      {element}{intent} :: {name}{extent}\n")
    }

    /// Without `target`, gfortran assumes that the call does not keep the address. `asynchronous` has it
    /// refuse to copy a section of a buffer that the program has declared so.
    fn choice(&self, name: &str) -> String {
        let attribute = if self.modern && self.procedure.request().is_some() { ", asynchronous" } else { "" };
        if self.buffers == Buffers::Descriptors {
            return format!("      type(*), target{attribute} :: {name}(..)\n");
        }
        join(ANY_TYPE, "", |directive| format!("{directive} {name}\n"))
            + &format!("      integer, target{attribute} :: {name}(*)\n")
    }
}
