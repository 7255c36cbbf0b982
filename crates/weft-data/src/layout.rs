//! Layouts: their constructors, measures and copies.

use std::ptr;
use std::sync::Arc;

use crate::Element;
use crate::bounds::Bounds;
use crate::copy::Copier;
use crate::shape::{Entry, Placed, Shape};
use crate::signature::Signature;
use crate::stencil;
use crate::walk::{self, EachRun, EachStride, Stride, Visitor};

/// How deeply a layout may nest after normalisation. It bounds the stack that a copy needs.
pub const MAX_DEPTH: usize = 1024;

/// Why a layout cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// A size, bound or extent is beyond an `isize`.
    #[error("the datatype's size or extent does not fit in 63 bits")]
    Overflow,
    /// It nests deeper than [`MAX_DEPTH`].
    #[error("the datatype is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// The description of an array contradicts itself.
    #[error("{0}")]
    Invalid(String),
}

/// Where the elements of one item lie, relative to its address, and in which order they are packed.
///
/// Its memory follows the length of its description, not the number of its elements.
#[derive(Clone, Debug)]
pub struct Layout {
    size: usize,
    extent: isize,
    /// The offset of the first packed byte.
    pub(crate) origin: isize,
    /// The most items that form a single run: 0, 1 or any number.
    dense_items: usize,
    /// Always present if `derived` is not.
    element: Option<Element>,
    derived: Option<Arc<Derived>>,
}

#[derive(Debug)]
struct Derived {
    bounds: Bounds,
    shape: Shape,
    signature: Signature,
    /// For several items. The shape has its own for one.
    stencil: stencil::Lazy,
}

/// The result of arithmetic that was checked.
#[inline(always)]
pub(crate) fn fitting<T>(checked: Option<T>) -> Result<T, LayoutError> {
    match checked {
        Some(value) => Ok(value),
        None => Err(LayoutError::Overflow),
    }
}

const fn dense_items(size: usize, extent: isize, is_run: bool) -> usize {
    if size == 0 || is_run && extent == size as isize { usize::MAX } else { is_run as usize }
}

impl Layout {
    /// Plain bytes. Spelt as a literal so that `&Layout::BYTE` is `'static`.
    pub const BYTE: Layout = Layout {
        size: 1,
        extent: 1,
        origin: 0,
        dense_items: usize::MAX,
        element: Some(Element::Byte),
        derived: None,
    };

    /// One predefined element.
    pub const fn of(element: Element) -> Layout {
        let (size, extent) = (element.size(), element.extent() as isize);
        let dense_items = dense_items(size, extent, element.span() == size);
        Layout { size, extent, origin: 0, dense_items, element: Some(element), derived: None }
    }

    #[inline(always)]
    pub(crate) fn derive(
        bounds: Bounds,
        (origin, shape): Placed,
        signature: Signature,
    ) -> Result<Layout, LayoutError> {
        if shape.depth().max(signature.depth()) > MAX_DEPTH {
            return Err(LayoutError::TooDeep);
        }
        let bounds = fitting(bounds.padded())?;
        let (size, extent) = (bounds.size, bounds.item.length());
        Ok(Layout {
            size,
            extent,
            origin: if size == 0 { 0 } else { origin },
            dense_items: dense_items(size, extent, matches!(shape, Shape::Run(_))),
            element: if let Signature::Uniform(element) = signature { Some(element) } else { None },
            derived: Some(Arc::new(Derived { bounds, shape, signature, stencil: Default::default() })),
        })
    }

    /// A view of a derived layout's parts, or of the same parts made up for a predefined one.
    #[inline(always)]
    fn part<T>(&self, derived: impl FnOnce(&Derived) -> T, predefined: impl FnOnce(Element) -> T) -> T {
        match &self.derived {
            Some(parts) => derived(parts),
            None => predefined(self.element.expect("a predefined layout has an element")),
        }
    }

