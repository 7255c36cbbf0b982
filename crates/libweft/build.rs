//! Sets the library's soname, which the facades record, and forbids unloading it under its own threads.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libweft.so,-z,nodelete");
}
