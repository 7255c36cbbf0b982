//! The three ABIs and their constants, most of them generated from the table.

/// A binary interface. Where it is known at compile time, its constants fold to immediates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

/// What a handle refers to. The numbers are part of handles, and start past those that would
/// collide with MPICH's pair types (0x8c000000).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Comm = 2,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Keyval,
    Message,
    Op,
    Request,
    Session,
    Win,
    /// A request that is just the engine's, with no object in the registry.
    Transfer,
}

impl Kind {
    /// The error for a bad handle of this kind, and what the handle should have been.
    pub fn expectation(self) -> (Class, &'static str) {
        match self {
            Kind::Comm => (Class::Comm, "a communicator"),
            Kind::Datatype => (Class::Type, "a datatype"),
            Kind::Errhandler => (Class::Errhandler, "an error handler"),
            Kind::File => (Class::File, "a file"),
            Kind::Group => (Class::Group, "a group"),
            Kind::Info => (Class::Info, "an info object"),
            Kind::Keyval => (Class::Keyval, "an attribute key"),
            Kind::Message => (Class::Request, "a message"),
            Kind::Op => (Class::Op, "an operation"),
            Kind::Request | Kind::Transfer => (Class::Request, "a request"),
            Kind::Session => (Class::Session, "a session"),
            Kind::Win => (Class::Win, "a window"),
        }
    }
}

/// A handle that the header defines.
pub struct Predefined {
    pub kind: Kind,
    pub name: &'static str,
    /// Its integer form in each ABI that has it. Except in Open MPI, that is also the handle itself.
    pub integers: [Option<u32>; 3],
}

/// A closed set of constants.
pub trait Listed: Copy + PartialEq + 'static {
    /// Each member, with its name in C.
    const ALL: &[(Self, &str)];

    fn name(self) -> &'static str {
        Self::ALL.iter().find(|member| member.0 == self).expect("every member is listed").1
    }
}

/// A closed set of integer constants.
pub trait Enumerated: Listed {
    fn value(self, abi: Abi) -> i32;

    fn find(abi: Abi, value: i32) -> Option<Self> {
        Self::ALL.iter().map(|member| member.0).find(|member| member.value(abi) == value)
    }
}

/// The predefined handles of one kind.
pub trait Named: Listed {
    const KIND: Kind;
    const NULL: Self;

    /// The position in [`PREDEFINED`].
    fn index(self) -> usize;
}

macro_rules! enumerated {
    ($name:ident, $values:expr) => {
        impl Enumerated for $name {
            fn value(self, abi: Abi) -> i32 {
                $values[self as usize][abi as usize]
            }
        }
    };
}

macro_rules! named {
    ($name:ident, $kind:ident) => {
        impl Named for $name {
            const KIND: Kind = Kind::$kind;
            const NULL: Self = Self::Null;

            #[inline(always)]
            fn index(self) -> usize {
                self as usize
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// The name of a function or parameter, from the number that the generated code gives it.
pub fn name(number: u16) -> &'static str {
    let names = include_str!(concat!(env!("OUT_DIR"), "/names.txt"));
    names.split(' ').nth(number.into()).expect("the numbers come from this list")
}
