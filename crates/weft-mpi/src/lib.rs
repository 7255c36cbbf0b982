//! MPI's C and Fortran interfaces, for the standard ABI, MPICH's and Open MPI's. It converts and checks arguments
//! and calls the engine; it holds no protocol and no algorithm.
//!
//! From the top down:
//! - `entry` is generated from the table in `weft-mpi-gen`, and is all that exists once per ABI.
//! - `fortran` takes arguments from Fortran to the same functions.
//! - `calls` has one safe function for each of MPI's, in the module that the table names.
//! - `objects` are what handles refer to.
//! - `args` are the functions' arguments. The program's pointers go no further than these.
//! - `registry` turns handles into objects, and `abi` has the constants.

mod abi;
mod args;
mod boundary;
mod calls;
mod entry;
mod error;
mod fortran;
mod objects;
mod registry;

use weft_process as runtime;
