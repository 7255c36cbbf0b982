//! Starting and ending, and the state in between.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use weft_engine::Engine;
use weft_symmetric::{Members, Team};

use crate::active::ActiveSets;
use crate::call::Call;
use crate::globals::Globals;
use crate::heap::Heap;
use crate::order::Outstanding;
use crate::pointer::Pointer;
use crate::team::{Handle, Teams};
use crate::{entry, environment, order};

const THREAD_MULTIPLE: i32 = 3;

static CURRENT: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());
/// The first call that started the library, and how many such calls await their `shmem_finalize`.
static STARTS: Mutex<Option<(Call, usize)>> = Mutex::new(None);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// This processing element.
pub struct Pe {
    pub engine: &'static Engine,
    pub me: u32,
    pub heap: Heap,
    pub globals: Globals,
    pub outstanding: Outstanding,
    pub teams: Teams,
    pub active_sets: ActiveSets,
    /// The thread level that was asked for. Every level is served.
    pub level: i32,
    /// Whether threads of any PE may call at the same time.
    pub is_threaded: bool,
}

impl Pe {
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: only `shmem_finalize` frees it, and the standard lets no other call overlap that.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    fn open(call: Call, level: i32) -> Self {
        entry::introduce();
        if level == THREAD_MULTIPLE {
            weft_process::watch::allow_threads();
        }
        let engine = call.check(weft_process::open());
        let (size, data) =
            (call.check(environment::heap_size(engine.world().size())), Globals::of_executable());
        let comm = call.check(engine.create(&engine.world(), b"\0OpenSHMEM"));
        engine.name(&comm, "SHMEM_TEAM_WORLD");
        let world = Team::new(Members::all(comm.size()), comm);
        let [[_, size], [_, highest_level], [shortest, longest]] =
            call.check(world.extremes(engine, [size as u64, level as u64, data.len() as u64]));
        let heap = Heap::open(call, engine, &world, size as usize);
        Self {
            engine,
            me: world.comm().rank(),
            globals: Globals::open(call, engine, world.comm(), (shortest == longest).then_some(data)),
            outstanding: Outstanding::default(),
            teams: Teams::new(call, engine, world, &heap),
            heap,
            active_sets: ActiveSets::default(),
            level,
            is_threaded: highest_level == THREAD_MULTIPLE as u64,
        }
    }

    fn close(self, call: Call) {
        self.active_sets.close(self.engine);
        self.teams.close(self.engine);
        for window in [self.globals.window, self.heap.window] {
            call.check(self.engine.close_window(window));
        }
        weft_process::close();
        call.check(weft_process::leave());
    }
}

/// Calls nest, so that a library may start OpenSHMEM inside a program that does too.
pub fn init(call: Call, level: i32) {
    let mut starts = STARTS.lock();
    if let Some((_, count)) = &mut *starts {
        return *count += 1;
    }
    let pe = Pe::open(call, level);
    if pe.me == 0 {
        environment::greet();
    }
    if environment::is_debugging() {
        let path = match (pe.heap.parts.iter().all(|part| part.address != 0), pe.heap.is_shared) {
            (true, _) => "loads and stores",
            (false, true) => "loads and stores on this node, and by messages from others",
            (false, false) => "messages",
        };
        let (heap, data) = (pe.heap.range(), &pe.globals.range);
        weft_process::say(format_args!(
            "PE {}: heap {heap:#x?}, reached by {path}; global variables {data:#x?}",
            pe.me
        ));
    }
    CURRENT.store(Box::into_raw(Box::new(pe)), Release);
    *starts = Some((call, 1));
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(finalize_at_exit, ptr::null_mut()) };
}

pub fn init_thread(call: Call, requested: i32, provided: Pointer<i32>) -> i32 {
    if !(0..=THREAD_MULTIPLE).contains(&requested) {
        call.fail(format_args!("requested is {requested}, which is no SHMEM_THREAD_ level"));
    }
    init(call, requested);
    provided.give(call, call.pe().level);
    0
}

pub fn start_pes(call: Call) {
    if Pe::current().is_none() {
        init(call, 0);
    }
}

pub fn finalize(call: Call) {
    let mut starts = STARTS.lock();
    let Some((_, count)) = &mut *starts else { return };
    *count -= 1;
    order::drain(call);
    // This is no plain barrier, so a PE that is still at one notices.
    let met = Handle::WORLD.set(call).extremes(call.pe().engine, [0]);
    call.check(met.map_err(|error| format!("this PE is exiting, but not all others are: {error}")));
    if *count == 0 {
        *starts = None;
        // SAFETY: `init` made it from a box, and no other call is running.
        unsafe { Box::from_raw(CURRENT.swap(ptr::null_mut(), Acquire)) }.close(call);
    }
}

/// Programs that use `start_pes` never call `shmem_finalize`, and Open MPI lets the others omit it too.
/// A PE that exits with an error waits for nobody, and so ends the job.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    if status == 0 && weft_process::is_rank() {
        while let Some((call, _)) = STARTS.try_lock().and_then(|starts| *starts) {
            finalize(call);
        }
    }
}

pub fn global_exit(status: i32) {
    weft_process::abort(status, &format!("shmem_global_exit was called with status {status}"))
}

pub fn version(call: Call, major: Pointer<i32>, minor: Pointer<i32>) {
    major.give(call, 1);
    minor.give(call, 5);
}

pub fn name(call: Call, name: Pointer<u8>) {
    b"Weft\0".iter().enumerate().for_each(|(index, &letter)| name.write(call, index, letter));
}
