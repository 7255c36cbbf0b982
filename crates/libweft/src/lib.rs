//! `libweft.so`. All fronts live in this one library, so that a process that uses several has one
//! engine. It exports only names that start with `weft_`; programs reach it through the facades.

mod paths;

use weft_mpi as _;
use weft_nccl as _;
use weft_nvshmem as _;
use weft_shmem as _;
