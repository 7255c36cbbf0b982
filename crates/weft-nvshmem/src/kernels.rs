//! The kernels of `kernels/library.cu`.

use std::ffi::CStr;

use crate::codes::{BRAIN, FLOAT};

pub const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("../kernels/library.ptx"), "\0").as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("PTX is text"),
    };

macro_rules! kernels {
    ($($kernel:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kernel { $($kernel,)* }

        pub const NAMES: &[&CStr] = &[$($name,)*];
    };
}

kernels! {
    Relay = c"run_relay",
    PutSignal = c"run_put_signal",
    Strided = c"run_strided",
    P = c"run_p",
    Atomic = c"run_atomic",
    Quiet = c"run_quiet",
    Wait = c"run_wait",
    Barrier = c"run_barrier",
    ShortBarrier = c"run_short_barrier",
    Spread = c"run_spread",
    Reduce8 = c"run_reduce_8",
    Reduce16 = c"run_reduce_16",
    Reduce32 = c"run_reduce_32",
    Reduce64 = c"run_reduce_64",
    ReduceHalf = c"run_reduce_half",
    ReduceBrain = c"run_reduce_brain",
    ReduceFloat = c"run_reduce_float",
    ReduceDouble = c"run_reduce_double",
}

impl Kernel {
    pub fn reducing(element: u32) -> Self {
        match (element & (FLOAT | BRAIN), element as u8) {
            (BRAIN, _) => Self::ReduceBrain,
            (FLOAT, 2) => Self::ReduceHalf,
            (FLOAT, 4) => Self::ReduceFloat,
            (FLOAT, _) => Self::ReduceDouble,
            (_, 1) => Self::Reduce8,
            (_, 2) => Self::Reduce16,
            (_, 4) => Self::Reduce32,
            _ => Self::Reduce64,
        }
    }
}

/// One thread.
pub const SINGLE: [u32; 2] = [1, 1];

/// Blocks and threads for about `threads` in all, in at most `blocks` blocks.
pub fn shape(threads: u64, blocks: u32) -> [u32; 2] {
    let blocks = threads.div_ceil(512).clamp(1, blocks.into());
    [blocks as u32, threads.div_ceil(blocks).clamp(32, 1024).next_multiple_of(32) as u32]
}
