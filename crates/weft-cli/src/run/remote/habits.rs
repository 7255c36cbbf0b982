//! What a rank inherits from the launcher besides variables, and must be told on another node.

use std::ffi::OsString;

use rustix::fs::Mode;
use rustix::process::{self, Resource, Rlimit};
use serde::{Deserialize, Serialize};

/// The limits that job scripts set for their programs.
const LIMITS: &[Resource] = &[Resource::Stack, Resource::Core];

#[derive(Serialize, Deserialize)]
pub struct Habits {
    /// The working folder. It is empty if that has been removed.
    pub folder: OsString,
    umask: u32,
    limits: Vec<Option<u64>>,
}

impl Habits {
    /// There must be no other thread.
    pub fn read() -> Habits {
        let umask = process::umask(Mode::empty());
        process::umask(umask);
        Habits {
            folder: std::env::current_dir().unwrap_or_default().into(),
            umask: umask.bits(),
            limits: LIMITS.iter().map(|&resource| process::getrlimit(resource).current).collect(),
        }
    }

    /// Takes on the umask, and the limits as far as this node allows.
    pub fn adopt(&self) -> std::io::Result<()> {
        process::umask(Mode::from_bits_truncate(self.umask));
        for (&resource, &wanted) in LIMITS.iter().zip(&self.limits) {
            let maximum = process::getrlimit(resource).maximum;
            process::setrlimit(
                resource,
                Rlimit { current: wanted.into_iter().chain(maximum).min(), maximum },
            )?;
        }
        Ok(())
    }
}