    #[inline(always)]
    pub(crate) fn bounds(&self) -> Bounds {
        self.part(|parts| parts.bounds, Bounds::of)
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> Shape {
        self.part(|parts| parts.shape.clone(), Shape::of)
    }

    #[inline(always)]
    pub(crate) fn signature(&self) -> Signature {
        self.part(|parts| parts.signature.clone(), Signature::Uniform)
    }

    /// `count` consecutive items.
    pub fn contiguous(&self, count: usize) -> Result<Layout, LayoutError> {
        self.strided(1, count, 0)
    }

    /// `count` blocks of `block` consecutive items, whose starts are `stride` bytes apart.
    pub fn strided(&self, count: usize, block: usize, stride: isize) -> Result<Layout, LayoutError> {
        let block = if count == 0 { 0 } else { block };
        let bounds = fitting(fitting(self.bounds().repeat(block, self.extent, 0))?.repeat(count, stride, 0))?;
        let shape = self.shape().repeat(block, self.extent).repeat(count, stride);
        Layout::derive(bounds, (self.origin, shape), self.signature())
    }

    /// Blocks of consecutive items, each given as its number of items and its displacement in bytes.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Layout, LayoutError> {
        let blocks = blocks.into_iter();
        let (bounds, shape) = if self.dense_items == usize::MAX && self.size > 0 {
            self.place_runs(blocks)?
        } else {
            place(blocks.map(|(count, at)| (count, at, self)))?
        };
        Layout::derive(bounds, shape, self.signature())
    }

    /// As [`place`], for items that touch. Each block is then a run, and only the outermost items set the bounds.
    fn place_runs(
        &self,
        blocks: impl Iterator<Item = (usize, isize)>,
    ) -> Result<(Bounds, Placed), LayoutError> {
        let (mut low, mut high, mut size) = (isize::MAX, isize::MIN, 0isize);
        let mut entries = Vec::with_capacity(blocks.size_hint().0);
        for (count, at) in blocks {
            if count > 0 {
                let len = fitting((count as isize).checked_mul(self.extent).filter(|&len| len > 0))?;
                let (last, total) =
                    (fitting(at.checked_add(len - self.extent))?, fitting(size.checked_add(len))?);
                entries.push(Entry { shape: Shape::Run(len as usize), offset: at, start: size as usize });
                (low, high, size) = (low.min(at), high.max(last), total);
            }
        }
        if entries.is_empty() {
            return Ok((Bounds::default(), (0, Shape::Run(0))));
        }
        let item = self.bounds();
        let mut bounds = fitting(fitting(item.repeat(1, 0, low))?.join(fitting(item.repeat(1, 0, high))?))?;
        bounds.size = size as usize;
        let (origin, shape) = Shape::of_entries(entries);
        Ok((bounds, (origin + self.origin, shape)))
    }

    /// Fields, each given as its number of items, its displacement in bytes and its layout.
    pub fn structure<'a>(
        fields: impl IntoIterator<Item = (usize, isize, &'a Layout), IntoIter: Clone>,
    ) -> Result<Layout, LayoutError> {
        let fields = fields.into_iter();
        let (bounds, shape) = place(fields.clone())?;
        let parts = fields.map(|(count, _, item)| (item.signature(), count * item.size));
        Layout::derive(bounds, shape, Signature::sequence(parts))
    }

    /// The same data with other bounds, which then override those of any data it is combined with.
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Layout, LayoutError> {
        let bounds = fitting(self.bounds().resized(lower_bound, extent))?;
        Layout::derive(bounds, (self.origin, self.shape()), self.signature())
    }

    /// The packed bytes of one item.
    #[inline]
    pub const fn size(&self) -> usize {
        self.size
    }

    /// The distance from one item to the next.
    #[inline]
    pub const fn extent(&self) -> isize {
        self.extent
    }

