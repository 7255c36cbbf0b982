//! Starting and ending, and telling the program's modules about the job.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use parking_lot::Mutex;
use weft_boot::UniqueId;

use super::{Call, PE, WORLD, or_abort, or_status, pe, world};
use crate::boot::Session;
use crate::error::{Error, Result};
use crate::layout::{REVISION, State};
use crate::pe::{Options, Pe};
use crate::service::{News, Service};
use crate::world::World;

const WITH_MPI_COMM: c_uint = 2;
const WITH_SHMEM: c_uint = 4;
const WITH_UNIQUE_ID: c_uint = 8;

/// `nvshmemx_uniqueid_t`. The version is zero until an id has been drawn.
#[repr(C)]
struct Id {
    version: c_int,
    id: UniqueId,
}

/// `nvshmemx_init_attr_t`.
#[repr(C)]
struct Attributes {
    version: c_int,
    mpi_comm: *const c_void,
    inner_versions: [usize; 2],
    id: *const Id,
    rank: c_int,
    size: c_int,
}

/// Copies the state into one translation unit's module.
type Fill = unsafe extern "C" fn(*const State);

struct Life {
    /// Calls to initialise that no finalisation has matched.
    users: usize,
    service: Option<Service>,
}

static LIFE: Mutex<Life> = Mutex::new(Life { users: 0, service: None });
/// Apart from `LIFE`, because units come and go under the loader's lock.
static UNITS: Mutex<Vec<Fill>> = Mutex::new(Vec::new());

pub(super) fn tell(news: News) {
    match news {
        News::Advice(advice) => weft_process::say(advice),
        News::End(status, why) => weft_process::abort(status, &why),
    }
}

pub(super) fn start_gpu() -> Result<Arc<Pe>> {
    let mut life = LIFE.lock();
    if let Some(pe) = &*PE.read() {
        return Ok(pe.clone());
    }
    let pe = Arc::new(Pe::start(world()?, weft_gpu::device::open()?.into(), &Options::from_env()?)?);
    life.service = Some(Service::start(pe.clone(), tell)?);
    let units = UNITS.lock();
    // SAFETY: a unit stays loaded while it is listed.
    units.iter().for_each(|fill| unsafe { fill(&pe.state) });
    pe.device.synchronise(None)?;
    Ok(PE.write().insert(pe).clone())
}

/// # Safety
/// The attributes hold what `flags` says.
unsafe fn meet(flags: c_uint, attributes: Option<&Attributes>) -> Result<World> {
    let lacking = |what| Error::Invalid(format!("the attributes hold no {what}"));
    World::new(match flags {
        0 | WITH_SHMEM => Session::of_job()?,
        WITH_MPI_COMM => {
            let comm = attributes.map(|given| given.mpi_comm).filter(|comm| !comm.is_null());
            // SAFETY: by the caller's contract.
            unsafe { Session::of_communicator(comm.ok_or_else(|| lacking("communicator"))?)? }
        }
        WITH_UNIQUE_ID => {
            // SAFETY: by the caller's contract.
            let given =
                attributes.and_then(|given| Some((unsafe { given.id.as_ref()? }, given.rank, given.size)));
            let given = given.filter(|&(id, rank, size)| id.version == REVISION && (0..size).contains(&rank));
            let (id, rank, size) =
                given.ok_or_else(|| lacking("id from nvshmemx_get_uniqueid with a rank below the size"))?;
            Session::of_id(&id.id, rank as u32, size as u32)?
        }
        _ => {
            return Err(Error::Invalid(format!(
                "the flags, {flags:#x}, name no one way to start that Weft has"
            )));
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_nvshmem_init(call: Call, flags: c_uint, attributes: Option<&Attributes>) -> c_int {
    or_abort(call, || {
        let mut life = LIFE.lock();
        life.users += 1;
        if life.users == 1 {
            Options::from_env()?;
            // SAFETY: NVSHMEM's contract.
            *WORLD.write() = Some(Arc::new(unsafe { meet(flags, attributes)? }));
            drop(life);
            if world()?.gather([weft_gpu::device::is_chosen().into()])?.iter().all(|chosen| *chosen == [1]) {
                pe()?;
            }
        } else if weft_gpu::device::is_chosen() {
            // Programs call again, once they have chosen a GPU, to finish the start.
            drop(life);
            pe()?;
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_start_gpu(call: Call) {
    or_abort(call, || pe().map(drop));
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_finalize(call: Call) {
    or_abort(call, || {
        let mut life = LIFE.lock();
        // As in NVSHMEM, one call too many does no harm.
        let Some(left) = life.users.checked_sub(1) else { return Ok(()) };
        life.users = left;
        if left > 0 {
            return Ok(());
        }
        let started = PE.read().clone();
        if let Some(pe) = started {
            pe.drain()?;
            life.service.take().into_iter().for_each(Service::stop);
            PE.write().take();
            Arc::into_inner(pe)
                .ok_or_else(|| Error::Invalid("another thread is still in a call".into()))?
                .finish()?;
        }
        world()?.close()?;
        WORLD.write().take();
        Ok(())
    });
}

/// `nvshmemx_init_status_t`.
#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_status() -> c_int {
    PE.read().as_ref().map_or_else(|| world().is_ok().into(), |pe| pe.topology.status)
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_exit(status: c_int) {
    let me = world().map_or(0, |world| world.me());
    tell(News::End(status, format!("PE {me} called nvshmem_global_exit")));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_nvshmem_unique_id(id: *mut Id) -> c_int {
    or_status(c"nvshmemx_get_uniqueid".as_ptr(), || {
        // SAFETY: NVSHMEM's contract.
        UniqueId::draw()
            .map(|drawn| unsafe { id.write(Id { version: REVISION, id: drawn }) })
            .map_err(Error::from)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_nvshmem_add_unit(fill: Fill, revision: c_int) {
    if revision != REVISION {
        weft_process::abort(
            1,
            "this program was compiled with the nvshmem.h of another Weft; compile it again",
        );
    }
    let mut units = UNITS.lock();
    units.push(fill);
    if let Some(pe) = &*PE.read() {
        // SAFETY: the unit is being loaded, and its module has been registered.
        unsafe { fill(&pe.state) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_remove_unit(fill: Fill) {
    UNITS.lock().retain(|&known| !std::ptr::fn_addr_eq(known, fill));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_nvshmem_fill_module(call: Call, handle: usize, is_library: c_int) -> c_int {
    // SAFETY: NVSHMEM's contract.
    or_status(call, || unsafe {
        let pe = pe()?;
        pe.fill_module(if is_library == 0 { handle } else { pe.device.module_of(handle)? })
    })
}
