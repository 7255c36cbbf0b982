//! PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` speak. Its wire protocol is private, so libpmix is loaded.
//!
//! The functions and layouts here are those of the PMIx standard's ABI, the same since version 2 of the library.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::path::Path;
use std::ptr::{null, null_mut};

use weft_dynamic::Library;

use super::{Lookup, Place, Store};

const LIBRARY: &str = "libpmix.so.2";
const WILDCARD: u32 = u32::MAX - 1;
const GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
pub struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    /// As long as the longest member.
    room: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *const u8,
    length: usize,
}

#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

weft_dynamic::checked! {
    Api {
        PMIx_Init(me: *mut Proc, directives: *const Info, count: usize);
        PMIx_Put(scope: u8, key: *const c_char, value: *const Value);
        PMIx_Commit();
        PMIx_Fence(members: *const Proc, size: usize, directives: *const Info, count: usize);
        PMIx_Get(owner: *const Proc, key: *const c_char, directives: *const Info, count: usize, value: *mut *mut Value);
        PMIx_Finalize(directives: *const Info, count: usize);
        PMIx_Abort(status: c_int, why: *const c_char, members: *const Proc, size: usize);
    }
}

pub(super) struct Pmix {
    api: Api,
    me: Proc,
}

/// The launcher's own copy, where it says where that is, or else the system's.
fn load(lookup: Lookup) -> io::Result<Library> {
    let own = lookup("OMPI_LIBDIR_LOC").map(|folder| Path::new(&folder).join(LIBRARY));
    // SAFETY: loading libpmix runs nothing of note.
    unsafe { Library::open_globally(own.filter(|path| path.exists()).unwrap_or(LIBRARY.into())) }.map_err(
        |cause| {
            io::Error::other(format!("cannot load {LIBRARY} ({cause}); put its folder in LD_LIBRARY_PATH"))
        },
    )
}

/// The name and version of the PMIx library that a rank would load.
pub fn version() -> io::Result<String> {
    type Version = unsafe extern "C" fn() -> *const c_char;
    let library = load(&|name| std::env::var(name).ok())?;
    // SAFETY: the type is the standard's, and the function returns a static string.
    let text = unsafe { weft_dynamic::text(library.function::<Version>("PMIx_Get_version")?()) };
    Ok(text.split(" (").next().unwrap_or_default().into())
}

impl Pmix {
    pub(super) fn join(lookup: Lookup) -> io::Result<(Pmix, Place)> {
        let (api, mut me) = (Api::of(&load(lookup)?)?, Proc { namespace: [0; _], rank: 0 });
        // SAFETY: `me` is there to be written.
        unsafe { api.PMIx_Init(&mut me, null(), 0)? };
        let pmix = Pmix { api, me };
        // SAFETY: a value of this kind holds a number.
        let number = |rank, key| pmix.read(rank, key, UINT32, |data| unsafe { data.number });
        let (size, app) = (number(WILDCARD, "pmix.job.size")?, number(me.rank, "pmix.appnum").unwrap_or(0));
        Ok((pmix, Place { rank: me.rank, size, app }))
    }

    /// Shows `take` a value, if it is of this kind.
    fn read<T>(&self, rank: u32, key: &str, kind: u16, take: impl FnOnce(&Data) -> T) -> io::Result<T> {
        let (owner, name, mut value) = (Proc { rank, ..self.me }, CString::new(key)?, null_mut());
        // SAFETY: on success the library gives a value from `malloc`, which is then the caller's.
        unsafe {
            self.api.PMIx_Get(&owner, name.as_ptr(), null(), 0, &mut value)?;
            let taken = value.as_ref().filter(|value| value.kind == kind).map(|value| take(&value.data));
            libc::free(value.cast());
            taken.ok_or_else(|| io::Error::other(format!("{key} is of the wrong type")))
        }
    }
}

impl Store for Pmix {
    fn put(&self, _: u32, key: &str, bytes: &[u8]) -> io::Result<()> {
        // Not every version carries an empty value.
        let (key, padded) = (CString::new(key)?, [bytes, &[0]].concat());
        let bytes = Bytes { start: padded.as_ptr(), length: padded.len() };
        // SAFETY: the library copies the key and the value.
        Ok(unsafe {
            self.api.PMIx_Put(GLOBAL, key.as_ptr(), &Value { kind: BYTE_OBJECT, data: Data { bytes } })
        }?)
    }

    fn fence(&self) -> io::Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut collect =
            Info { key: [0; _], flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // SAFETY: one process, which stands for all, and one directive are passed.
        unsafe {
            self.api.PMIx_Commit()?;
            Ok(self.api.PMIx_Fence(&Proc { rank: WILDCARD, ..self.me }, 1, &collect, 1)?)
        }
    }

    fn get(&self, rank: u32, key: &str) -> io::Result<Vec<u8>> {
        // SAFETY: a value of this kind holds bytes from `malloc`, which are the caller's too.
        self.read(rank, key, BYTE_OBJECT, |data| unsafe {
            let Bytes { start, length } = data.bytes;
            let bytes = (length > 0).then(|| std::slice::from_raw_parts(start, length - 1).to_vec());
            libc::free(start as *mut c_void);
            bytes.unwrap_or_default()
        })
    }

    fn finish(&self) -> io::Result<()> {
        // SAFETY: no directive is passed.
        Ok(unsafe { self.api.PMIx_Finalize(null(), 0) }?)
    }

    fn abort(&self, status: u8) -> io::Result<()> {
        // SAFETY: the message is a C string, and no process means all.
        Ok(unsafe { self.api.PMIx_Abort(status.into(), c"aborted".as_ptr(), null(), 0) }?)
    }
}
