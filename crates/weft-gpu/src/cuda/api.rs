//! The functions of the CUDA driver that Weft calls, found at run time.

use std::ffi::{c_char, c_void};
use std::ops::Deref;
use std::sync::LazyLock;

pub(super) use weft_dynamic::fetch;
use weft_dynamic::{Library, Refusal, checked};

use crate::Error;
use crate::driver::Handle;

/// The name under which CUDA's runtime loads the driver too. Plain `libcuda.so` is often a toolkit's
/// stub, which would make every GPU pointer look like host memory.
const LIBRARY: &str = "libcuda.so.1";

/// A context, stream, module, function or graph: opaque, and as wide as a pointer.
pub(super) type Object = usize;

pub(super) const NOT_READY: i32 = 600;

// CUpointer_attribute
pub(super) const CONTEXT: u32 = 1;
pub(super) const MEMORY_TYPE: u32 = 2;
pub(super) const SYNC_MEMOPS: u32 = 6;
pub(super) const BUFFER_ID: u32 = 7;
pub(super) const DEVICE_ORDINAL: u32 = 9;
pub(super) const IPC_CAPABLE: u32 = 10;
pub(super) const RANGE_START: u32 = 11;
pub(super) const RANGE_SIZE: u32 = 12;

// CUmemorytype
pub(super) const DEVICE: u32 = 2;
pub(super) const UNIFIED: u32 = 4;

// CUdevice_attribute
pub(super) const MULTIPROCESSORS: u32 = 16;
pub(super) const MPS_ENABLED: u32 = 133;

// Flags
pub(super) const STREAM_NON_BLOCKING: u32 = 1;
pub(super) const CAPTURE_RELAXED: u32 = 2;
pub(super) const IPC_LAZY_PEER_ACCESS: u32 = 1;
pub(super) const REGISTER_DEVICE_MAP: u32 = 2;
pub(super) const CONTEXT_SYNC_MEMOPS: u32 = 0x80;

/// `CUipcMemHandle`, which is passed by value.
#[repr(C)]
pub(super) struct IpcHandle(pub Handle);

/// One side of a `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Rows {
    x: usize,
    y: usize,
    memory_type: u32,
    host: usize,
    address: u64,
    array: Object,
    pitch: usize,
}

impl Rows {
    pub(super) fn new((address, pitch): (u64, usize)) -> Self {
        Self { memory_type: UNIFIED, address, pitch, ..Self::default() }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(super) struct Copy2D {
    pub from: Rows,
    pub to: Rows,
    pub width: usize,
    pub height: usize,
}

/// `CUmemAllocationProp`.
#[derive(Default)]
#[repr(C)]
pub(super) struct MemoryProperties {
    pub kind: u32,
    pub handle_kinds: u32,
    pub location: [u32; 2],
    pub rest: [u64; 2],
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(super) struct KernelNode {
    pub function: Object,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: *const *const c_void,
    pub extra: usize,
}

impl KernelNode {
    /// It points to `arguments`, which must outlive its use.
    pub(super) fn new(function: Object, [blocks, threads]: [u32; 2], arguments: &[*const c_void]) -> Self {
        let (grid, block) = ([blocks, 1, 1], [threads, 1, 1]);
        Self { function, grid, block, shared_bytes: 0, arguments: arguments.as_ptr(), extra: 0 }
    }
}

/// `CUlaunchConfig`, whose attribute is an id and then a value.
#[repr(C)]
pub(super) struct LaunchConfig<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Object,
    pub attributes: &'a [u64; 9],
    pub count: u32,
}

checked! { Functions: Error {
    cuGetErrorName(status: i32, name: *mut *const c_char);
    cuPointerGetAttributes(count: u32, attributes: *const u32, values: *const *mut u64, address: u64);
    cuPointerSetAttribute(value: *const u32, attribute: u32, address: u64);
    cuDeviceGetAttribute(value: *mut u32, attribute: u32, device: u32);
    cuDeviceGetUuid_v2(uuid: *mut u128, device: u32);
    cuDeviceTotalMem_v2(bytes: *mut u64, device: u32);
    cuDevicePrimaryCtxRetain(context: *mut Object, device: u32);
    cuCtxGetCurrent(context: *mut Object);
    cuCtxGetDevice(device: *mut u32);
    cuCtxGetFlags(flags: *mut u32);
    cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
    cuCtxPushCurrent_v2(context: Object);
    cuCtxPopCurrent_v2(context: *mut Object);
    cuStreamCreateWithPriority(stream: *mut Object, flags: u32, priority: i32);
    cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    cuStreamIsCapturing(stream: Object, status: *mut u32);
    cuStreamQuery(stream: Object);
    cuStreamSynchronize(stream: Object);
    cuStreamDestroy_v2(stream: Object);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostRegister_v2(host: *mut u8, bytes: usize, flags: u32);
    cuMemHostGetDevicePointer_v2(address: *mut u64, host: *mut u8, flags: u32);
    cuMemHostUnregister(host: *mut u8);
    cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Object);
    cuMemcpy2DAsync_v2(copy: *const Copy2D, stream: Object);
    cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64);
    cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, flags: u32);
    cuIpcCloseMemHandle(address: u64);
    cuModuleLoadData(module: *mut Object, image: *const u8);
    cuModuleGetFunction(function: *mut Object, module: Object, name: *const c_char);
    cuModuleUnload(module: Object);
    cuLaunchKernel(
        function: Object, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Object, arguments: *const *const c_void, extra: usize
    );
    cuLaunchKernelEx(config: &LaunchConfig, function: Object, arguments: *const *const c_void, extra: usize);
    cuStreamBatchMemOp_v2(stream: Object, count: u32, operations: *mut [u64; 6], flags: u32);
    cuStreamGetCaptureInfo_v2(
        stream: Object, status: *mut u32, id: *mut u64, graph: *mut Object, nodes: *mut usize, count: *mut usize
    );
    cuStreamWaitEvent(stream: Object, event: Object, flags: u32);
    cuEventCreate(event: *mut Object, flags: u32);
    cuEventRecord(event: Object, stream: Object);
    cuEventQuery(event: Object);
    cuEventSynchronize(event: Object);
    cuEventDestroy_v2(event: Object);
    cuGraphCreate(graph: *mut Object, flags: u32);
    cuGraphAddKernelNode(node: *mut Object, graph: Object, after: usize, count: usize, kernel: *const KernelNode);
    cuGraphInstantiateWithFlags(executable: *mut Object, graph: Object, flags: u64);
    cuGraphLaunch(executable: Object, stream: Object);
    cuGraphExecDestroy(executable: Object);
    cuGraphDestroy(graph: Object);
    cuInit(flags: u32);
    cuDeviceGetCount(count: *mut u32);
    cuDeviceGetP2PAttribute(value: *mut u32, attribute: u32, from: u32, to: u32);
    cuCtxGetApiVersion(context: Object, version: *mut u32);
    cuCtxSetCurrent(context: Object);
    cuCtxSynchronize();
    cuCtxCreate_v2(context: *mut Object, flags: u32, device: u32);
    cuCtxDestroy_v2(context: Object);
    cuStreamWriteValue32_v2(stream: Object, address: u64, value: u32, flags: u32);
    cuStreamWriteValue64_v2(stream: Object, address: u64, value: u64, flags: u32);
    cuMemAddressReserve(address: *mut u64, bytes: usize, alignment: usize, hint: u64, flags: u64);
    cuMemAddressFree(address: u64, bytes: usize);
    cuMemCreate(memory: *mut u64, bytes: usize, properties: *const MemoryProperties, flags: u64);
    cuMemRetainAllocationHandle(memory: *mut u64, address: u64);
    cuMemExportToShareableHandle(descriptor: *mut i32, memory: u64, kind: u32, flags: u64);
    cuMemImportFromShareableHandle(memory: *mut u64, descriptor: usize, kind: u32);
    cuMemRelease(memory: u64);
    cuMemMap(address: u64, bytes: usize, offset: usize, memory: u64, flags: u64);
    cuMemSetAccess(address: u64, bytes: usize, access: *const [u32; 3], count: usize);
    cuMemUnmap(address: u64, bytes: usize);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Object);
    cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: Object, name: *const c_char);
    cuFuncGetAttribute(value: *mut u32, attribute: u32, function: Object);
}}