    /// Where an item is said to start.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.bounds().item.low
    }

    /// The offset of an item's lowest byte of data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.bounds().data.low
    }

    /// The bytes from an item's lowest byte of data to its highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.bounds().data.length()
    }

    /// Where `count` items start, if they are one run of bytes in packed order.
    #[inline]
    pub fn dense(&self, count: usize) -> Option<isize> {
        (count <= self.dense_items).then_some(self.origin)
    }

    /// The kind of its elements, if all are of one kind.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        self.element
    }

    /// The number of elements in so many packed bytes, unless those end inside one. A pair counts as two.
    pub fn elements_in(&self, packed_bytes: usize) -> Option<usize> {
        let boundary = self.signature().seek(packed_bytes, |at| at.bytes);
        (boundary.bytes == packed_bytes).then_some(boundary.elements)
    }

    /// The packed bytes of the first `elements` elements. It saturates.
    pub fn bytes_of(&self, elements: usize) -> usize {
        if self.size == 0 { 0 } else { self.signature().seek(elements, |at| at.elements).bytes }
    }

    /// Copies packed bytes `offset..offset + len` of the items at `base` to `out`.
    ///
    /// # Safety
    /// Those bytes of the items are readable, and `out` is `len` writable bytes apart from them.
    /// `base` may be null if the displacements are addresses.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: the caller's contract is that of `copy`.
        unsafe { self.copy::<true>(base.cast_mut(), offset, out, len) }
    }

    /// Copies `data` to packed bytes `offset..offset + len` of the items at `base`, and writes nothing else.
    ///
    /// # Safety
    /// Those bytes of the items are writable, and `data` is `len` readable bytes apart from them.
    /// `base` may be null if the displacements are addresses.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, data: *const u8, len: usize) {
        // SAFETY: the caller's contract is that of `copy`.
        unsafe { self.copy::<false>(base, offset, data.cast_mut(), len) }
    }

    /// # Safety
    /// As for `pack` if `PACK`, and as for `unpack` if not.
    #[inline]
    unsafe fn copy<const PACK: bool>(&self, base: *mut u8, offset: usize, packed: *mut u8, len: usize) {
        // Displacements may lead to objects other than the one at `base`, so its provenance will not do.
        let base = ptr::with_exposed_provenance_mut(base.expose_provenance());
        // SAFETY: the walk visits exactly the bytes that the caller vouches for.
        self.walk(offset, len, &mut unsafe { Copier::<PACK>::new(base, packed, offset + len) });
    }

    /// Calls `visit` with the offset from the base and the length of each run of memory that holds
    /// packed bytes `offset..offset + len`, in packed order. Runs that touch are given as one.
    pub fn runs(&self, offset: usize, len: usize, visit: impl FnMut(isize, usize)) {
        let mut each = EachRun::new(visit);
        self.walk(offset, len, &mut each);
        each.flush();
    }

    /// As [`runs`](Self::runs), but regular runs are given together, and runs that touch may stay apart.
    pub fn strides(&self, offset: usize, len: usize, visit: impl FnMut(Stride)) {
        self.walk(offset, len, &mut EachStride(visit));
    }

    #[inline]
    fn walk(&self, offset: usize, len: usize, visitor: &mut impl Visitor) {
        if len == 0 || self.size == 0 {
            return;
        }
        if self.dense_items == usize::MAX {
            return visitor.run(self.origin.wrapping_add_unsigned(offset), len);
        }
        match self.derived.as_deref() {
            Some(Derived { shape, stencil, .. }) => {
                let (several, pattern) = (offset + len > self.size, || (shape, Some(self.extent)));
                if !(several && visitor.stencilled(stencil, pattern, self.origin, (offset, len))) {
                    walk::items(shape, self.origin, self.extent, offset, len, visitor)
                }
            }
            None => self.walk_padded_pairs(offset, len, visitor),
        }
    }

    #[inline(never)]
    fn walk_padded_pairs(&self, offset: usize, len: usize, visitor: &mut impl Visitor) {
        walk::items(&self.shape(), 0, self.extent, offset, len, visitor);
    }
}

/// The bounds and shape of blocks given as count, displacement and layout.
fn place<'a>(
    blocks: impl Iterator<Item = (usize, isize, &'a Layout)>,
) -> Result<(Bounds, Placed), LayoutError> {
    let mut bounds = Bounds::default();
    let mut entries = Vec::with_capacity(blocks.size_hint().0);
    for (count, at, item) in blocks.filter(|block| block.0 > 0) {
        let start = bounds.size;
        bounds = fitting(bounds.join(fitting(item.bounds().repeat(count, item.extent, at))?))?;
        if item.size > 0 {
            entries.push(Entry {
                shape: item.shape().repeat(count, item.extent),
                offset: at + item.origin,
                start,
            });
        }
    }
    Ok((bounds, Shape::of_entries(entries)))
}
