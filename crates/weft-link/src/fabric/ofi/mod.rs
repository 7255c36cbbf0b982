//! libfabric, for EFA, Slingshot and Omni-Path.

pub(super) mod api;

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{null, null_mut};

use weft_dynamic::text;

use self::api::*;
use super::layout::zeroed;
use super::transport::{
    Abilities, Completion, Endpoint, Memory, Operation, Registration, Start, Transport, with_defaults,
};
use crate::Direction;

const DEFAULTS: &[(&str, &str)] = &[
    // The other way to keep its cache of registrations right is to patch `mmap`.
    ("FI_MR_CACHE_MONITOR", "userfaultfd"),
    // The libraries behind the providers for Omni-Path would handle signals.
    ("HFI_NO_BACKTRACE", "1"),
    ("IPATH_NO_BACKTRACE", "1"),
];

/// The providers that use no RDMA card.
const SOFTWARE: &[&str] = &["tcp", "net", "sockets", "udp"];
/// Those that do not leave the node. Asking for `FI_REMOTE_COMM` instead would rule out the loopback interface.
const LOCAL: &[&str] = &["shm", "sm2"];

/// The context of an operation. The provider may use the start of it.
#[repr(C)]
struct Pending {
    _scratch: UnsafeCell<[usize; 8]>,
    number: usize,
}

pub struct Ofi {
    api: Api,
    /// The providers that were on offer, and the one in use.
    offers: *mut Info,
    info: *mut Info,
    fabric: *mut Fabric,
    domain: *mut Domain,
    vector: *mut Vector,
    cq: *mut Cq,
    ep: *mut Ep,
    regions: Vec<*mut Region>,
    events: Option<RawFd>,
    mr_mode: c_int,
    last_key: u64,
    address: Vec<u8>,
    abilities: Abilities,
    /// By number.
    #[expect(clippy::vec_box, reason = "the provider holds their addresses")]
    pending: Vec<Box<Pending>>,
}

// SAFETY: the domain is opened for use by any one thread at a time.
unsafe impl Send for Ofi {}

impl Ofi {
    /// Where a provider has a choice of interfaces, it takes the first that it can of `preferred`.
    pub fn open(preferred: &[IpAddr], has_gpus: bool) -> io::Result<Self> {
        with_defaults(DEFAULTS, || {
            let mut ofi = Self {
                api: Api::open(LIBRARY)?,
                offers: null_mut(),
                info: null_mut(),
                fabric: null_mut(),
                domain: null_mut(),
                vector: null_mut(),
                cq: null_mut(),
                ep: null_mut(),
                regions: Vec::new(),
                events: None,
                mr_mode: 0,
                last_key: u64::from_ne_bytes(weft_host::process::random()?),
                address: Vec::new(),
                abilities: Abilities::default(),
                pending: Vec::new(),
            };
            if !(has_gpus && ofi.ask(FI_HMEM).is_ok()) {
                ofi.ask(0)?;
            }
            ofi.choose(preferred)?;
            ofi.start_endpoint().map(|()| ofi)
        })
    }

    fn check(&self, call: &str, returned: impl TryInto<c_int>) -> io::Result<()> {
        match returned.try_into().unwrap_or(0) {
            0.. => Ok(()),
            code => {
                // SAFETY: every code has a static string.
                let cause = unsafe { text((self.api.fi_strerror)(-code)) };
                Err(io::Error::other(format!("libfabric: {call}: {cause}")))
            }
        }
    }

    /// Asks for the providers that have what Weft needs, and these capabilities too.
    fn ask(&mut self, capabilities: u64) -> io::Result<()> {
        // SAFETY: a copy of no description is an empty one with all of its parts, which is ours until freed.
        let found = unsafe {
            let hints = (self.api.fi_dupinfo)(null()).as_mut().ok_or(io::ErrorKind::OutOfMemory)?;
            hints.caps = FI_TAGGED | FI_RMA | capabilities;
            hints.mode = FI_CONTEXT | FI_CONTEXT2;
            ((*hints.tx_attr).msg_order, (*hints.rx_attr).msg_order) = (FI_ORDER_SAS, FI_ORDER_SAS);
            (*hints.ep_attr).r#type = FI_EP_RDM;
            let domain = &mut *hints.domain_attr;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
            domain.mr_mode = FI_MR_LOCAL
                | FI_MR_VIRT_ADDR
                | FI_MR_ALLOCATED
                | FI_MR_PROV_KEY
                | FI_MR_ENDPOINT
                | FI_MR_HMEM;
            let found = (self.api.fi_getinfo)(VERSION, null(), null(), 0, hints, &mut self.offers);
            (self.api.fi_freeinfo)(hints);
            found
        };
        self.check("no provider has ordered tagged messages and RMA", found)
    }

