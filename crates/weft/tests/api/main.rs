//! The interface as a program sees it.

#![forbid(unsafe_code)]

mod collectives;
#[cfg(feature = "cudarc")]
mod gpu;
mod jobs;
mod messages;
mod one_sided;

use std::fmt::Debug;

use weft::{Comm, Data, Error, Result};

/// It has padding inside and at its end.
#[derive(Data, Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
struct Padded {
    kind: u8,
    position: [f64; 2],
    charge: i16,
}

fn padded(seed: usize) -> Padded {
    Padded { kind: seed as u8, position: [seed as f64, -0.5], charge: !seed as i16 }
}

/// Runs a program on 1, 2 and 5 ranks, or as a rank of the job if `jobs` has started this test in one.
fn everywhere(program: fn(&Comm) -> Result<()>) {
    if jobs::is_launched() {
        return weft::run(program).unwrap();
    }
    for ranks in [1, 2, 5] {
        weft::threads(ranks, program).unwrap();
    }
}

/// The ranks before and after this one in a ring.
fn neighbours(world: &Comm) -> (u32, u32) {
    ((world.rank() + world.size() - 1) % world.size(), (world.rank() + 1) % world.size())
}

#[track_caller]
fn refused<T>(result: Result<T>, phrase: &str) {
    let error = result.err();
    assert!(matches!(&error, Some(Error::Argument(why)) if why.contains(phrase)), "{error:?}");
}

#[track_caller]
fn holds<T: PartialEq + Debug>(values: &[T], expected: impl Fn(usize) -> T) {
    assert_eq!(values, (0..values.len()).map(expected).collect::<Vec<_>>());
}
