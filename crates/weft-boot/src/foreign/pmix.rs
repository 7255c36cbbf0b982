//! PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` speak. Its wire protocol is private, so libpmix is loaded.
//!
//! The functions and layouts here are those of the PMIx standard's ABI, the same since version 2 of the library.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::{Lookup, Place, Store};

const LIBRARY: &str = "libpmix.so.2";
const WILDCARD: u32 = u32::MAX - 1;
const GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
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
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

pub(super) struct Pmix {
    me: Proc,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> c_int,
}

fn check(function: &str, status: c_int) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::other(format!("{function} failed with status {status}")))
    }
}

/// The launcher's own copy, where it says where that is, or else the system's. It is never unloaded.
fn load(lookup: Lookup) -> io::Result<&'static Library> {
    let own = lookup("OMPI_LIBDIR_LOC").map(|folder| Path::new(&folder).join(LIBRARY));
    let path = own.filter(|path| path.exists()).unwrap_or(LIBRARY.into());
    // SAFETY: loading libpmix runs nothing of note. Its plug-ins expect its symbols to be global.
    let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_GLOBAL) };
    let missing =
        |_| io::Error::other(format!("cannot load {}; put its folder in LD_LIBRARY_PATH", path.display()));
    Ok(Box::leak(Box::new(library.map_err(missing)?)))
}

/// # Safety
/// `T` is the type of the function `name`.
unsafe fn function<T: Copy>(library: &'static Library, name: &str) -> io::Result<T> {
    // SAFETY: by the caller's contract.
    let found = unsafe { library.get::<T>(name) };
    found.map(|symbol| *symbol).map_err(|_| io::Error::other(format!("{LIBRARY} has no {name}")))
}

/// The name and version of the PMIx library that a rank would load.
pub fn version() -> io::Result<String> {
    type Version = unsafe extern "C" fn() -> *const c_char;
    let library = load(&|name| std::env::var(name).ok())?;
    // SAFETY: the type is the standard's, and the function returns a static string.
    let text = unsafe { std::ffi::CStr::from_ptr(function::<Version>(library, "PMIx_Get_version")?()) };
    Ok(text.to_string_lossy().split(" (").next().unwrap_or_default().into())
}

impl Pmix {
    pub(super) fn join(lookup: Lookup) -> io::Result<(Pmix, Place)> {
        type Init = unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int;
        let (library, mut me) = (load(lookup)?, Proc { namespace: [0; _], rank: 0 });
        // SAFETY: the types are the standard's, and `me` is there to be written.
        let pmix = unsafe {
            check("PMIx_Init", function::<Init>(library, "PMIx_Init")?(&mut me, null(), 0))?;
            Pmix {
                me,
                put: function(library, "PMIx_Put")?,
                commit: function(library, "PMIx_Commit")?,
                fence: function(library, "PMIx_Fence")?,
                get: function(library, "PMIx_Get")?,
                finalize: function(library, "PMIx_Finalize")?,
                abort: function(library, "PMIx_Abort")?,
            }
        };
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
            check("PMIx_Get", (self.get)(&owner, name.as_ptr(), null(), 0, &mut value))?;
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
        check("PMIx_Put", unsafe {
            (self.put)(GLOBAL, key.as_ptr(), &Value { kind: BYTE_OBJECT, data: Data { bytes } })
        })
    }

    fn fence(&self) -> io::Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut collect =
            Info { key: [0; _], flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // SAFETY: one process, which stands for all, and one directive are passed.
        unsafe {
            check("PMIx_Commit", (self.commit)())?;
            check("PMIx_Fence", (self.fence)(&Proc { rank: WILDCARD, ..self.me }, 1, &collect, 1))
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
        check("PMIx_Finalize", unsafe { (self.finalize)(null(), 0) })
    }

    fn abort(&self, status: u8) -> io::Result<()> {
        // SAFETY: the message is a C string, and no process means all.
        check("PMIx_Abort", unsafe { (self.abort)(status.into(), c"aborted".as_ptr(), null(), 0) })
    }
}