    /// Takes the first provider, which is the one that libfabric thinks best.
    fn choose(&mut self, preferred: &[IpAddr]) -> io::Result<()> {
        // SAFETY: the list has at least one whole description, and lasts as long as `self`.
        unsafe {
            let provider = |info: &Info| text((*info.fabric_attr).prov_name);
            let next = |&info: &*mut Info| Some((*info).next).filter(|next| !next.is_null());
            let offers = std::iter::successors(Some(self.offers), next);
            let best =
                offers.clone().map(|info| provider(&*info)).find(|name| !LOCAL.contains(&name.as_str()));
            let best = best.ok_or_else(|| io::Error::other("libfabric: no provider reaches other nodes"))?;
            let offers = offers.filter(|&info| provider(&*info) == best);
            let place = |&info: &*mut Info| {
                let bytes = (*info).src_addr;
                let address = match (*info).addr_format {
                    _ if bytes.is_null() => return None,
                    FI_SOCKADDR_IN => IpAddr::from(bytes.add(4).cast::<[u8; 4]>().read()),
                    FI_SOCKADDR_IN6 => IpAddr::from(bytes.add(8).cast::<[u8; 16]>().read()),
                    _ => return None,
                };
                preferred.iter().position(|&other| other == address)
            };
            self.info = offers.min_by_key(|info| place(info).unwrap_or(usize::MAX)).unwrap_or(self.offers);
            let (info, version) = (&*self.info, (self.api.fi_version)());
            let (major, minor, device) = (version >> 16, version & 0xffff, text((*info.domain_attr).name));
            self.mr_mode = (*info.domain_attr).mr_mode;
            self.abilities = Abilities {
                description: format!("libfabric {major}.{minor} with {best} on {device}"),
                rdma: !best.split(';').any(|part| SOFTWARE.contains(&part)),
                gpus: info.caps & FI_HMEM != 0,
                longest: (*info.ep_attr).max_msg_size,
            };
        }
        Ok(())
    }

    fn start_endpoint(&mut self) -> io::Result<()> {
        let mut vector = zeroed!(VectorAttr {});
        let mut queues =
            [FI_WAIT_FD, FI_WAIT_NONE].map(|wait_obj| zeroed!(CqAttr { format: FI_CQ_FORMAT_MSG, wait_obj }));
        let (mut name, mut len, mut events) = (vec![0; 512], 512, -1);
        // SAFETY: each call is given objects that the calls before it made, and places for its results.
        unsafe {
            let opened = (self.api.fi_fabric)((*self.info).fabric_attr, &mut self.fabric, null_mut());
            self.check("fi_fabric", opened)?;
            let opened = ((*self.fabric).ops.domain)(self.fabric, self.info, &mut self.domain, null_mut());
            self.check("fi_domain", opened)?;
            let (domain, ops) = (self.domain, (*self.domain).ops);
            vector.r#type = (*(*self.info).domain_attr).av_type;
            let opened = (ops.av_open)(domain, &mut vector, &mut self.vector, null_mut());
            self.check("fi_av_open", opened)?;
            if (ops.cq_open)(domain, &mut queues[0], &mut self.cq, null_mut()) == 0 {
                let found = control(self.cq.cast(), FI_GETWAIT, (&raw mut events).cast());
                self.events = (found == 0).then_some(events);
            } else {
                let opened = (ops.cq_open)(domain, &mut queues[1], &mut self.cq, null_mut());
                self.check("fi_cq_open", opened)?;
            }
            let opened = (ops.endpoint)(domain, self.info, &mut self.ep, null_mut());
            self.check("fi_endpoint", opened)?;
            let ep = self.ep.cast();
            self.check("fi_ep_bind", bind(ep, self.vector.cast(), 0))?;
            self.check("fi_ep_bind", bind(ep, self.cq.cast(), FI_SEND | FI_RECV))?;
            self.check("fi_enable", control(ep, FI_ENABLE, null_mut()))?;
            self.check("fi_getname", ((*self.ep).cm.getname)(ep, name.as_mut_ptr(), &mut len))?;
        }
        self.address = name[..len].to_vec();
        Ok(())
    }

