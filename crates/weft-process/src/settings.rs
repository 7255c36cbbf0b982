//! This process's settings: the environment's, with what the program changed before it joined its job.

use std::collections::BTreeMap;
use std::env;

use parking_lot::Mutex;
pub use weft_host::settings::{SettingError, Settings};

static CHANGED: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

fn read(changed: &BTreeMap<&str, String>) -> Result<Settings, SettingError> {
    Settings::read(|name| {
        changed.get(name).cloned().or_else(|| Some(env::var_os(name)?.to_string_lossy().into()))
    })
}

/// The settings that apply, or will.
pub fn current() -> Result<Settings, SettingError> {
    read(&CHANGED.lock())
}

/// Gives a variable a value, if that is valid. The engine reads its settings once, when it starts.
pub fn change(variable: &'static str, value: String) -> Result<(), SettingError> {
    let mut changed = CHANGED.lock();
    let mut proposed = changed.clone();
    proposed.insert(variable, value);
    read(&proposed).map(|_| *changed = proposed)
}
