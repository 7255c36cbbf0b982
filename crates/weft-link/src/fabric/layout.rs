//! Declarations of C structures and constants that a test compares with the installed headers.

/// Each structure may be only the start of C's. A field whose name starts with `_` is not compared.
macro_rules! declare {
    (
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident = $c_name:literal { $($field:ident: $field_kind:ty,)* })*
    ) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[repr(C)]
            pub struct $name { $(pub $field: $field_kind,)* }
        )*

        /// C expressions that hold if the declarations are right.
        #[cfg(test)]
        pub fn claims() -> Vec<String> {
            let mut claims = vec![$(format!("{} == {}", stringify!($constant), $constant),)*];
            $($(
                let field = stringify!($field).trim_start_matches("r#");
                if !field.starts_with('_') {
                    let (offset, size) = (std::mem::offset_of!($name, $field), size_of::<$field_kind>());
                    claims.push(format!("offsetof({}, {field}) == {offset}", $c_name));
                    claims.push(format!("sizeof((({} *)0)->{field}) == {size}", $c_name));
                }
            )*)*
            claims
        }
    };
}
pub(super) use declare;

/// A structure with these fields, and zeros in the others.
macro_rules! zeroed {
    ($name:ident { $($field:ident $(: $value:expr)?),* }) => {
        // SAFETY: these structures hold only numbers, and pointers that may be null.
        $name { $($field $(: $value)?,)* ..unsafe { std::mem::zeroed() } }
    };
}
pub(super) use zeroed;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::PathBuf;
    use std::process::{Command, Stdio};

    /// Checks the system's headers, and those of the libraries that `cargo xtask` has installed.
    fn check(headers: &[&str], claims: &[String]) {
        let peers = std::env::home_dir().unwrap_or_default().join(".cache/weft-peers").read_dir();
        let peers = peers.into_iter().flatten().map(|peer| peer.unwrap().path().join("include"));
        let mut source = String::from("#include <stddef.h>\n");
        source.extend(headers.iter().map(|header| format!("#include <{header}>\n")));
        source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));
        for folder in peers.chain([PathBuf::from("/usr/include")]) {
            if !folder.join(headers[0]).exists() {
                eprintln!("skipped: {} has no {}", folder.display(), headers[0]);
                continue;
            }
            let mut compiler = Command::new("cc");
            compiler.args(["-fsyntax-only", "-xc", "-", "-I"]).arg(&folder).stdin(Stdio::piped());
            let mut compiler = compiler.spawn().unwrap();
            compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
            assert!(compiler.wait().unwrap().success(), "the headers in {} differ", folder.display());
        }
    }

    #[test]
    fn ucx_is_declared_as_in_its_headers() {
        check(&["ucp/api/ucp.h"], &crate::fabric::ucx::api::claims());
    }

    #[test]
    fn libfabric_is_declared_as_in_its_headers() {
        let headers =
            ["rdma/fabric.h", "rdma/fi_cm.h", "rdma/fi_errno.h", "rdma/fi_rma.h", "rdma/fi_tagged.h"];
        check(&headers, &crate::fabric::ofi::api::claims());
    }
}
