//! UCX, for InfiniBand, RoCE and iWARP.

pub(super) mod api;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::{io, slice};

use weft_dynamic::text;

use self::api::*;
use super::layout::zeroed;
use super::transport::{
    Abilities, Completion, Endpoint, Memory, Operation, Registration, Start, Transport, with_defaults,
};
use crate::Direction;

const DEFAULTS: &[(&str, &str)] = &[
    // The program owns its signals, and its `mmap` and `malloc`.
    ("UCX_HANDLE_ERRORS", "none"),
    ("UCX_DEBUG_SIGNO", "0"),
    ("UCX_MEM_EVENTS", "no"),
    ("UCX_MEMTYPE_CACHE", "no"),
    // Frames must not wait for their receiver, and all that is longer has had its rendezvous.
    ("UCX_RNDV_THRESH", "33000"),
    // Without this, shared memory is passed over for not reporting a dead peer.
    ("UCX_MM_ERROR_HANDLING", "yes"),
    ("UCX_WARN_UNUSED_ENV_VARS", "no"),
];

/// How the names of UCX's RDMA transports start.
const RDMA: &[&str] = &["rc_", "dc_", "ud_", "srd"];

/// The operations whose callback has run: their numbers, statuses and lengths.
type Ended = RefCell<Vec<(usize, Status, usize)>>;

/// What a callback is given.
struct Pending {
    number: usize,
    ended: Rc<Ended>,
    request: Cell<Request>,
    rkey: Cell<Handle>,
}

pub struct Ucx {
    api: Api,
    context: Handle,
    worker: Handle,
    events: RawFd,
    address: Vec<u8>,
    abilities: Abilities,
    /// By number. UCX holds their addresses.
    pending: Vec<Rc<Pending>>,
    ended: Rc<Ended>,
}

// SAFETY: the worker is made for use by any one thread at a time, and calls back only from calls on it.
// No `Rc` is shared outside this value.
unsafe impl Send for Ucx {}

extern "C" fn on_sent(_: Request, status: Status, pending: &Pending) {
    pending.ended.borrow_mut().push((pending.number, status, 0));
}

extern "C" fn on_received(_: Request, status: Status, received: Option<&Received>, pending: &Pending) {
    let len = received.filter(|_| status == UCS_OK).map_or(0, |received| received.length);
    pending.ended.borrow_mut().push((pending.number, status, len));
}

/// The endpoint's operations fail, which says enough.
extern "C" fn on_failure(_: *mut c_void, _: Handle, _: Status) {}

impl Ucx {
    pub fn open() -> io::Result<Self> {
        with_defaults(DEFAULTS, || {
            let mut ucx = Self {
                api: Api::open(LIBRARY)?,
                context: null_mut(),
                worker: null_mut(),
                events: -1,
                address: Vec::new(),
                abilities: Abilities { longest: usize::MAX, ..Abilities::default() },
                pending: Vec::new(),
                ended: Rc::default(),
            };
            ucx.start_worker().and_then(|()| ucx.survey()).map(|()| ucx)
        })
    }

    fn start_worker(&mut self) -> io::Result<()> {
        let features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
        let params = zeroed!(Params { field_mask: UCP_PARAM_FIELD_FEATURES, features });
        let (field_mask, thread_mode) = (UCP_WORKER_PARAM_FIELD_THREAD_MODE, UCS_THREAD_MODE_SERIALIZED);
        let worker = zeroed!(WorkerParams { field_mask, thread_mode });
        let (api, mut config, mut address, mut len) = (&self.api, null_mut(), null_mut(), 0);
        // SAFETY: each call is given handles that the calls before it made, and places for its results.
        unsafe {
            check(api, (api.ucp_config_read)(null(), null(), &mut config))?;
            let started = (api.ucp_init_version)(1, 10, &params, config, &mut self.context);
            (api.ucp_config_release)(config);
            check(api, started)?;
            check(api, (api.ucp_worker_create)(self.context, &worker, &mut self.worker))?;
            check(api, (api.ucp_worker_get_efd)(self.worker, &mut self.events))?;
            check(api, (api.ucp_worker_get_address)(self.worker, &mut address, &mut len))?;
            self.address = slice::from_raw_parts(address, len).to_vec();
            (api.ucp_worker_release_address)(self.worker, address);
        }
        Ok(())
    }

