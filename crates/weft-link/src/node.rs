//! Which ranks are on one node: those that reach each other's abstract sockets, and so can share memory.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// Equal for processes under one running kernel, whatever their containers. Empty if `/proc` is hidden.
pub fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Equal for processes of one boot, network namespace and user. Host names play no part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeKey(pub [u8; 16]);

impl NodeKey {
    /// This process's. It can match that of a clone of this virtual machine, or of another node that
    /// lacks `/proc` too, so a job whose host names disagree with it tries the sockets.
    pub fn here() -> Self {
        let boot = boot_id();
        let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        let user = rustix::process::geteuid().as_raw();
        Self::of(&[&boot[..], &namespace.to_le_bytes(), &user.to_le_bytes()].concat())
    }

    /// The key that stands for these bytes.
    pub fn of(facts: &[u8]) -> Self {
        Self(std::array::from_fn({
            let hash = blake3::hash(facts);
            move |index| hash.as_bytes()[index]
        }))
    }
}
