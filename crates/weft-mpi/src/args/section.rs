//! Array descriptors, in which `mpi_f08` passes its buffers, and the sections that they describe.

use std::{ptr, slice};

use weft_data::{Element, Layout, LayoutError};

/// The start of gfortran's own descriptor. Its strides count `span`s.
#[repr(C)]
struct Gnu {
    base: usize,
    offset: isize,
    element: usize,
    version: i32,
    rank: u8,
    kind: [u8; 3],
    span: isize,
}

/// The start of flang's, which is its `CFI_cdesc_t`. Its strides count bytes.
#[repr(C)]
struct Llvm {
    base: usize,
    element: usize,
    version: i32,
    rank: u8,
    kind: [u8; 3],
}

/// flang's versions are dates.
const LLVM_VERSIONS: std::ops::Range<i32> = 20_180_515..21_000_000;

/// A descriptor of either layout. Both end with three words for each dimension.
#[derive(Clone, Copy)]
pub struct Descriptor {
    pub base: usize,
    element: usize,
    dimensions: &'static [[isize; 3]],
    /// Only gfortran has one.
    span: Option<isize>,
}

impl Descriptor {
    /// `None` if it has another compiler's layout.
    ///
    /// # Safety
    /// `address` is that of a descriptor, which outlives the result. What it describes is a buffer that
    /// is as the standard requires for as long as the standard requires.
    #[inline(always)]
    pub unsafe fn read(address: usize) -> Option<Descriptor> {
        let (llvm, gnu) =
            (ptr::with_exposed_provenance::<Llvm>(address), ptr::with_exposed_provenance::<Gnu>(address));
        // SAFETY: every compiler's descriptor is at least as long as flang's start. That one has a kind
        // where gfortran's has the top of an element's length, and Intel's has no kind in either place.
        unsafe {
            // Ranks on which a buffer does not count leave it unallocated, and the rest of this unset.
            if (*llvm).base == 0 {
                return Some(Descriptor { base: 0, element: 0, dimensions: &[], span: None });
            }
            let (element, dimensions, rank, span) = if (*llvm).kind != [0; 3] {
                LLVM_VERSIONS.contains(&(*llvm).version).then_some(())?;
                ((*llvm).element, llvm.add(1).cast(), (*llvm).rank, None)
            } else {
                ((*gnu).kind[0] != 0).then_some(())?;
                ((*gnu).element, gnu.add(1).cast(), (*gnu).rank, Some((*gnu).span))
            };
            let dimensions = slice::from_raw_parts(dimensions, rank.into());
            Some(Descriptor { base: (*llvm).base, element, dimensions, span })
        }
    }

    /// Each dimension's extent, and its step in bytes. An assumed size is not positive.
    #[inline(always)]
    fn shape(self) -> impl Iterator<Item = (isize, isize)> {
        self.dimensions.iter().map(move |&dimension| match (self.span, dimension) {
            (Some(span), [stride, lower, upper]) => {
                let unit = if span == 0 { self.element as isize } else { span };
                (upper.wrapping_sub(lower).wrapping_add(1), stride.wrapping_mul(unit))
            }
            (None, [_, extent, step]) => (extent, step),
        })
    }

    /// Whether the elements follow each other in memory.
    #[inline(always)]
    pub fn is_contiguous(self) -> bool {
        let (mut next, mut has_gaps) = (self.element as isize, false);
        for (extent, step) in self.shape() {
            if extent <= 0 {
                return true;
            }
            has_gaps |= extent > 1 && step != next;
            next = next.wrapping_mul(extent);
        }
        !has_gaps || self.element == 0
    }

    /// Whether it is a copy that gfortran frees after the call. Since version 12, it counts a
    /// variable's dimensions from 1 and a temporary's from 0.
    #[inline(always)]
    pub fn is_temporary(self) -> bool {
        let from_zero = matches!(self.dimensions, [[_, 0, _], ..]);
        from_zero && self.span.is_some() && self.shape().all(|(extent, _)| extent > 0)
    }

    /// The section, if it has gaps.
    pub fn section(self) -> Option<Section> {
        let shape = || self.shape().map(|(extent, step)| (extent as usize, step)).collect();
        (!self.is_contiguous()).then(|| Section { base: self.base, element: self.element, shape: shape() })
    }
}

/// An array with gaps. MPI treats it as the contiguous buffer that its elements would make (section 19.1.12).
#[derive(Clone)]
pub struct Section {
    base: usize,
    element: usize,
    shape: Vec<(usize, isize)>,
}

impl Section {
    pub fn bytes(&self) -> usize {
        self.shape.iter().map(|&(extent, _)| extent).product::<usize>() * self.element
    }

    /// How far from the first element a byte of that buffer lies.
    fn place(&self, byte: usize) -> isize {
        let (mut index, mut place) = (byte / self.element, (byte % self.element) as isize);
        for &(extent, step) in &self.shape {
            place += (index % extent) as isize * step;
            index /= extent;
        }
        place
    }

