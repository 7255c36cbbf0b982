//! Error codes and their strings.
//!
//! Weft's own codes are just the classes, since programs compare codes with classes. The details of
//! each thread's latest error are kept beside them, for `MPI_Error_string`.

use std::cell::RefCell;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::abi::{Abi, Class, Enumerated, Listed};

/// A class or code that the program added. A class is its own class.
pub struct Added {
    pub class: i32,
    pub string: Option<Vec<u8>>,
}

pub static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());

thread_local! {
    static LATEST: RefCell<Option<(i32, String)>> = const { RefCell::new(None) };
}

pub fn remember(code: i32, details: String) {
    // In a thread's exit handlers the slot is gone, and so are the details.
    let _ = LATEST.try_with(|latest| latest.replace(Some((code, details))));
}

/// `MPI_LASTUSEDCODE`: the highest class.
pub fn last_class(abi: Abi) -> i32 {
    let added = ADDED.lock();
    added.iter().rfind(|(code, added)| **code == added.class).map_or(abi.err_lastcode(), |(code, _)| *code)
}

pub fn class_of(abi: Abi, code: i32) -> Option<i32> {
    // MPICH's and Open MPI's headers also have classes for their extensions, all below 128.
    let is_vendors = abi != Abi::Standard && (0..abi.err_lastcode().min(128)).contains(&code);
    if Class::find(abi, code).is_some() || is_vendors || code == abi.err_lastcode() {
        return Some(code);
    }
    ADDED.lock().get(&code).map(|added| added.class)
}

/// A short name for any code.
pub fn label(abi: Abi, code: i32) -> String {
    match (Class::find(abi, code), ADDED.lock().get(&code).and_then(|added| added.string.as_ref())) {
        (Some(class), _) => class.name().to_owned(),
        (None, Some(string)) => String::from_utf8_lossy(string).into_owned(),
        (None, None) => format!("error {code}"),
    }
}

/// What `MPI_Error_string` says of a valid code.
pub fn string(abi: Abi, code: i32) -> Vec<u8> {
    if let Some(added) = ADDED.lock().get(&code) {
        return added.string.clone().unwrap_or_default();
    }
    let Some(class) = Class::find(abi, code) else { return format!("error class {code}").into() };
    let latest = LATEST.try_with(|latest| latest.borrow().clone()).ok().flatten();
    let details = latest.filter(|latest| latest.0 == code).map(|latest| latest.1);
    match details.as_deref().or(meaning(class)) {
        Some(details) => format!("{}: {details}", class.name()).into(),
        None => class.name().into(),
    }
}

/// For the classes that Weft raises.
fn meaning(class: Class) -> Option<&'static str> {
    Some(match class {
        Class::Success => "no error",
        Class::Arg => "invalid argument",
        Class::Base => "invalid base address",
        Class::Buffer => "invalid buffer",
        Class::Comm => "invalid communicator",
        Class::Count => "invalid count",
        Class::Dims => "invalid dimensions",
        Class::Errhandler => "invalid error handler",
        Class::Group => "invalid group",
        Class::InStatus => "the errors are in the statuses",
        Class::Info => "invalid info object",
        Class::InfoKey => "invalid info key",
        Class::InfoNokey => "no such info key",
        Class::InfoValue => "invalid info value",
        Class::Intern => "internal error",
        Class::Keyval => "invalid attribute key",
        Class::NoMem => "out of memory",
        Class::Op => "invalid operation",
        Class::Other => "an error of no other class",
        Class::ProcAborted => "a peer has ended",
        Class::Rank => "invalid rank",
        Class::Request => "invalid request",
        Class::Root => "invalid root",
        Class::Session => "invalid session",
        Class::Size => "invalid size",
        Class::Tag => "invalid tag",
        Class::Topology => "invalid topology",
        Class::Truncate => "message truncated",
        Class::Type => "invalid datatype",
        Class::UnsupportedOperation => "unsupported operation",
        Class::ValueTooLarge => "a value is too large for its C type",
        _ => return None,
    })
}