    /// UCP names its transports only in a report, on lines that end as in `rc_mlx5/mlx5_0:1`.
    fn survey(&mut self) -> io::Result<()> {
        let mut found = zeroed!(ContextAttr { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES });
        let (api, mut buffer, mut len) = (&self.api, null_mut(), 0);
        // SAFETY: the context is open. Closing the stream leaves a C string from `malloc` in `buffer`.
        let (version, report) = unsafe {
            check(api, (api.ucp_context_query)(self.context, &mut found))?;
            let stream =
                libc::open_memstream(&mut buffer, &mut len).as_mut().ok_or(io::ErrorKind::OutOfMemory)?;
            (api.ucp_context_print_info)(self.context, stream);
            libc::fclose(stream);
            let report = text(buffer);
            libc::free(buffer.cast());
            (text((api.ucp_get_version_string)()), report)
        };
        let resources = report.lines().filter(|line| line.contains("resource"));
        let names: BTreeSet<_> =
            resources.filter_map(|line| Some(line.split_whitespace().last()?.split_once('/')?.0)).collect();
        self.abilities.rdma = names.iter().any(|name| RDMA.iter().any(|start| name.starts_with(start)));
        self.abilities.gpus = found.memory_types & 1 << UCS_MEMORY_TYPE_CUDA != 0;
        self.abilities.description = format!("UCX {version} with {}", Vec::from_iter(names).join(", "));
        Ok(())
    }

    /// Frees what UCX holds for an operation that is over.
    fn retire(&self, pending: &Pending) {
        let (request, rkey) = (pending.request.replace(null_mut()), pending.rkey.replace(null_mut()));
        // SAFETY: each is null, or is live and used no more.
        unsafe {
            if !request.is_null() {
                (self.api.ucp_request_free)(request);
            }
            if !rkey.is_null() {
                (self.api.ucp_rkey_destroy)(rkey);
            }
        }
    }

    /// The request, if the operation goes on.
    fn request(&self, returned: Request) -> io::Result<Option<Request>> {
        match returned as isize {
            status @ UCS_ERR_LAST..=0 => check(&self.api, status as Status).map(|()| None),
            _ => Ok(Some(returned)),
        }
    }

    /// Lets an operation run to its end unreported.
    fn detach(&self, returned: Request) -> io::Result<()> {
        // SAFETY: UCX frees a request that is given up once it is over.
        self.request(returned)
            .map(|request| request.map_or((), |it| unsafe { (self.api.ucp_request_free)(it) }))
    }

    /// # Safety
    /// As for [`Transport::start`].
    unsafe fn post(
        &self,
        operation: Operation,
        (Memory { start, len, gpu }, registration): (Memory, Option<Registration>),
        pending: &Pending,
    ) -> io::Result<Option<Request>> {
        // UCX has to find out for itself which kind of GPU memory it is.
        let kind = if gpu.is_none() { UCP_OP_ATTR_FIELD_MEMORY_TYPE } else { 0 };
        let described = kind | registration.map_or(0, |_| UCP_OP_ATTR_FIELD_MEMH);
        let reported = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        let (cb, user_data) = (on_sent as *const c_void, std::ptr::from_ref(pending).cast());
        let (memory_type, memh) = (UCS_MEMORY_TYPE_HOST, registration.map_or(0, |it| it.0) as Handle);
        let (api, op_attr_mask) = (&self.api, described | reported);
        let mut param = zeroed!(RequestParam { op_attr_mask, cb, user_data, memory_type, memh });
        // SAFETY: the endpoint is open, `pending` lasts as long as the worker, and the caller lends the memory.
        self.request(unsafe {
            match operation {
                Operation::Send(to, tag) => (api.ucp_tag_send_nbx)(to.0 as Handle, start, len, tag, &param),
                Operation::Receive(tag) => {
                    param.cb = on_received as *const c_void;
                    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
                    (api.ucp_tag_recv_nbx)(self.worker, start, len, tag, u64::MAX, &param)
                }
                Operation::Access(Endpoint(endpoint), direction, address, key) => {
                    let endpoint = endpoint as Handle;
                    check(api, (api.ucp_ep_rkey_unpack)(endpoint, key.as_ptr(), pending.rkey.as_ptr()))?;
                    let rkey = pending.rkey.get();
                    if direction == Direction::Read {
                        (api.ucp_get_nbx)(endpoint, start, len, address, rkey, &param)
                    } else {
                        param.op_attr_mask = described;
                        self.detach((api.ucp_put_nbx)(endpoint, start, len, address, rkey, &param))?;
                        param.op_attr_mask = reported;
                        (api.ucp_ep_flush_nbx)(endpoint, &param)
                    }
                }
            }
        })
    }
}

