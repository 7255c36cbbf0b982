//! Weft's C interface, called as a C program calls it: through the standard ABI's shared library.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use weft_bench_rust::{WINDOW, World};

type Handle = usize;
const WORLD: Handle = 0x101;
const DOUBLE: Handle = 0x214;
const SUM: Handle = 0x21;

// Errors are fatal, so no result is declared.
#[link(name = "mpi_abi")]
unsafe extern "C" {
    safe fn MPI_Init(argc: Option<&mut c_int>, argv: Option<&mut usize>);
    safe fn MPI_Finalize();
    safe fn MPI_Comm_rank(comm: Handle, rank: &mut u32);
    safe fn MPI_Comm_size(comm: Handle, size: &mut u32);
    safe fn MPI_Comm_dup(comm: Handle, duplicate: &mut Handle);
    safe fn MPI_Comm_free(comm: &mut Handle);
    safe fn MPI_Barrier(comm: Handle);
    fn MPI_Send(data: *const f64, count: c_int, of: Handle, to: u32, tag: c_int, comm: Handle);
    fn MPI_Recv(into: *mut f64, count: c_int, of: Handle, from: u32, tag: c_int, comm: Handle, _: *mut u8);
    fn MPI_Isend(
        data: *const f64,
        count: c_int,
        of: Handle,
        to: u32,
        tag: c_int,
        comm: Handle,
        _: *mut Handle,
    );
    fn MPI_Irecv(
        into: *mut f64,
        count: c_int,
        of: Handle,
        from: u32,
        tag: c_int,
        comm: Handle,
        _: *mut Handle,
    );
    fn MPI_Waitall(count: c_int, requests: *mut Handle, statuses: *mut u8);
    fn MPI_Allreduce(data: *const f64, into: *mut f64, count: c_int, of: Handle, op: Handle, comm: Handle);
}

struct C;

impl World for C {
    fn place(&self) -> (u32, u32) {
        let (mut rank, mut size) = (0, 0);
        MPI_Comm_rank(WORLD, &mut rank);
        MPI_Comm_size(WORLD, &mut size);
        (rank, size)
    }

    fn send(&self, data: &[f64], to: u32) {
        // SAFETY: the count is the slice's.
        unsafe { MPI_Send(data.as_ptr(), data.len() as _, DOUBLE, to, 0, WORLD) }
    }

    fn receive(&self, into: &mut [f64], from: u32) {
        // SAFETY: the count is the slice's, and a null status is ignored.
        unsafe { MPI_Recv(into.as_mut_ptr(), into.len() as _, DOUBLE, from, 0, WORLD, null_mut()) }
    }

    fn exchange(&self, data: &[f64], into: &mut [f64], len: usize, partner: u32) {
        let (mut requests, mut count) = ([MaybeUninit::<Handle>::uninit(); 2 * WINDOW], 0);
        // SAFETY: each count is its block's, and the requests that are written all complete in this call.
        unsafe {
            for block in into.chunks_mut(len) {
                let request = requests[count].as_mut_ptr();
                MPI_Irecv(block.as_mut_ptr(), block.len() as _, DOUBLE, partner, 0, WORLD, request);
                count += 1;
            }
            for block in data.chunks(len) {
                let request = requests[count].as_mut_ptr();
                MPI_Isend(block.as_ptr(), block.len() as _, DOUBLE, partner, 0, WORLD, request);
                count += 1;
            }
            MPI_Waitall(count as _, requests.as_mut_ptr().cast(), null_mut());
        }
    }

    fn sum(&self, data: &[f64], into: &mut [f64]) {
        // SAFETY: both slices hold the count.
        unsafe {
            MPI_Allreduce(
                data.as_ptr(),
                into.as_mut_ptr(),
                data.len().min(into.len()) as _,
                DOUBLE,
                SUM,
                WORLD,
            )
        }
    }

    fn barrier(&self) {
        MPI_Barrier(WORLD);
    }

    fn duplicate(&self) {
        let mut duplicate = 0;
        MPI_Comm_dup(WORLD, &mut duplicate);
        MPI_Comm_free(&mut duplicate);
    }
}

fn main() {
    MPI_Init(None, None);
    weft_bench_rust::main(&C);
    MPI_Finalize();
}
