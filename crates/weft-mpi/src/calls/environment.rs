//! Versions, clocks, addresses and memory (chapter 9).

use std::alloc::{self, Layout};
use std::ptr;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_getres, clock_gettime};
use weft_heap::Heap;
use weft_host::lock::BiasedLock;
use weft_host::segment::PAGE;

use super::prelude::*;

/// `MPIX_GPU_SUPPORT_CUDA`.
const CUDA: isize = 0;
const CACHE_LINE: usize = 64;

/// A block of the shared heap takes a page, so a short one goes there only while there are few.
const FEW_ALLOCATIONS: usize = 1024;

enum Source {
    Shared(&'static Heap),
    Private(Layout),
}

/// What `MPI_Alloc_mem` has handed out.
static ALLOCATIONS: LazyLock<BiasedLock<FxHashMap<usize, Source>>> =
    LazyLock::new(|| BiasedLock::new(FxHashMap::default()));

pub fn get_version(version: Out<Int>, subversion: Out<Int>) -> Result {
    version.set(version.abi().version());
    subversion.give(version.abi().subversion())
}

pub fn abi_get_version(major: Out<Int>, minor: Out<Int>) -> Result {
    major.set(major.abi().abi_version());
    minor.give(major.abi().abi_subversion())
}

pub fn abi_get_info(info: Slot<Info>) -> Result {
    let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"];
    info.create(sizes.into_iter().fold(Info::default(), |info, key| info.with(key, size_of::<i64>())))
}

pub fn get_library_version(version: TextOut, length: Out<Int>) -> Result {
    let room = length.abi().max_library_version_string() as usize;
    length.give(version.write(concat!("Weft ", env!("CARGO_PKG_VERSION")), room)?)
}

pub fn get_processor_name(name: TextOut, length: Out<Int>) -> Result {
    let room = length.abi().max_processor_name() as usize;
    length.give(name.write(rustix::system::uname().nodename().to_bytes(), room)?)
}

/// Weft places no rank by hardware resource, so it names none.
pub fn get_hw_resource_info(info: Slot<Info>) -> Result {
    info.create(Info::default())
}

/// Seconds since about the first call, which keeps a double's digits for the fraction.
pub fn wtime() -> f64 {
    static ORIGIN: LazyLock<i64> = LazyLock::new(|| clock_gettime(ClockId::Monotonic).tv_sec);
    let (origin, now) = (*ORIGIN, clock_gettime(ClockId::Monotonic));
    (now.tv_sec - origin) as f64 + now.tv_nsec as f64 * 1e-9
}

pub fn wtick() -> f64 {
    let tick = clock_getres(ClockId::Monotonic);
    tick.tv_sec as f64 + tick.tv_nsec as f64 * 1e-9
}

/// It exists for profilers to replace.
pub fn pcontrol() -> Result {
    Ok(())
}

pub fn get_address(location: Address, address: Out<Int>) -> Result {
    address.give(location.value)
}

pub fn aint_add(base: Int, displacement: Int) -> isize {
    base.value.wrapping_add(displacement.value)
}

pub fn aint_diff(first: Int, second: Int) -> isize {
    first.value.wrapping_sub(second.value)
}

pub fn alloc_mem(size: Int, info: Handle<Info>, base: Out<Address>) -> Result {
    let asked = info.optional()?.and_then(|info| info.get("mpi_minimum_memory_alignment"));
    let alignment = match asked.map(|text| String::from_utf8_lossy(&text).trim().parse::<usize>()) {
        None => CACHE_LINE,
        Some(Ok(alignment)) if alignment.is_power_of_two() => alignment.max(CACHE_LINE),
        Some(_) => fail!(InfoValue, "mpi_minimum_memory_alignment is not a power of two"),
    };
    let layout = Layout::from_size_align(size.unsigned(Class::Size)?.max(1), alignment);
    match layout.ok().and_then(allocate) {
        Some(address) => base.give(address),
        None => Err(size.refuse(Class::NoMem, "which is more than can be allocated")),
    }
}

/// Prefers the shared heap.
fn allocate(layout: Layout) -> Option<usize> {
    let mut allocations = ALLOCATIONS.lock();
    let heap = Heap::get().ok().filter(|_| layout.size() >= PAGE || allocations.len() < FEW_ALLOCATIONS);
    let shared = heap
        .and_then(|heap| Some((heap.allocate(layout.size(), layout.align(), false)?, Source::Shared(heap))));
    // SAFETY: the size is not zero.
    let (block, source) =
        shared.unwrap_or_else(|| (unsafe { alloc::alloc(layout) }, Source::Private(layout)));
    (!block.is_null())
        .then(|| block.expose_provenance())
        .inspect(|&address| _ = allocations.insert(address, source))
}

pub fn free_mem(base: Address) -> Result {
    let block = ptr::with_exposed_provenance_mut(base.value);
    match ALLOCATIONS.lock().remove(&base.value) {
        // SAFETY: the program is done with it.
        Some(Source::Shared(heap)) => _ = unsafe { heap.free(block) },
        // SAFETY: it was allocated with this layout, and is freed once.
        Some(Source::Private(layout)) => unsafe { alloc::dealloc(block, layout) },
        None if base.value == 0 => {}
        None => return Err(base.parameter.is(Class::Base, "not from MPI_Alloc_mem, or already freed")),
    }
    Ok(())
}

pub fn query_cuda_support() -> bool {
    weft_engine::gpu_support()
}

pub fn other_gpu_support() -> bool {
    false
}

pub fn gpu_query_support(vendor: Int, supported: Out<bool>) -> Result {
    supported.give(vendor.value == CUDA && query_cuda_support())
}
