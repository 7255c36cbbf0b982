//! The ways in which PEs find each other.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Deref;
use std::sync::Arc;

use weft_boot::{Job, UniqueId};
use weft_engine::{Engine, Group};
use weft_host::settings::Settings;

use crate::error::{Error, Result};

/// The engine under a world.
pub enum Session {
    /// The process's, which MPI and OpenSHMEM use too.
    Shared(&'static Engine),
    /// One for PEs that are not, or not known to be, ranks of one Weft job.
    Own(Arc<Engine>),
}

impl Deref for Session {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        match self {
            Self::Shared(engine) => engine,
            Self::Own(engine) => engine,
        }
    }
}

impl Session {
    /// All ranks of the launcher's job, which are also OpenSHMEM's PEs.
    pub fn of_job() -> Result<(Self, Group)> {
        let engine = weft_process::open()?;
        Ok((Self::Shared(engine), engine.world()))
    }

    pub fn of_id(id: &UniqueId, rank: u32, size: u32) -> Result<(Self, Group)> {
        let engine = Engine::join(&Job::meet(id, rank, size)?, &Settings::from_env()?)?;
        let group = engine.world();
        Ok((Self::Own(engine), group))
    }

    /// The ranks of a communicator of whichever MPI library the program runs on, Weft or another.
    ///
    /// # Safety
    /// `comm` points to a live `MPI_Comm`.
    pub unsafe fn of_communicator(comm: *const c_void) -> Result<(Self, Group)> {
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct Card {
            id: UniqueId,
            /// The rank's number in Weft's job, or `u32::MAX` under another MPI.
            peer: u32,
        }

        let peer = weft_process::rank().unwrap_or(u32::MAX);
        let id = if peer == u32::MAX { UniqueId::draw() } else { UniqueId::for_this_node() }?;
        // SAFETY: by the caller's contract; a card is plain data.
        let (rank, cards) = unsafe { mpi_allgather(comm, Card { id, peer })? };
        if cards.iter().any(|card| card.peer == u32::MAX) {
            return Self::of_id(&cards[0].id, rank, cards.len() as u32);
        }
        Ok((Self::of_job()?.0, Group::new(cards.iter().map(|card| card.peer).collect())))
    }

    pub fn close(&self) -> Result {
        match self {
            Self::Shared(_) => weft_process::close(),
            Self::Own(engine) => engine.finish()?,
        }
        Ok(())
    }
}

/// # Safety
/// If the program has this symbol, it has the type `T`, which is as wide as a pointer.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: by the caller's contract.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// This rank's number, and every rank's card.
///
/// # Safety
/// `comm` points to a live `MPI_Comm`, and `T` is plain data.
unsafe fn mpi_allgather<T: Copy>(comm: *const c_void, card: T) -> Result<(u32, Vec<T>)> {
    // MPICH's handles are integers, which travel in the same registers as the others' pointers.
    type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    type Query = unsafe extern "C" fn(usize, *mut c_int) -> c_int;
    type Allgather<T> = unsafe extern "C" fn(*const T, c_int, usize, *mut T, c_int, usize, usize) -> c_int;
    const STANDARD_BYTE: usize = 0x247;
    const MPICH_BYTE: usize = 0x4c00_010d;

    let missing = || Error::Invalid("the program has no MPI library".into());
    let succeed = |code| (code == 0).then_some(()).ok_or(Error::Invalid(format!("MPI gave error {code}")));
    // SAFETY: the types are those of the MPI standard, and `cards` has room for every rank's.
    unsafe {
        let (mut major, mut rank, mut size) = (-1, 0, 0);
        if let Some(version) = symbol::<Version>(c"MPI_Abi_get_version") {
            version(&mut major, &mut 0);
        }
        let (byte, comm) = match symbol::<usize>(c"ompi_mpi_byte") {
            _ if major > 0 => (STANDARD_BYTE, *comm.cast::<usize>()),
            Some(byte) => (byte, *comm.cast::<usize>()),
            None => (MPICH_BYTE, *comm.cast::<u32>() as usize),
        };
        succeed(symbol::<Query>(c"MPI_Comm_rank").ok_or_else(missing)?(comm, &mut rank))?;
        succeed(symbol::<Query>(c"MPI_Comm_size").ok_or_else(missing)?(comm, &mut size))?;
        let (mut cards, len) = (vec![card; size as usize], size_of::<T>() as c_int);
        let allgather = symbol::<Allgather<T>>(c"MPI_Allgather").ok_or_else(missing)?;
        succeed(allgather(&card, len, byte, cards.as_mut_ptr(), len, byte, comm))?;
        Ok((rank as u32, cards))
    }
}
