//! The table of operations, and the functions that it stands for.

use crate::{Type, family};

const TABLE: &str = include_str!("../table/functions.txt");

const ACTIVE: &str = "int PE_start, int logPE_stride, int PE_size";
const SET: &str = "active::set(call, [PE_start, logPE_stride, PE_size], pSync)";

/// One line of the table, under its heading.
#[derive(Clone, Default)]
pub struct Operation {
    name: &'static str,
    result: &'static str,
    parameters: &'static str,
    call: &'static str,
    /// Empty if it has no type.
    pub types: Vec<Type>,
    forms: &'static str,
}

/// One exported function.
pub struct Function {
    pub name: String,
    /// Types are C's, with `T` for the function's own.
    pub result: &'static str,
    /// Each parameter's type and name. The `...` of a variadic function has no name.
    pub parameters: Vec<(&'static str, &'static str)>,
    pub call: String,
    pub of: Option<Type>,
    pub has_context: bool,
    pub is_extension: bool,
}

/// Cuts a declaration into its type and its name.
fn declaration(text: &'static str) -> (&'static str, &'static str) {
    let after_type = text.rfind(' ').map_or(text.len(), |space| space + 1);
    let name = text[after_type..].trim_start_matches('*');
    (text[..text.len() - name.len()].trim(), name)
}

pub fn operations() -> Vec<Operation> {
    let (mut operations, mut heading) = (Vec::<Operation>::new(), Operation::default());
    for row in crate::rows(TABLE) {
        if let Some(inside) = row.strip_prefix('[') {
            let [families, forms] = crate::columns(inside.trim_end_matches(']'));
            (heading.types, heading.forms) = (families.split_whitespace().flat_map(family).collect(), forms);
        } else if let Some((signature, call)) = row.split_once('|') {
            let (head, parameters) = signature.trim().trim_end_matches(')').split_once('(').expect(row);
            let (result, name) = declaration(head);
            operations.push(Operation { name, result, parameters, call: call.trim(), ..heading.clone() });
        } else {
            let (name, other) = row.split_once(" = ").expect(row);
            let is_model = |model: &&Operation| {
                model.name == other && model.types.is_empty() == heading.types.is_empty()
            };
            let &Operation { result, parameters, call, .. } = operations.iter().find(is_model).expect(row);
            operations.push(Operation { name, result, parameters, call, ..heading.clone() });
        }
    }
    operations
}

/// Every function, in the order of the table of entry points.
pub fn functions() -> Vec<Function> {
    let forms = |operation: &Operation| -> Vec<Function> {
        let untyped = operation.types.is_empty().then_some(None);
        let types = operation.types.iter().copied().map(Some).chain(untyped);
        types
            .flat_map(|of| operation.contexts().map(move |context| operation.function(of, context)))
            .collect()
    };
    operations().iter().flat_map(forms).collect()
}

impl Operation {
    fn has(&self, form: &str) -> bool {
        self.forms.split(' ').any(|word| word == form)
    }

    /// Its one name for all types, if it has one.
    pub fn generic_name(&self) -> Option<String> {
        self.has("generic").then(|| self.name.replace('*', ""))
    }

    /// False, and then true if it has a form with a context.
    pub fn contexts(&self) -> impl Iterator<Item = bool> + use<> {
        [false, true].into_iter().take(1 + usize::from(self.has("ctx")))
    }

    pub fn function(&self, of: Option<Type>, has_context: bool) -> Function {
        let (typed, size) = match of {
            None => (String::new(), ""),
            Some(Type { name, c: "void", .. }) => (String::new(), name),
            Some(Type { name, .. }) => (format!("{name}_"), ""),
        };
        let infix = format!("_{}{typed}", if has_context { "ctx_" } else { "" });
        let listed = self.parameters.split_terminator(", ").flat_map(|parameter| match parameter {
            "ACTIVE" => ACTIVE.split(", "),
            other => other.split(", "),
        });
        Function {
            name: self.name.replacen('_', &infix, 1).replace('*', size),
            result: self.result,
            parameters: has_context
                .then_some("shmem_ctx_t ctx")
                .into_iter()
                .chain(listed)
                .map(declaration)
                .collect(),
            call: self.call.replace("SET", SET),
            of,
            has_context,
            is_extension: self.has("extension"),
        }
    }
}

impl Function {
    /// Whether it passes a `long double` by value, which Rust cannot. The facade defines those in C.
    pub fn is_in_facade(&self) -> bool {
        let by_value = self.result == "T" || self.parameters.iter().any(|&(kind, _)| kind == "T");
        by_value && self.of.is_some_and(|of| of.element == "LongDouble")
    }
}

/// The functions that `libweft.so` has entry points for.
pub fn entries() -> Vec<Function> {
    functions().into_iter().filter(|function| !function.is_in_facade()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn names_are_distinct_and_spelled_as_the_standard_does() {
        let functions = super::functions();
        let names: BTreeSet<_> = functions.iter().map(|function| function.name.as_str()).collect();
        assert_eq!(names.len(), functions.len());
        for name in [
            "shmem_ctx_put128_signal_nbi",
            "shmem_getmem",
            "shmem_ctx_uint8_iput",
            "shmemx_int16_p",
            "_my_pe",
        ] {
            assert!(names.contains(name), "{name}");
        }
    }
}
