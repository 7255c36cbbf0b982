//! The table of types.

const TABLE: &str = include_str!("../table/types.txt");

/// A C type that has functions of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    /// How function names spell it, such as `longlong`.
    pub name: &'static str,
    /// How C spells it.
    pub c: &'static str,
    /// The name of its `weft_data::Element`, or `Char`, whose sign depends on the processor.
    pub element: &'static str,
}

/// The members of a family that `table/types.txt` names, such as `rma`.
pub fn family(family: &str) -> Vec<Type> {
    let member = |line: &'static str| {
        let [head, c, families] = crate::columns(line);
        let (name, element) = head.split_once(' ').expect("a type has an element");
        families.split(' ').any(|word| word == family).then(|| Type { name, c, element: element.trim() })
    };
    let members: Vec<_> = crate::rows(TABLE).filter_map(member).collect();
    assert!(!members.is_empty(), "there is no family {family}");
    members
}

#[cfg(test)]
mod tests {
    #[test]
    fn families_are_as_long_as_the_standards_tables() {
        let lengths = ["rma", "amo", "extended", "bits", "sync", "and", "max", "sum"]
            .map(|name| super::family(name).len());
        assert_eq!(lengths, [24, 12, 14, 7, 14, 14, 24, 26]);
    }
}
