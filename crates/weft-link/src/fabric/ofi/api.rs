//! The part of libfabric's interface that Weft uses, as of version 1.11. Most of its functions are inline
//! in its headers, and call through these tables.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::fabric::layout::declare;

pub const LIBRARY: &str = "libfabric.so.1";

pub const VERSION: u32 = 1 << 16 | 11;

/// The context of an operation.
type Context = *mut c_void;
type Open<A, T> = unsafe extern "C" fn(*mut Domain, *mut A, *mut *mut T, Context) -> c_int;

declare! {
    const FI_RMA: u64 = 1 << 2;
    const FI_TAGGED: u64 = 1 << 3;
    const FI_READ: u64 = 1 << 8;
    const FI_WRITE: u64 = 1 << 9;
    const FI_RECV: u64 = 1 << 10;
    const FI_SEND: u64 = 1 << 11;
    const FI_REMOTE_READ: u64 = 1 << 12;
    const FI_REMOTE_WRITE: u64 = 1 << 13;
    const FI_COMPLETION: u64 = 1 << 24;
    const FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    const FI_HMEM: u64 = 1 << 47;
    const FI_CONTEXT: u64 = 1 << 59;
    const FI_CONTEXT2: u64 = 1 << 52;
    const FI_ORDER_SAS: u64 = 1 << 8;
    const FI_MR_LOCAL: c_int = 1 << 2;
    const FI_MR_VIRT_ADDR: c_int = 1 << 4;
    const FI_MR_ALLOCATED: c_int = 1 << 5;
    const FI_MR_PROV_KEY: c_int = 1 << 6;
    const FI_MR_ENDPOINT: c_int = 1 << 9;
    const FI_MR_HMEM: c_int = 1 << 10;
    const FI_SOCKADDR_IN: u32 = 2;
    const FI_SOCKADDR_IN6: u32 = 3;
    const FI_EP_RDM: c_uint = 3;
    const FI_THREAD_DOMAIN: c_uint = 3;
    const FI_RM_ENABLED: c_uint = 2;
    const FI_CQ_FORMAT_MSG: c_uint = 2;
    const FI_WAIT_NONE: c_uint = 0;
    const FI_WAIT_FD: c_uint = 3;
    const FI_HMEM_SYSTEM: c_uint = 0;
    const FI_HMEM_CUDA: c_uint = 1;
    const FI_GETWAIT: c_int = 5;
    const FI_ENABLE: c_int = 6;
    const FI_EAGAIN: isize = 11;
    const FI_EAVAIL: isize = 259;

    struct Info = "struct fi_info" {
        next: *mut Info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *const u8,
        dest_addr: *const u8,
        handle: *mut Fid,
        tx_attr: *mut QueueAttr,
        rx_attr: *mut QueueAttr,
        ep_attr: *mut EndpointAttr,
        domain_attr: *mut DomainAttr,
        fabric_attr: *mut FabricAttr,
    }
    struct QueueAttr = "struct fi_tx_attr" {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
    }
    struct EndpointAttr = "struct fi_ep_attr" {
        r#type: c_uint,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
    }
    struct DomainAttr = "struct fi_domain_attr" {
        domain: *mut Domain,
        name: *const c_char,
        threading: c_uint,
        control_progress: c_uint,
        data_progress: c_uint,
        resource_mgmt: c_uint,
        av_type: c_uint,
        mr_mode: c_int,
        mr_key_size: usize,
    }
    struct FabricAttr = "struct fi_fabric_attr" {
        fabric: *mut Fabric,
        name: *const c_char,
        prov_name: *const c_char,
    }

    struct Fid = "struct fid" {
        fclass: usize,
        context: Context,
        ops: &'static FidOps,
    }
    struct FidOps = "struct fi_ops" {
        size: usize,
        close: unsafe extern "C" fn(*mut Fid) -> c_int,
        bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut Fid, c_int, *mut c_void) -> c_int,
    }
    struct Fabric = "struct fid_fabric" {
        fid: Fid,
        ops: &'static FabricOps,
    }
    struct FabricOps = "struct fi_ops_fabric" {
        size: usize,
        domain: unsafe extern "C" fn(*mut Fabric, *mut Info, *mut *mut Domain, Context) -> c_int,
        _others: [usize; 3],
        trywait: unsafe extern "C" fn(*mut Fabric, *mut *mut Fid, c_int) -> c_int,
    }
    struct Domain = "struct fid_domain" {
        fid: Fid,
        ops: &'static DomainOps,
        mr: &'static RegionOps,
    }
    struct DomainOps = "struct fi_ops_domain" {
        size: usize,
        av_open: Open<VectorAttr, Vector>,
        cq_open: Open<CqAttr, Cq>,
        endpoint: Open<Info, Ep>,
    }

    struct RegionOps = "struct fi_ops_mr" {
        _others: [usize; 3],
        regattr: unsafe extern "C" fn(*mut Fid, *const RegionAttr, u64, *mut *mut Region) -> c_int,
    }
    struct RegionAttr = "struct fi_mr_attr" {
        mr_iov: *const libc::iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        _others: [usize; 3],
        iface: c_uint,
        device: u64,
        _later: [usize; 8],
    }
    struct Region = "struct fid_mr" {
        fid: Fid,
        mem_desc: *mut c_void,
        key: u64,
    }

    struct VectorAttr = "struct fi_av_attr" {
        r#type: c_uint,
        _others: [usize; 8],
    }
    struct Vector = "struct fid_av" {
        fid: Fid,
        ops: &'static VectorOps,
    }
    struct VectorOps = "struct fi_ops_av" {
        size: usize,
        insert: unsafe extern "C" fn(*mut Vector, *const u8, usize, *mut u64, u64, Context) -> c_int,
    }

    struct CqAttr = "struct fi_cq_attr" {
        size: usize,
        flags: u64,
        format: c_uint,
        wait_obj: c_uint,
        _others: [usize; 4],
    }
    struct Cq = "struct fid_cq" {
        fid: Fid,
        ops: &'static CqOps,
    }
    struct CqOps = "struct fi_ops_cq" {
        size: usize,
        read: unsafe extern "C" fn(*mut Cq, *mut Entry, usize) -> isize,
        readfrom: usize,
        readerr: unsafe extern "C" fn(*mut Cq, *mut ErrorEntry, u64) -> isize,
    }
    struct Entry = "struct fi_cq_msg_entry" {
        op_context: Context,
        flags: u64,
        len: usize,
    }
    struct ErrorEntry = "struct fi_cq_err_entry" {
        op_context: Context,
        _others: [usize; 6],
        err: c_int,
        _later: [usize; 8],
    }

    struct Ep = "struct fid_ep" {
        fid: Fid,
        ops: &'static EpOps,
        cm: &'static NameOps,
        msg: usize,
        rma: &'static RmaOps,
        tagged: &'static TaggedOps,
    }
    struct EpOps = "struct fi_ops_ep" {
        size: usize,
        cancel: unsafe extern "C" fn(*mut Fid, Context) -> isize,
    }
    struct NameOps = "struct fi_ops_cm" {
        _others: [usize; 2],
        getname: unsafe extern "C" fn(*mut Fid, *mut u8, *mut usize) -> c_int,
    }
    struct TaggedOps = "struct fi_ops_tagged" {
        size: usize,
        recv: unsafe extern "C" fn(*mut Ep, *mut u8, usize, *mut c_void, u64, u64, u64, Context) -> isize,
        _others: [usize; 2],
        send: unsafe extern "C" fn(*mut Ep, *const u8, usize, *mut c_void, u64, u64, Context) -> isize,
    }
    struct RmaOps = "struct fi_ops_rma" {
        _reads: [usize; 3],
        readmsg: unsafe extern "C" fn(*mut Ep, *const RmaMessage, u64) -> isize,
        _writes: [usize; 2],
        writemsg: unsafe extern "C" fn(*mut Ep, *const RmaMessage, u64) -> isize,
    }
    struct RmaMessage = "struct fi_msg_rma" {
        msg_iov: *const libc::iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const RmaRun,
        rma_iov_count: usize,
        context: Context,
        data: u64,
    }
    struct RmaRun = "struct fi_rma_iov" {
        addr: u64,
        len: usize,
        key: u64,
    }
}

weft_dynamic::table! {
    Api {
        fn fi_version() -> u32;
        fn fi_strerror(c_int) -> *const c_char;
        fn fi_dupinfo(*const Info) -> *mut Info;
        fn fi_freeinfo(*mut Info);
        fn fi_getinfo(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int;
        fn fi_fabric(*mut FabricAttr, *mut *mut Fabric, Context) -> c_int;
    }
}
