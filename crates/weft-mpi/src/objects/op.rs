//! Reduction operations.

use std::sync::Arc;

use weft_data::Kernel;
use weft_engine::Reduction;

use super::Datatype;
use crate::abi::{Class, NamedOp, PREDEFINED};
use crate::args::{Callback, Handle, Width};
use crate::error::{Error, Result};
use crate::registry::{Entry, Id, Ref};

pub enum Op {
    Builtin(weft_data::Op),
    /// `MPI_REPLACE` and `MPI_NO_OP`.
    OneSided,
    User {
        function: Callback,
        commutative: bool,
    },
}

pub(super) fn predefine() {
    use weft_data::Op::*;
    for (named, op) in [
        (NamedOp::Sum, Sum),
        (NamedOp::Prod, Product),
        (NamedOp::Min, Min),
        (NamedOp::Max, Max),
        (NamedOp::Land, LogicalAnd),
        (NamedOp::Lor, LogicalOr),
        (NamedOp::Lxor, LogicalXor),
        (NamedOp::Band, BitAnd),
        (NamedOp::Bor, BitOr),
        (NamedOp::Bxor, BitXor),
        (NamedOp::Minloc, MinLoc),
        (NamedOp::Maxloc, MaxLoc),
    ] {
        Entry::predefine(named, Op::Builtin(op));
    }
    Entry::predefine(NamedOp::Replace, Op::OneSided);
    Entry::predefine(NamedOp::NoOp, Op::OneSided);
}

impl Handle<Op> {
    /// The operation on items of `datatype`. It stays usable if the program frees either.
    #[inline]
    pub fn reduction(self, datatype: Ref<Datatype>) -> Result<Reduction> {
        let entry = self.get()?;
        match **entry {
            Op::Builtin(op) if datatype.layout.element().is_some_and(|of| Kernel::find(op, of).is_some()) => {
                Ok(Reduction::Builtin(op))
            }
            Op::User { function, .. } => {
                let user = UserOp { function, datatype: datatype.share(), extent: datatype.layout.extent() };
                Ok(Reduction::Custom(Arc::new(move |input, output, items| user.apply(input, output, items))))
            }
            _ => Err(self.undefined(entry.id(), datatype)),
        }
    }

    #[cold]
    fn undefined(self, op: Id, datatype: Ref<Datatype>) -> Error {
        let name = |id: Id| id.index().map_or("this derived datatype", |index| PREDEFINED[index].name);
        self.parameter
            .is(Class::Op, format_args!("{}, which cannot reduce {}", name(op), name(datatype.id())))
    }
}

/// It counts as a user of the datatype's handle, which the function is given.
struct UserOp {
    function: Callback,
    datatype: Id,
    extent: isize,
}

impl UserOp {
    fn apply(&self, input: *const u8, output: *mut u8, items: usize) {
        type Function = unsafe extern "C" fn(*const u8, *mut u8, *mut usize, *mut usize);
        let most = if self.function.0.parameter.width == Width::Int { i32::MAX as usize } else { usize::MAX };
        for first in (0..items).step_by(most) {
            let (mut count, mut datatype) = (most.min(items - first), self.function.handle(self.datatype));
            let offset = first as isize * self.extent;
            let (input, output) = (input.wrapping_offset(offset), output.wrapping_offset(offset));
            // SAFETY: that is the type of every kind of user function, and the engine passes `items` items.
            unsafe {
                self.function
                    .function::<Function>()
                    .inspect(|call| call(input, output, &mut count, &mut datatype))
            };
        }
    }
}

impl Drop for UserOp {
    fn drop(&mut self) {
        Entry::<Datatype>::release(self.datatype);
    }
}