checked! { Since12_0: Error { cuLibraryGetModule(module: *mut Object, library: Object); } }
checked! { Since12_1: Error { cuCtxSetFlags(flags: u32); } }

pub(super) struct Api {
    functions: Functions,
    pub since_12_0: Option<Since12_0>,
    pub since_12_1: Option<Since12_1>,
}

impl Deref for Api {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { function, code }: Refusal) -> Self {
        let mut name = std::ptr::null();
        // SAFETY: the driver points `name` at a static string, or makes it null.
        let name = Api::get().map(|api| unsafe {
            (api.cuGetErrorName)(code, &mut name);
            weft_dynamic::text(name)
        });
        let cause = name.filter(|name| !name.is_empty()).unwrap_or_else(|| format!("CUDA error {code}"));
        Self::Call { call: function, cause }
    }
}

impl Api {
    /// The driver, if one is installed.
    pub(super) fn get() -> Option<&'static Self> {
        static API: LazyLock<Option<Api>> = LazyLock::new(|| {
            // SAFETY: loading the driver starts nothing.
            let library = &unsafe { Library::open(LIBRARY) }.ok()?;
            let (since_12_0, since_12_1) = (Since12_0::of(library).ok(), Since12_1::of(library).ok());
            Some(Api { functions: Functions::of(library).ok()?, since_12_0, since_12_1 })
        });
        API.as_ref()
    }

    /// Runs calls that would otherwise spoil the capture of some other stream.
    pub(super) fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let mut mode = CAPTURE_RELAXED;
        // SAFETY: this changes only the thread's own mode, and then changes it back.
        unsafe {
            self.cuThreadExchangeStreamCaptureMode(&mut mode)?;
            let result = calls();
            self.cuThreadExchangeStreamCaptureMode(&mut mode).and(result)
        }
    }

    /// Attributes of the memory at `address`. They are zero for host memory, and while CUDA is not running.
    #[inline]
    pub(super) fn attributes<const N: usize>(&self, address: u64, which: [u32; N]) -> [u64; N] {
        const { assert!(cfg!(target_endian = "little"), "narrower values are read from the low bytes") };
        let mut values = [0; N];
        let places = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: no attribute that is asked for here is wider than its place.
        unsafe { (self.cuPointerGetAttributes)(N as u32, which.as_ptr(), places.as_ptr(), address) };
        values
    }
}
