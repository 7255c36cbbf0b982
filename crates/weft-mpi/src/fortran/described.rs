//! Buffers that arrive as array descriptors. A contiguous one is just its address.

use super::compiler;
use crate::abi::{Abi, Class};
use crate::args::{Argument, Descriptor, Handle, Language, Out, Stage};
use crate::boundary::{Call, Owner, boundary};
use crate::error::Result;
use crate::objects::{Request, Staged, with_sections};
use crate::runtime;

/// A buffer parameter.
pub struct Choice {
    pub name: u16,
    pub is_writable: bool,
    pub descriptor: usize,
}

/// What a procedure does with its buffers.
#[derive(Clone, Copy)]
pub struct Usage {
    /// Whether it uses them after it returns.
    pub keeps: bool,
    /// Whether it needs contiguous copies.
    pub stages: bool,
    /// Where it leaves a request, or null.
    pub request: usize,
}

impl Usage {
    /// A binary for MPICH may come from a gfortran too old to tell its temporaries by.
    #[inline(always)]
    fn outlives(self, call: Call, descriptor: Descriptor) -> bool {
        self.keeps && descriptor.is_temporary() && (call.abi != Abi::Mpich || compiler::marks_temporaries())
    }
}

/// The buffers' addresses, if nothing more is needed.
///
/// # Safety
/// Each is as [`Descriptor::read`] requires.
#[inline(always)]
pub unsafe fn contiguous<const N: usize>(
    call: Call,
    usage: Usage,
    buffers: &[Choice; N],
) -> Option<[usize; N]> {
    let mut addresses = [0; N];
    for (address, buffer) in addresses.iter_mut().zip(buffers) {
        // SAFETY: the caller's promise.
        let descriptor = unsafe { Descriptor::read(buffer.descriptor) }?;
        *address =
            (descriptor.is_contiguous() && !usage.outlives(call, descriptor)).then_some(descriptor.base)?;
    }
    Some(addresses)
}

/// Runs a call whose buffers need more, and returns its code. `work` takes their addresses, and that
/// of `ierror`.
///
/// # Safety
/// As for [`contiguous`], and `usage` is true of `work`.
#[cold]
#[inline(never)]
pub unsafe fn scattered(
    call: Call,
    usage: Usage,
    buffers: &[Choice],
    work: &dyn Fn(Call, &[usize], usize),
) -> i32 {
    let mut code = 0;
    let ierror = (&raw mut code).expose_provenance();
    let refusal = boundary(call, Owner::Process, || {
        let (mut addresses, mut sections, mut stages) = (Vec::new(), Vec::new(), Vec::new());
        for buffer in buffers {
            // SAFETY: the caller's promise.
            let descriptor = unsafe { checked(call, usage, buffer) }?;
            let mut address = descriptor.base;
            match descriptor.section() {
                Some(section) if usage.stages => {
                    let mut stage = Stage::new(&section, buffer.is_writable)?;
                    address = stage.address();
                    stages.push(stage);
                }
                section => sections.extend(section.map(|section| (buffer.name, section))),
            }
            addresses.push(address);
        }
        if !usage.stages {
            with_sections(sections, || {
                work(Call { language: Language::Sections, ..call }, &addresses, ierror)
            });
            return Ok(());
        }
        work(call, &addresses, ierror);
        if usage.request == 0 || code != 0 {
            stages.iter_mut().for_each(Stage::store);
            return Ok(());
        }
        // SAFETY: the call has just left a request there.
        let slot =
            unsafe { Out::<Handle<Request>>::decode(call.parameter(call.name, [false; 2]), usage.request) }?;
        let inner = slot.get()?.pending(&runtime::engine()?.lock())?;
        slot.create(Request::Staged(Staged { inner, stages: stages.into() }))
    });
    if refusal != 0 { refusal } else { code }
}

unsafe fn checked(call: Call, usage: Usage, buffer: &Choice) -> Result<Descriptor> {
    let refuse = |what| Err(call.parameter(buffer.name, [false; 2]).is(Class::Buffer, what));
    // SAFETY: the caller's promise.
    match unsafe { Descriptor::read(buffer.descriptor) } {
        None => refuse(
            "an array descriptor of neither gfortran nor flang: rebuild the program with Weft's mpifort",
        ),
        Some(descriptor) if usage.outlives(call, descriptor) => refuse(
            "a temporary, which is gone when the call returns. gfortran makes one for an expression, and for a \
             component of an array such as cells(:)%mass: pass its first element with a strided datatype",
        ),
        Some(descriptor) => Ok(descriptor),
    }
}
