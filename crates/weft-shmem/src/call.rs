//! The call in progress, which every error names.

use std::fmt::{Arguments, Display};

use weft_boot::Job;

use crate::context::Context;
use crate::entry;
use crate::life::Pe;

/// Whether a call waits for its buffers, or for its condition.
pub const BLOCKING: bool = true;
pub const NONBLOCKING: bool = false;

#[derive(Clone, Copy)]
pub struct Call {
    /// Its place in the table.
    name: u16,
    pub context: Context,
}

impl Call {
    #[inline(always)]
    pub const fn new(name: u16, context: Context) -> Self {
        Self { name, context }
    }

    /// The call and the calling PE, as a message starts.
    pub fn label(self) -> String {
        let name = entry::name(self.name);
        weft_process::rank().map_or(name.into(), |pe| format!("{name} on PE {pe}"))
    }

    /// Ends the job.
    #[cold]
    #[inline(never)]
    pub fn fail(self, why: Arguments) -> ! {
        weft_process::abort(1, &format!("{}: {why}", self.label()))
    }

    #[inline(always)]
    pub fn check<T>(self, result: Result<T, impl Display>) -> T {
        result.unwrap_or_else(|error| self.fail(format_args!("{error}")))
    }

    /// The library's state, between `shmem_init` and `shmem_finalize`.
    #[inline(always)]
    pub fn pe(self) -> &'static Pe {
        Pe::current().unwrap_or_else(|| self.too_early_or_late())
    }

    /// The job, which can still be asked about after `shmem_finalize`.
    #[inline]
    pub fn job(self) -> &'static Job {
        weft_process::job().unwrap_or_else(|| self.too_early_or_late())
    }

    #[cold]
    fn too_early_or_late(self) -> ! {
        self.fail(format_args!("this call must come after shmem_init and before shmem_finalize"))
    }

    #[inline]
    pub fn count(self, count: i32) -> usize {
        count
            .try_into()
            .unwrap_or_else(|_| self.fail(format_args!("the count is {count}, which is negative")))
    }
}

/// What a function returns that may decline: zero for success.
#[inline(always)]
pub fn status(done: Option<()>) -> i32 {
    done.map_or(-1, |()| 0)
}