    fn context(&self, number: usize) -> *mut c_void {
        std::ptr::from_ref::<Pending>(&self.pending[number]).cast_mut().cast()
    }
}

/// # Safety
/// The object is open, and `argument` suits the command.
unsafe fn control(object: *mut Fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's contract.
    unsafe { ((*object).ops.control)(object, command, argument) }
}

/// # Safety
/// Both objects are open.
unsafe fn bind(object: *mut Fid, other: *mut Fid, flags: u64) -> c_int {
    // SAFETY: the caller's contract.
    unsafe { ((*object).ops.bind)(object, other, flags) }
}

/// # Safety
/// The object is null, or is open and not used again.
unsafe fn close(object: *mut Fid) {
    if !object.is_null() {
        // SAFETY: the caller's contract.
        unsafe { ((*object).ops.close)(object) };
    }
}

impl Transport for Ofi {
    fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, address: &[u8]) -> io::Result<Endpoint> {
        let (vector, mut endpoint) = (self.vector, 0);
        // SAFETY: the provider reads one address of its own format, which is as long as ours.
        let insert =
            || unsafe { ((*vector).ops.insert)(vector, address.as_ptr(), 1, &mut endpoint, 0, null_mut()) };
        match (address.len() == self.address.len()).then(insert) {
            Some(1) => Ok(Endpoint(endpoint)),
            _ => Err(io::Error::other(format!("its address is not one of {}", self.abilities.description))),
        }
    }

    fn needs_registering(&self, memory: Memory) -> bool {
        self.mr_mode & FI_MR_LOCAL != 0 || memory.gpu.is_some()
    }

    unsafe fn register(&mut self, memory: Memory, is_open: bool) -> io::Result<Registration> {
        let run = libc::iovec { iov_base: memory.start.cast(), iov_len: memory.len };
        let remote = if is_open { FI_REMOTE_READ | FI_REMOTE_WRITE } else { 0 };
        let access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | remote;
        let (iface, device) = memory.gpu.map_or((FI_HMEM_SYSTEM, 0), |gpu| (FI_HMEM_CUDA, gpu as u64));
        // SAFETY: the description lasts as long as `self`.
        let key_bits = 8 * unsafe { (*(*self.info).domain_attr).mr_key_size }.clamp(1, 8) - 1;
        self.last_key = self.last_key.wrapping_add(1);
        let (mr_iov, requested_key) = (&raw const run, self.last_key % (1 << key_bits));
        let attributes = zeroed!(RegionAttr { mr_iov, iov_count: 1, access, requested_key, iface, device });
        let mut region = null_mut();
        // SAFETY: the domain and the endpoint are open, and the caller vouches for the memory.
        unsafe {
            self.check(
                "fi_mr_regattr",
                ((*self.domain).mr.regattr)(self.domain.cast(), &attributes, 0, &mut region),
            )?;
            if self.mr_mode & FI_MR_ENDPOINT != 0 {
                let bound = self.check("fi_mr_bind", bind(region.cast(), self.ep.cast(), 0));
                let enabled = bound
                    .and_then(|()| self.check("fi_mr_enable", control(region.cast(), FI_ENABLE, null_mut())));
                enabled.inspect_err(|_| close(region.cast()))?;
            }
        }
        self.regions.push(region);
        Ok(Registration(region as usize))
    }

    /// The provider's key, and the address from which it counts.
    fn key(&mut self, registration: Registration, memory: Memory) -> io::Result<Vec<u8>> {
        // SAFETY: the registration is live.
        let key = unsafe { (*(registration.0 as *const Region)).key };
        let origin = if self.mr_mode & FI_MR_VIRT_ADDR != 0 { 0 } else { memory.start as u64 };
        Ok([key, origin].map(u64::to_le_bytes).concat())
    }

    fn deregister(&mut self, registration: Registration) {
        self.regions.retain(|&region| region as usize != registration.0);
        // SAFETY: the registration is live, and is not used again.
        unsafe { close(registration.0 as *mut Fid) };
    }

    unsafe fn start(
        &mut self,
        operation: Operation,
        (Memory { start, len, .. }, registration): (Memory, Option<Registration>),
        number: usize,
    ) -> io::Result<Start> {
        const ANYONE: u64 = u64::MAX;
        let new =
            (self.pending.len()..=number).map(|number| Box::new(Pending { _scratch: [0; 8].into(), number }));
        self.pending.extend(new);
        let (ep, context) = (self.ep, self.context(number));
        // SAFETY: the endpoint is open, the context lasts as long, and the caller lends the memory.
        let returned = unsafe {
            let mut descriptor = registration.map_or(null_mut(), |it| (*(it.0 as *const Region)).mem_desc);
            match operation {
                Operation::Send(to, tag) => {
                    ((*ep).tagged.send)(ep, start, len, descriptor, to.0, tag, context)
                }
                Operation::Receive(tag) => {
                    ((*ep).tagged.recv)(ep, start, len, descriptor, ANYONE, tag, 0, context)
                }
                Operation::Access(peer, direction, address, key) => {
                    let [key, origin] = [0, 1].map(|index| u64::from_le_bytes(key.as_chunks().0[index]));
                    let message = RmaMessage {
                        msg_iov: &libc::iovec { iov_base: start.cast(), iov_len: len },
                        desc: &mut descriptor,
                        iov_count: 1,
                        addr: peer.0,
                        rma_iov: &RmaRun { addr: address - origin, len, key },
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    match direction {
                        Direction::Read => ((*ep).rma.readmsg)(ep, &message, FI_COMPLETION),
                        Direction::Write => {
                            ((*ep).rma.writemsg)(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                        }
                    }
                }
            }
        };
        if returned == -FI_EAGAIN {
            Ok(Start::Busy)
        } else {
            self.check("a transfer", returned).map(|()| Start::Pending)
        }
    }

    fn cancel(&mut self, number: usize) {
        // SAFETY: the endpoint is open.
        unsafe { ((*self.ep).ops.cancel)(self.ep.cast(), self.context(number)) };
    }

    fn poll(&mut self, ended: &mut Vec<Completion>) -> bool {
        let mut entries = [const { MaybeUninit::<Entry>::uninit() }; 16];
        // SAFETY: the queue is open, and fills as many entries as it says. Each context is one of ours, or
        // is null for a failure that belongs to no operation.
        unsafe {
            let number =
                |context: *mut c_void| context.cast::<Pending>().as_ref().map(|pending| pending.number);
            let read = ((*self.cq).ops.read)(self.cq, entries.as_mut_ptr().cast(), entries.len());
            for entry in entries.iter().take(read.max(0) as usize).map(|entry| entry.assume_init_ref()) {
                ended.extend(number(entry.op_context).map(|number| (number, Ok(entry.len))));
            }
            if read == -FI_EAVAIL {
                let mut entry = std::mem::zeroed();
                ((*self.cq).ops.readerr)(self.cq, &mut entry, 0);
                let failure = self.check("a transfer", -entry.err.abs().max(1)).map(|()| 0);
                ended.extend(number(entry.op_context).map(|number| (number, failure)));
            }
            read > 0 || read == -FI_EAVAIL
        }
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open as long as the queue.
        self.events.map(|events| unsafe { BorrowedFd::borrow_raw(events) })
    }

    fn arm(&mut self) -> bool {
        // SAFETY: the fabric and the queue are open.
        self.events.is_none()
            || unsafe { ((*self.fabric).ops.trywait)(self.fabric, &mut self.cq.cast(), 1) } == 0
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        let regions = self.regions.iter().map(|region| region.cast());
        let rest = [self.cq.cast(), self.vector.cast(), self.domain.cast(), self.fabric.cast()];
        // SAFETY: each is null or open, and is closed before those that it was made from.
        unsafe {
            [self.ep.cast()].into_iter().chain(regions).chain(rest).for_each(|object| close(object));
            (self.api.fi_freeinfo)(self.offers);
        }
    }
}
