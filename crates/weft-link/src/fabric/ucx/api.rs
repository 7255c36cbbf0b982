//! The part of UCX's UCP interface that Weft uses, as of version 1.10. A mask in each structure says which
//! fields are there, so later ones are left out.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::fabric::layout::declare;

pub const LIBRARY: &str = "libucp.so.0";

pub type Handle = *mut c_void;
pub type Status = i8;
/// Null if the operation is over, a negative [`Status`] if it failed, or else a request.
pub type Request = *mut c_void;

declare! {
    const UCS_OK: Status = 0;
    const UCS_INPROGRESS: Status = 1;
    const UCS_ERR_LAST: isize = -100;
    const UCS_THREAD_MODE_SERIALIZED: c_uint = 1;
    const UCS_MEMORY_TYPE_HOST: c_uint = 0;
    const UCS_MEMORY_TYPE_CUDA: c_uint = 1;
    const UCP_PARAM_FIELD_FEATURES: u64 = 1;
    const UCP_FEATURE_TAG: u64 = 1;
    const UCP_FEATURE_RMA: u64 = 1 << 1;
    const UCP_FEATURE_WAKEUP: u64 = 1 << 4;
    const UCP_ATTR_FIELD_MEMORY_TYPES: u64 = 1 << 2;
    const UCP_WORKER_PARAM_FIELD_THREAD_MODE: u64 = 1;
    const UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: u64 = 1;
    const UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: u64 = 1 << 1;
    const UCP_EP_PARAM_FIELD_ERR_HANDLER: u64 = 1 << 2;
    const UCP_ERR_HANDLING_MODE_PEER: c_uint = 1;
    const UCP_EP_CLOSE_FLAG_FORCE: u32 = 1;
    const UCP_MEM_MAP_PARAM_FIELD_ADDRESS: u64 = 1;
    const UCP_MEM_MAP_PARAM_FIELD_LENGTH: u64 = 1 << 1;
    const UCP_OP_ATTR_FIELD_CALLBACK: u32 = 1 << 1;
    const UCP_OP_ATTR_FIELD_USER_DATA: u32 = 1 << 2;
    const UCP_OP_ATTR_FIELD_FLAGS: u32 = 1 << 4;
    const UCP_OP_ATTR_FIELD_MEMORY_TYPE: u32 = 1 << 6;
    const UCP_OP_ATTR_FIELD_MEMH: u32 = 1 << 8;
    const UCP_OP_ATTR_FLAG_NO_IMM_CMPL: u32 = 1 << 16;

    struct Params = "ucp_params_t" {
        field_mask: u64,
        features: u64,
        _unused: [u64; 8],
    }
    struct ContextAttr = "ucp_context_attr_t" {
        field_mask: u64,
        request_size: usize,
        thread_mode: c_uint,
        memory_types: u64,
    }
    struct WorkerParams = "ucp_worker_params_t" {
        field_mask: u64,
        thread_mode: c_uint,
        _unused: [u64; 24],
    }
    struct ErrorHandler = "ucp_err_handler_t" {
        cb: Option<extern "C" fn(*mut c_void, Handle, Status)>,
        arg: *mut c_void,
    }
    struct EndpointParams = "ucp_ep_params_t" {
        field_mask: u64,
        address: *const u8,
        err_mode: c_uint,
        err_handler: ErrorHandler,
        _unused: [u64; 8],
    }
    struct MapParams = "ucp_mem_map_params_t" {
        field_mask: u64,
        address: *mut u8,
        length: usize,
        _unused: [u64; 4],
    }
    struct RequestParam = "ucp_request_param_t" {
        op_attr_mask: u32,
        flags: u32,
        request: Request,
        cb: *const c_void,
        datatype: u64,
        user_data: *const c_void,
        reply_buffer: *mut c_void,
        memory_type: c_uint,
        recv_info: *mut c_void,
        memh: Handle,
    }
    struct Received = "ucp_tag_recv_info_t" {
        sender_tag: u64,
        length: usize,
    }
}

weft_dynamic::table! {
    Api {
        fn ucs_status_string(Status) -> *const c_char;
        fn ucp_get_version_string() -> *const c_char;
        fn ucp_config_read(*const c_char, *const c_char, *mut Handle) -> Status;
        fn ucp_config_release(Handle);
        fn ucp_init_version(c_uint, c_uint, *const Params, Handle, *mut Handle) -> Status;
        fn ucp_cleanup(Handle);
        fn ucp_context_query(Handle, *mut ContextAttr) -> Status;
        fn ucp_context_print_info(Handle, *mut libc::FILE);
        fn ucp_worker_create(Handle, *const WorkerParams, *mut Handle) -> Status;
        fn ucp_worker_destroy(Handle);
        fn ucp_worker_get_address(Handle, *mut *mut u8, *mut usize) -> Status;
        fn ucp_worker_release_address(Handle, *mut u8);
        fn ucp_worker_get_efd(Handle, *mut c_int) -> Status;
        fn ucp_worker_arm(Handle) -> Status;
        fn ucp_worker_progress(Handle) -> c_uint;
        fn ucp_ep_create(Handle, *const EndpointParams, *mut Handle) -> Status;
        fn ucp_ep_close_nbx(Handle, *const RequestParam) -> Request;
        fn ucp_ep_flush_nbx(Handle, *const RequestParam) -> Request;
        fn ucp_mem_map(Handle, *const MapParams, *mut Handle) -> Status;
        fn ucp_mem_unmap(Handle, Handle) -> Status;
        fn ucp_rkey_pack(Handle, Handle, *mut *mut u8, *mut usize) -> Status;
        fn ucp_rkey_buffer_release(*mut u8);
        fn ucp_ep_rkey_unpack(Handle, *const u8, *mut Handle) -> Status;
        fn ucp_rkey_destroy(Handle);
        fn ucp_tag_send_nbx(Handle, *const u8, usize, u64, *const RequestParam) -> Request;
        fn ucp_tag_recv_nbx(Handle, *mut u8, usize, u64, u64, *const RequestParam) -> Request;
        fn ucp_put_nbx(Handle, *const u8, usize, u64, Handle, *const RequestParam) -> Request;
        fn ucp_get_nbx(Handle, *mut u8, usize, u64, Handle, *const RequestParam) -> Request;
        fn ucp_request_cancel(Handle, Request);
        fn ucp_request_free(Request);
    }
}