fn check(api: &Api, status: Status) -> io::Result<()> {
    match status {
        UCS_OK | UCS_INPROGRESS => Ok(()),
        // SAFETY: every status has a static string.
        _ => Err(io::Error::other(format!("UCX: {}", unsafe { text((api.ucs_status_string)(status)) }))),
    }
}

impl Transport for Ucx {
    fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, address: &[u8]) -> io::Result<Endpoint> {
        let field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let (address, err_mode) = (address.as_ptr(), UCP_ERR_HANDLING_MODE_PEER);
        let err_handler = ErrorHandler { cb: Some(on_failure), arg: null_mut() };
        let params = zeroed!(EndpointParams { field_mask, address, err_mode, err_handler });
        let mut endpoint = null_mut();
        // SAFETY: the address is that of a worker of this job.
        check(&self.api, unsafe { (self.api.ucp_ep_create)(self.worker, &params, &mut endpoint) })?;
        Ok(Endpoint(endpoint as u64))
    }

    fn disconnect(&mut self, endpoint: Endpoint) {
        let param =
            zeroed!(RequestParam { op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS, flags: UCP_EP_CLOSE_FLAG_FORCE });
        // SAFETY: the endpoint is open, and is not used again. Closing one that has failed may say so.
        let _ = self.detach(unsafe { (self.api.ucp_ep_close_nbx)(endpoint.0 as Handle, &param) });
    }

    unsafe fn register(&mut self, memory: Memory, _is_open: bool) -> io::Result<Registration> {
        let field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        let params = zeroed!(MapParams { field_mask, address: memory.start, length: memory.len });
        let mut handle = null_mut();
        // SAFETY: the caller's contract.
        check(&self.api, unsafe { (self.api.ucp_mem_map)(self.context, &params, &mut handle) })?;
        Ok(Registration(handle as usize))
    }

    fn key(&mut self, registration: Registration, _: Memory) -> io::Result<Vec<u8>> {
        let (api, mut packed, mut len) = (&self.api, null_mut(), 0);
        // SAFETY: the registration is live, and UCX gives `len` bytes, which it frees on request.
        unsafe {
            check(api, (api.ucp_rkey_pack)(self.context, registration.0 as Handle, &mut packed, &mut len))?;
            let key = slice::from_raw_parts(packed, len).to_vec();
            (api.ucp_rkey_buffer_release)(packed);
            Ok(key)
        }
    }

    fn deregister(&mut self, registration: Registration) {
        // SAFETY: the registration is live, and is not used again.
        unsafe { (self.api.ucp_mem_unmap)(self.context, registration.0 as Handle) };
    }

    unsafe fn start(
        &mut self,
        operation: Operation,
        memory: (Memory, Option<Registration>),
        number: usize,
    ) -> io::Result<Start> {
        for number in self.pending.len()..=number {
            let (request, rkey) = (null_mut::<c_void>().into(), null_mut::<c_void>().into());
            self.pending.push(Rc::new(Pending { number, ended: self.ended.clone(), request, rkey }));
        }
        let pending = &*self.pending[number];
        // SAFETY: the caller's contract.
        let posted = unsafe { self.post(operation, memory, pending) };
        match posted {
            Ok(Some(request)) => pending.request.set(request),
            _ => self.retire(pending),
        }
        posted.map(|request| if request.is_some() { Start::Pending } else { Start::Done })
    }

    fn cancel(&mut self, number: usize) {
        // SAFETY: the request is live until `poll` has reported it.
        unsafe { (self.api.ucp_request_cancel)(self.worker, self.pending[number].request.get()) };
    }

    fn poll(&mut self, ended: &mut Vec<Completion>) -> bool {
        // SAFETY: the worker is open, and the list that its callbacks add to is not borrowed.
        let moved = unsafe { (self.api.ucp_worker_progress)(self.worker) } != 0;
        for (number, status, len) in self.ended.borrow_mut().drain(..) {
            self.retire(&self.pending[number]);
            ended.push((number, check(&self.api, status).map(|()| len)));
        }
        moved
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open as long as the worker.
        Some(unsafe { BorrowedFd::borrow_raw(self.events) })
    }

    fn arm(&mut self) -> bool {
        // SAFETY: the worker is open.
        self.ended.borrow().is_empty() && unsafe { (self.api.ucp_worker_arm)(self.worker) } == UCS_OK
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        // SAFETY: each is null or open, and is not used again.
        unsafe {
            if !self.worker.is_null() {
                (self.api.ucp_worker_destroy)(self.worker);
            }
            if !self.context.is_null() {
                (self.api.ucp_cleanup)(self.context);
            }
        }
    }
}