    /// The buffer's first `bytes`, made of `unit`s that divide an element.
    fn prefix(&self, unit: Layout, bytes: usize) -> Result<Layout, LayoutError> {
        let mut levels = vec![(unit.clone(), unit.size() as isize)];
        let mut whole = unit.contiguous(self.element / unit.size())?;
        for &(extent, step) in &self.shape {
            levels.push((whole.clone(), step));
            whole = whole.strided(extent, 1, step)?;
        }
        let (mut rest, mut place, mut parts) = (bytes, 0, Vec::new());
        for (slice, step) in levels.iter().rev() {
            let count = rest / slice.size();
            if count > 0 {
                parts.push((place, slice.strided(count, 1, *step)?));
            }
            (rest, place) = (rest % slice.size(), place + count as isize * step);
        }
        Layout::structure(parts.iter().map(|(place, part)| (1, *place, part)))
    }

    /// Where `count` items of `layout` in that buffer really lie. They must be inside it.
    pub fn map(&self, layout: &Layout, count: usize) -> Result<Layout, LayoutError> {
        let fits = |unit: &Layout| unit.dense(2).is_some() && self.element.is_multiple_of(unit.size());
        let unit = layout.element().map(Layout::of).filter(fits).unwrap_or(Layout::of(Element::Byte));
        let bytes = count * layout.size();
        if layout.dense(count) == Some(0) {
            return self.prefix(unit, bytes);
        }
        let (mut blocks, mut is_aligned) = (Vec::new(), true);
        layout.runs(0, bytes, |start, len| {
            let (mut byte, end) = (start as usize, start as usize + len);
            while byte < end {
                let len = (end - byte).min(self.element - byte % self.element);
                is_aligned &= len.is_multiple_of(unit.size());
                blocks.push((len, self.place(byte)));
                byte += len;
            }
        });
        let unit = if is_aligned { unit } else { Layout::of(Element::Byte) };
        unit.indexed(blocks.into_iter().map(|(len, place)| (len / unit.size(), place)))
    }
}

/// A contiguous copy of a section, for the calls that take no single datatype for their buffer.
pub struct Stage {
    base: usize,
    layout: Layout,
    /// Aligned for every element.
    copy: Vec<u128>,
    /// The copy as it was loaded, if the call may write to it.
    loaded: Option<Vec<u128>>,
    element: usize,
}

impl Stage {
    pub fn new(section: &Section, is_writable: bool) -> Result<Stage, LayoutError> {
        let layout = section.prefix(Layout::of(Element::Byte), section.bytes())?;
        let copy = vec![0; layout.size().div_ceil(size_of::<u128>())];
        let loaded = is_writable.then(Vec::new);
        let mut stage = Stage { base: section.base, layout, copy, loaded, element: section.element };
        stage.load();
        Ok(stage)
    }

    pub fn address(&mut self) -> usize {
        self.copy.as_mut_ptr().expose_provenance()
    }

    pub fn load(&mut self) {
        let (base, copy) = (ptr::with_exposed_provenance(self.base), self.copy.as_mut_ptr().cast());
        // SAFETY: the section is the program's buffer, and the copy has room for all of it.
        unsafe { self.layout.pack(base, 0, copy, self.layout.size()) };
        if let Some(loaded) = &mut self.loaded {
            loaded.clone_from(&self.copy);
        }
    }

    /// Writes back the elements that have changed. The program may have been using the others.
    pub fn store(&mut self) {
        let Some(loaded) = self.loaded.as_mut().filter(|loaded| **loaded != self.copy) else { return };
        let [new, old] = [&self.copy, &*loaded].map(|words| {
            // SAFETY: the words hold at least so many bytes.
            unsafe { slice::from_raw_parts(words.as_ptr().cast::<u8>(), self.layout.size()) }
                .chunks(self.element)
        });
        let mut changed = new.zip(old).map(|(new, old)| new != old).enumerate().peekable();
        while let Some((first, _)) = changed.find(|element| element.1) {
            let more = std::iter::from_fn(|| changed.next_if(|element| element.1)).count();
            let (offset, len) = (first * self.element, (1 + more) * self.element);
            let (base, copy) = (ptr::with_exposed_provenance_mut(self.base), self.copy.as_ptr().cast::<u8>());
            // SAFETY: these bytes are in both, and the call has written them, so the section is writable.
            unsafe { self.layout.unpack(base, offset, copy.add(offset), len) };
        }
        loaded.clone_from(&self.copy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_items_are_where_the_buffers_bytes_would_be() {
        let section = Section { base: 0, element: 8, shape: vec![(3, 24), (2, -100), (4, 400)] };
        let int = Layout::of(Element::I32);
        let odd = Layout::BYTE.strided(2, 3, 7).unwrap();
        let layouts =
            [int.clone(), int.strided(2, 3, 20).unwrap(), int.indexed([(1, 12), (2, 0)]).unwrap(), odd];
        for (layout, count) in layouts.iter().flat_map(|layout| (1..=48).map(move |count| (layout, count))) {
            let bytes_of = |layout: &Layout, count: usize| {
                let mut bytes = Vec::new();
                layout.runs(0, count * layout.size(), |start, len| bytes.extend(start..start + len as isize));
                bytes
            };
            let wanted = bytes_of(layout, count);
            if wanted.iter().all(|&byte| byte < section.bytes() as isize) {
                let mapped = section.map(layout, count).unwrap();
                let places: Vec<_> = wanted.iter().map(|&byte| section.place(byte as usize)).collect();
                assert_eq!((bytes_of(&mapped, 1), mapped.element()), (places, layout.element()));
            }
        }
    }
}
