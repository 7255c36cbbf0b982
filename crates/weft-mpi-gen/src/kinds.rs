//! The kinds of parameter: what each is in C, and what the implementation receives for it.

use heck::ToUpperCamelCase;

use crate::Abi;

/// Integers, with their C type in a function and in its large-count twin.
const INTEGERS: &[(&str, &str, &str)] = &[
    ("int", "int", "int"),
    ("rank", "int", "int"),
    ("tag", "int", "int"),
    ("fint", "MPI_Fint", "MPI_Fint"),
    ("count", "int", "MPI_Count"),
    ("displ", "int", "MPI_Aint"),
    ("aint", "MPI_Aint", "MPI_Aint"),
    ("span", "MPI_Aint", "MPI_Count"),
    ("large", "MPI_Count", "MPI_Count"),
    ("offset", "MPI_Offset", "MPI_Offset"),
];

/// Pointers, with their C declaration (`@` stands for the name) and their Rust type.
const POINTERS: &[(&str, &str, &str)] = &[
    ("buf", "void *@", "Address"),
    ("cbuf", "const void *@", "Address"),
    ("pointer", "void *@", "Address"),
    ("slot", "void *@", "Out<Address>"),
    ("string", "const char *@", "Text"),
    ("text", "char *@", "TextOut"),
    ("setting", "const void *@", "Text"),
    ("room", "void *@", "TextOut"),
    ("argc", "int *@", "Address"),
    ("argv", "char *@[]", "Words"),
    ("argvs", "char ***@", "Words"),
    ("ranges", "int @[][3]", "Array<Int>"),
    ("status", "MPI_Status *@", "Status"),
    ("cstatus", "const MPI_Status *@", "Status"),
    ("f77", "MPI_Fint *@", "Status"),
    ("cf77", "const MPI_Fint *@", "Status"),
    ("f08", "MPI_F08_status *@", "Status"),
    ("cf08", "const MPI_F08_status *@", "Status"),
];

const HANDLES: &[&str] = &[
    "comm",
    "datatype",
    "errhandler",
    "file",
    "group",
    "info",
    "message",
    "op",
    "request",
    "session",
    "win",
];

/// Callbacks that take a count, and so have a large-count twin themselves.
const COUNTED_CALLBACKS: &[&str] = &["User_function", "Datarep_conversion_function"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer {
        plain: &'static str,
        large: &'static str,
    },
    Flag,
    /// An `int` from the enum of that name in the table of constants.
    Enum(&'static str),
    Handle(&'static str),
    Pointer {
        declaration: &'static str,
        rust: &'static str,
    },
    Callback(&'static str),
    /// A type of the tool information interface.
    Tool(&'static str),
    /// Only as a result.
    Double,
    Varargs,
}

impl Kind {
    pub fn parse(word: &'static str) -> Kind {
        if let Some(&(_, plain, large)) = INTEGERS.iter().find(|row| row.0 == word) {
            return Kind::Integer { plain, large };
        }
        if let Some(&(_, declaration, rust)) = POINTERS.iter().find(|row| row.0 == word) {
            return Kind::Pointer { declaration, rust };
        }
        match word {
            "flag" => Kind::Flag,
            "double" => Kind::Double,
            "varargs" => Kind::Varargs,
            _ if HANDLES.contains(&word) => Kind::Handle(word),
            _ if word.ends_with("_function") => Kind::Callback(word),
            _ if word.starts_with("T_") => Kind::Tool(word),
            _ if word.starts_with(char::is_uppercase) => Kind::Enum(word),
            _ => panic!("unknown kind: {word}"),
        }
    }

    /// Declares `name` in C.
    pub fn declare(self, name: &str, large: bool) -> String {
        match self {
            Kind::Integer { plain, large: twin } => format!("{} {name}", if large { twin } else { plain }),
            Kind::Flag | Kind::Enum(_) => format!("int {name}"),
            Kind::Handle(kind) => format!("MPI_{} {name}", kind.to_upper_camel_case()),
            Kind::Pointer { declaration, .. } => declaration.replace('@', name),
            Kind::Callback(kind) if self.is_wide(large) => format!("MPI_{kind}_c *{name}"),
            Kind::Callback(kind) => format!("MPI_{kind} *{name}"),
            Kind::Tool(kind) => format!("MPI_{kind} {name}"),
            Kind::Double => format!("double {name}"),
            Kind::Varargs => "...".to_owned(),
        }
    }

    /// Whether an integer of this kind, or the count that a callback takes, has 64 bits.
    pub fn is_wide(self, large: bool) -> bool {
        match self {
            Kind::Integer { plain, large: twin } => {
                !matches!(if large { twin } else { plain }, "int" | "MPI_Fint")
            }
            Kind::Callback(kind) => large && COUNTED_CALLBACKS.contains(&kind),
            _ => false,
        }
    }

    /// The Rust type that carries this kind through the C calling convention.
    pub fn machine_type(self, abi: Abi, large: bool) -> &'static str {
        match self {
            Kind::Integer { .. } if self.is_wide(large) => "i64",
            Kind::Integer { .. } | Kind::Flag | Kind::Enum(_) => "i32",
            Kind::Handle(kind) if abi == Abi::Mpich && kind != "file" => "u32",
            Kind::Double => "f64",
            _ => "usize",
        }
    }

    /// The type that the implementation receives.
    pub fn rust_type(self) -> String {
        match self {
            Kind::Integer { .. } => "Int".to_owned(),
            Kind::Flag => "bool".to_owned(),
            Kind::Enum(name) => name.to_owned(),
            Kind::Handle(kind) => format!("Handle<{}>", kind.to_upper_camel_case()),
            Kind::Pointer { rust, .. } => rust.to_owned(),
            Kind::Callback(_) => "Callback".to_owned(),
            Kind::Double => "f64".to_owned(),
            Kind::Tool(_) | Kind::Varargs => "Address".to_owned(),
        }
    }
}
