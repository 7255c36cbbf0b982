//! Addresses that the program passes.

use weft_data::Layout;
use weft_engine::Buffer;

use crate::call::Call;

static BYTE: Layout = Layout::BYTE;

/// A pointer argument. Unless it is null or a symmetric address, which is checked, the program vouches
/// that it leads to as many items as the standard asks of that argument, for as long as it asks.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

/// Bytes from a pointer on. A length that overflowed is `usize::MAX`, which fails every check.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Pointer<u8>,
    pub len: usize,
}

/// Items at equal distances.
#[derive(Clone, Copy)]
pub struct Strided {
    pub start: Pointer<u8>,
    pub size: usize,
    /// In bytes.
    pub step: isize,
}

impl<T: Copy> Pointer<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// # Safety
    /// `raw` is null, or valid for all that it is used for.
    #[inline(always)]
    pub unsafe fn new(raw: *mut T) -> Self {
        Self(raw)
    }

    #[inline(always)]
    pub fn raw(self) -> *mut T {
        self.0
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The raw pointer, which the call is about to follow.
    #[inline(always)]
    pub fn followed(self, call: Call) -> *mut T {
        if self.is_null() {
            call.fail(format_args!("a pointer argument is null"));
        }
        self.0
    }

    #[inline(always)]
    pub fn read(self, call: Call, index: usize) -> T {
        // SAFETY: the program vouches for the items.
        unsafe { self.followed(call).add(index).read_unaligned() }
    }

    #[inline(always)]
    pub fn write(self, call: Call, index: usize, value: T) {
        // SAFETY: the program vouches for the items.
        unsafe { self.followed(call).add(index).write_unaligned(value) }
    }

    /// Stores an output argument.
    #[inline(always)]
    pub fn give(self, call: Call, value: T) {
        self.write(call, 0, value);
    }

    #[inline(always)]
    pub fn bytes(self) -> Pointer<u8> {
        Pointer(self.0.cast())
    }

    #[inline(always)]
    pub fn span(self, count: usize) -> Span {
        Span { start: self.bytes(), len: count.saturating_mul(size_of::<T>()) }
    }

    #[inline(always)]
    pub fn every(self, stride: isize) -> Strided {
        Strided {
            start: self.bytes(),
            size: size_of::<T>(),
            step: stride.saturating_mul(size_of::<T>() as isize),
        }
    }
}

impl Pointer<u8> {
    /// The same argument, `bytes` further on.
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }

    /// Describes `count` items to the engine. A pointer to none may be null.
    #[inline(always)]
    pub fn items(self, call: Call, count: usize, layout: &Layout) -> Buffer<'_> {
        if count.saturating_mul(layout.size()) > Span::LONGEST {
            call.fail(format_args!("the count is larger than any buffer can be"));
        }
        // SAFETY: the program vouches for the items until the operation completes.
        unsafe { Buffer::new(if count == 0 { self.0 } else { self.followed(call) }, count, layout) }
    }
}

impl Span {
    /// More than a machine's memory, and little enough to be multiplied by a number of PEs.
    const LONGEST: usize = 1 << 44;

    #[inline(always)]
    pub fn buffer(self, call: Call) -> Buffer<'static> {
        self.start.items(call, self.len, &BYTE)
    }
}

impl Strided {
    /// The layout of one item, whose extent leads to the next.
    pub fn layout(self, call: Call) -> Layout {
        call.check(BYTE.contiguous(self.size).and_then(|item| item.resized(0, self.step)))
    }

    /// From the lowest to the highest byte of `count` items, which is at least one.
    pub fn span(self, count: usize) -> Span {
        let reach = self.step.unsigned_abs().saturating_mul(count - 1);
        let start =
            if self.step < 0 { self.start.offset((reach as isize).wrapping_neg()) } else { self.start };
        Span { start, len: reach.saturating_add(self.size) }
    }
}
