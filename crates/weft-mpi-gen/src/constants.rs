//! Reads `table/constants.txt`.

use crate::{Abi, sections};

const TABLE: &str = include_str!("../table/constants.txt");

/// What the constants of one section are.
#[derive(Clone, Copy)]
pub enum Sort {
    Enum { name: &'static str, prefix: &'static str },
    Pointer { target: &'static str },
    Int,
    Handle { kind: &'static str, object_size: &'static str },
}

pub struct Family {
    pub sort: Sort,
    pub members: Vec<Constant>,
}

pub struct Constant {
    pub name: &'static str,
    values: [Option<Value>; 3],
}

/// A constant's value in one ABI.
#[derive(Clone, Copy)]
pub struct Value {
    /// The value itself or, if there is a symbol, the handle's integer form.
    pub number: &'static str,
    /// The object whose address is the value.
    pub symbol: Option<&'static str>,
}

impl Constant {
    fn parse(line: &'static str) -> Constant {
        let words: Vec<_> = line.split_whitespace().collect();
        let [name, standard, mpich, open_mpi] = words[..] else { panic!("expected three values: {line}") };
        let values = [standard, mpich, open_mpi].map(|word| match word.split_once('/') {
            Some((symbol, number)) => Some(Value { number, symbol: Some(symbol) }),
            None => (word != "-").then_some(Value { number: word, symbol: None }),
        });
        Constant { name, values }
    }

    pub fn value(&self, abi: Abi) -> Option<Value> {
        self.values[abi as usize]
    }
}

pub fn families() -> Vec<Family> {
    sections(TABLE)
        .map(|(heading, lines)| {
            let sort = match heading.trim_matches(['[', ']']).split(' ').collect::<Vec<_>>()[..] {
                ["enum", name, prefix] => Sort::Enum { name, prefix },
                ["pointer", target] => Sort::Pointer { target },
                ["int"] => Sort::Int,
                ["handle", kind, object_size] => Sort::Handle { kind, object_size },
                _ => panic!("unknown heading: {heading}"),
            };
            Family { sort, members: lines.into_iter().map(Constant::parse).collect() }
        })
        .collect()
}

/// A predefined handle. Its position in [`handles`] is how the facades and the library refer to it.
pub struct Predefined {
    pub kind: &'static str,
    pub object_size: &'static str,
    pub constant: Constant,
}

/// The handles' types, less `MPI_`.
pub fn handle_kinds() -> Vec<&'static str> {
    let mut kinds: Vec<_> = handles().iter().map(|handle| handle.kind).collect();
    kinds.dedup();
    kinds
}

pub fn handles() -> Vec<Predefined> {
    let mut handles = Vec::new();
    for family in families() {
        if let Sort::Handle { kind, object_size } = family.sort {
            handles.extend(family.members.into_iter().map(|constant| Predefined {
                kind,
                object_size,
                constant,
            }));
        }
    }
    handles
}
