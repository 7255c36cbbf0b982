//! The little of MPI that the probe uses, through the installed library as any program would.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weft_dynamic::{checked, fetch, fetch_text};

use super::LIBRARY;
use super::memory::Memory;
use crate::tree;

// The standard ABI fixes these.
const WORLD: usize = 0x101;
const NO_INFO: usize = 0x130;
const FLOAT: usize = 0x210;
const BYTE: usize = 0x247;
const SUM: usize = 0x21;
const NO_STATUS: usize = 0;

checked! {
    Functions {
        MPI_Init(argc: usize, argv: usize);
        MPI_Finalize();
        MPI_Comm_rank(comm: usize, rank: *mut i32);
        MPI_Comm_size(comm: usize, size: *mut i32);
        MPI_Send(data: usize, count: i32, kind: usize, to: i32, tag: i32, comm: usize);
        MPI_Recv(data: usize, count: i32, kind: usize, from: i32, tag: i32, comm: usize, status: usize);
        MPI_Allreduce(from: usize, to: usize, count: i32, kind: usize, op: usize, comm: usize);
        MPI_Win_allocate(len: usize, unit: i32, info: usize, comm: usize, base: *mut usize, win: *mut usize);
        MPI_Win_shared_query(win: usize, rank: i32, len: *mut usize, unit: *mut i32, base: *mut usize);
        MPI_Win_fence(assert: i32, win: usize);
        MPI_Put(data: usize, count: i32, kind: usize, to: i32, at: usize, its_count: i32, its_kind: usize, win: usize);
        MPI_Get(data: usize, count: i32, kind: usize, from: i32, at: usize, its_count: i32, its_kind: usize, win: usize);
        MPI_Win_free(win: *mut usize);
        weft_gpu_path(of_collective: bool, text: *mut u8, len: i32);
        weft_link_to(rank: i32, text: *mut u8, len: i32);
    }
}

pub struct Mpi {
    functions: Functions,
    pub rank: i32,
    pub size: i32,
}

impl Mpi {
    pub fn init() -> Result<Self> {
        let functions = Functions::open(tree::find(LIBRARY)?)?;
        // SAFETY: MPI takes null for the arguments, and the other calls only fill the places that they are given.
        unsafe {
            functions.MPI_Init(0, 0)?;
            let rank = fetch(|out| functions.MPI_Comm_rank(WORLD, out))?;
            Ok(Self { rank, size: fetch(|out| functions.MPI_Comm_size(WORLD, out))?, functions })
        }
    }

    pub fn finalize(self) -> Result<()> {
        // SAFETY: it takes no arguments.
        Ok(unsafe { self.functions.MPI_Finalize() }?)
    }

    /// The name of the link that the library has chosen for `rank`, and its reason.
    pub fn link_to(&self, rank: i32) -> Result<(String, String)> {
        // SAFETY: the call only fills the place that it is given.
        let text = fetch_text(|out, len| unsafe { self.functions.weft_link_to(rank, out, len) })?;
        let (link, why) = text.split_once(' ').context("the library names no link")?;
        Ok((link.into(), why.into()))
    }

    /// The path that the latest long message from a GPU took, or the latest collective, as a line to append.
    pub fn gpu_path(&self, of_collective: bool) -> String {
        // SAFETY: the call only fills the place that it is given.
        let path = fetch_text(|out, len| unsafe { self.functions.weft_gpu_path(of_collective, out, len) });
        path.map(|path| format!("\npath: {path}")).unwrap_or_default()
    }

    /// Swaps a short value with `peer`.
    pub fn swap<T: serde::Serialize + serde::de::DeserializeOwned>(&self, peer: i32, value: &T) -> Result<T> {
        let (ours, mut theirs) = (serde_json::to_vec(value)?, [b' '; 4096]);
        // SAFETY: both buffers are as long as is said. A message this short does not wait for its receive.
        unsafe {
            self.functions.MPI_Send(ours.as_ptr() as usize, ours.len() as i32, BYTE, peer, 0, WORLD)?;
            self.functions.MPI_Recv(
                theirs.as_mut_ptr() as usize,
                theirs.len() as i32,
                BYTE,
                peer,
                0,
                WORLD,
                NO_STATUS,
            )?;
        }
        Ok(serde_json::from_slice(&theirs)?)
    }

    /// Rank 0 sends from its memory's input and `peer` sends that back to the output. Gives the median time one way.
    pub fn echo(&self, peer: i32, memory: &Memory, len: usize, rounds: usize) -> Result<Duration> {
        let ([input, output], count, mut times) = (memory.halves(len), len as i32, Vec::new());
        for _ in 0..rounds {
            let start = Instant::now();
            // SAFETY: each half is at least `len` bytes long.
            unsafe {
                let receive = || self.functions.MPI_Recv(output, count, BYTE, peer, 0, WORLD, NO_STATUS);
                let send = |data| self.functions.MPI_Send(data, count, BYTE, peer, 0, WORLD);
                if self.rank == 0 {
                    send(input).and_then(|()| receive())
                } else {
                    receive().and_then(|()| send(output))
                }?;
            }
            times.push(start.elapsed() / 2);
        }
        times.sort();
        Ok(times[rounds / 2])
    }

    /// Sums the floats in all ranks' input into their output.
    pub fn sum(&self, memory: &Memory, count: usize) -> Result<()> {
        let [input, output] = memory.halves(count * size_of::<f32>());
        // SAFETY: each half holds `count` floats.
        Ok(unsafe { self.functions.MPI_Allreduce(input, output, count as i32, FLOAT, SUM, WORLD) }?)
    }

    /// In a window that MPI allocates, rank 0 puts its input to the last rank and gets it back to its output.
    /// Returns whether this rank maps the last one's part.
    pub fn put_and_get(&self, memory: &Memory, len: usize) -> Result<bool> {
        let (mpi, [input, output], count, last) =
            (&self.functions, memory.halves(len), len as i32, self.size - 1);
        // SAFETY: each half and each part of the window is `len` bytes long, and fences end both accesses.
        unsafe {
            let mut win = fetch(|out| mpi.MPI_Win_allocate(len, 1, NO_INFO, WORLD, &mut 0, out))?;
            let mapped = fetch(|out| mpi.MPI_Win_shared_query(win, last, out, &mut 0, &mut 0))? != 0;
            mpi.MPI_Win_fence(0, win)?;
            if self.rank == 0 {
                mpi.MPI_Put(input, count, BYTE, last, 0, count, BYTE, win)?;
            }
            mpi.MPI_Win_fence(0, win)?;
            if self.rank == 0 {
                mpi.MPI_Get(output, count, BYTE, last, 0, count, BYTE, win)?;
            }
            mpi.MPI_Win_fence(0, win)?;
            mpi.MPI_Win_free(&mut win)?;
            Ok(mapped)
        }
    }
}
