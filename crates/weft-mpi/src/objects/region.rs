//! Buffer, count and datatype: checked together, and described to the engine.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use weft_data::Layout;
use weft_engine::{Buffer, Engine};
use weft_io::Memory;

use super::Datatype;
use crate::abi::{Class, NamedDatatype};
use crate::args::{Address, Array, Handle, Int, Parameter};
use crate::error::{Error, Result};
use crate::registry::{Entry, Id, Ref};

/// Arguments that the table puts in braces, which reach the implementation as one.
pub trait Together {
    type Whole;

    fn together(self) -> Self::Whole;
}

/// The three arguments, not yet checked.
#[derive(Clone, Copy)]
pub struct Data {
    pub address: Address,
    pub count: Int,
    pub datatype: Handle<Datatype>,
}

impl Together for (Address, Int, Handle<Datatype>) {
    type Whole = Data;

    #[inline(always)]
    fn together(self) -> Data {
        let (address, count, datatype) = self;
        Data { address, count, datatype }
    }
}

impl Data {
    #[inline(always)]
    pub fn region(self) -> Result<Region> {
        Region::new(self.address, self.count, self.datatype.describing(self.count.value)?)
    }

    /// The first of `ranks` equal blocks.
    #[inline]
    pub fn block(self, ranks: u32) -> Result<Region> {
        let region = self.region()?;
        let fits = (region.bytes() as isize).checked_mul(ranks as isize).is_some();
        if fits { Ok(region) } else { Err(too_large(self.count)) }
    }
}

impl Handle<Datatype> {
    /// Programs leave the datatype of no items null, and MPICH lets them.
    #[inline(always)]
    fn describing(self, count: isize) -> Result<Ref<Datatype>> {
        #[cold]
        #[inline(never)]
        fn excuse(error: Error, is_unused: bool) -> Result<Ref<Datatype>> {
            Entry::find(Id::named(NamedDatatype::UnsignedChar)).filter(|_| is_unused).ok_or(error)
        }
        self.committed().or_else(move |error| excuse(error, count == 0 && self.is(NamedDatatype::Null)))
    }

    #[inline(always)]
    pub fn committed(self) -> Result<Ref<Datatype>> {
        let datatype = self.get()?;
        if datatype.committed.load(Relaxed) {
            Ok(datatype)
        } else {
            Err(self.parameter.is(Class::Type, "not committed"))
        }
    }
}

impl Int {
    /// A number of items whose bytes can be counted.
    #[inline(always)]
    pub fn items_of(self, datatype: Ref<Datatype>) -> Result<usize> {
        let count = self.count()?;
        if self.value.checked_mul(datatype.layout.size() as isize).is_none() {
            return Err(too_large(self));
        }
        Ok(count)
    }
}

/// Items in the program's memory.
#[derive(Clone, Copy)]
pub struct Region {
    base: usize,
    pub count: usize,
    pub datatype: Ref<Datatype>,
}

impl Region {
    #[inline(always)]
    pub fn new(address: Address, count: Int, datatype: Ref<Datatype>) -> Result<Region> {
        let region = Region { base: address.value, count: count.items_of(datatype)?, datatype };
        // Null and every ABI's MPI_IN_PLACE are within one of zero.
        if address.value.wrapping_add(1) <= 2 {
            check_sentinel(address.value, address.parameter, region.bytes(), datatype)?;
        }
        if address.parameter.has_sections() { region.in_section(address.parameter) } else { Ok(region) }
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.count * self.datatype.layout.size()
    }

    /// The same items, `bytes` further on.
    pub fn shifted(self, bytes: isize) -> Region {
        Region { base: self.base.wrapping_add_signed(bytes), ..self }
    }

    #[inline(always)]
    pub fn buffer(self) -> Buffer<'static> {
        // SAFETY: the standard asks of the program what the engine asks of us.
        unsafe { Buffer::new(ptr::with_exposed_provenance_mut(self.base), self.count, &self.datatype.layout) }
    }

    pub fn base(self) -> usize {
        self.base
    }

    pub fn memory(self) -> Memory {
        // SAFETY: as in `buffer`.
        unsafe { Memory::new(ptr::with_exposed_provenance_mut(self.base), self.count, &self.datatype.layout) }
    }
}

#[inline(always)]
fn too_large(count: Int) -> Error {
    count.refuse(Class::Count, "which makes more than 2^63 bytes")
}

/// Null is also `MPI_BOTTOM`, which goes with a datatype made of addresses.
#[cold]
#[inline(never)]
fn check_sentinel(value: usize, parameter: Parameter, bytes: usize, datatype: Ref<Datatype>) -> Result {
    let address = Address { value, parameter };
    match address.value {
        _ if bytes == 0 => Ok(()),
        0 if datatype.layout.true_lower_bound() != 0 => Ok(()),
        0 => Err(address.parameter.is(Class::Buffer, "a null pointer")),
        _ if address.is_in_place() => {
            Err(address.parameter.is(Class::Buffer, "MPI_IN_PLACE, which is not allowed here"))
        }
        _ => Err(address.parameter.is(Class::Buffer, "the MPI_IN_PLACE of another MPI's mpi.h")),
    }
}

/// A block for each rank, as the `v` and `w` collectives describe them.
#[derive(Clone, Copy)]
pub struct Varying {
    pub address: Address,
    counts: Array<Int>,
    displacements: Array<Int>,
    datatypes: Datatypes,
}

#[derive(Clone, Copy)]
enum Datatypes {
    /// Displacements count its extents.
    One(Handle<Datatype>),
    /// Displacements count bytes.
    Each(Array<Handle<Datatype>>),
}

impl Together for (Address, Array<Int>, Array<Int>, Handle<Datatype>) {
    type Whole = Varying;

    fn together(self) -> Varying {
        let (address, counts, displacements, one) = self;
        Varying { address, counts, displacements, datatypes: Datatypes::One(one) }
    }
}

impl Together for (Address, Array<Int>, Array<Int>, Array<Handle<Datatype>>) {
    type Whole = Varying;

    fn together(self) -> Varying {
        let (address, counts, displacements, each) = self;
        Varying { address, counts, displacements, datatypes: Datatypes::Each(each) }
    }
}

impl Varying {
    /// Whether both are the same arguments, and so the same blocks, of which some are not empty.
    pub fn repeats(self, other: Varying, ranks: u32) -> Result<bool> {
        let words = |Varying { address, counts, displacements, datatypes }| {
            let datatypes = match datatypes {
                Datatypes::One(one) => one.word,
                Datatypes::Each(each) => each.0.value,
            };
            [address.value, counts.0.value, displacements.0.value, datatypes]
        };
        Ok(words(self) == words(other)
            && self.counts.read(ranks as usize)?.iter().any(|count| count.value > 0))
    }

    /// Passes each rank's block through `keep`, which may hold on to its datatype.
    #[inline(always)]
    pub fn blocks(
        self,
        ranks: u32,
        mut keep: impl FnMut(Region) -> Buffer<'static>,
    ) -> Result<Vec<Buffer<'static>>> {
        let ranks = ranks as usize;
        let (counts, displacements) = (self.counts.items(ranks)?, self.displacements.items(ranks)?);
        let mut blocks = Vec::with_capacity(ranks);
        let one = match self.datatypes {
            Datatypes::One(one) if ranks > 0 => Some(one.committed()?),
            _ => None,
        };
        for rank in 0..ranks {
            let (count, displacement) = (counts.at(rank).get()?, displacements.at(rank).get()?);
            let (datatype, unit) = match (one, self.datatypes) {
                (Some(one), _) => (one, one.layout.extent()),
                (_, Datatypes::Each(each)) if count.value != 0 => {
                    (each.items(ranks)?.at(rank).get()?.committed()?, 1)
                }
                // Programs leave the datatype of an empty block null, and other libraries let them.
                _ => {
                    blocks.push(Packed::EMPTY.buffer());
                    continue;
                }
            };
            let offset = displacement.value.checked_mul(unit).ok_or_else(|| too_large(displacement))?;
            // From MPI_BOTTOM, the displacement is the address.
            let start = if self.address.value == 0 { offset } else { 0 };
            let address = Address { value: self.address.value.wrapping_add_signed(start), ..self.address };
            blocks.push(keep(Region::new(address, count, datatype)?.shifted(offset - start)));
        }
        Ok(blocks)
    }
}

/// A packed copy of a region, for a send that must not depend on the program's buffer.
pub struct Packed(Vec<MaybeUninit<u8>>);

impl Packed {
    pub const EMPTY: Packed = Packed(Vec::new());

    pub fn new(engine: &Engine, region: Region) -> Result<Packed> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(region.bytes()).map_err(|_| weft_engine::Error::OutOfMemory)?;
        bytes.resize(region.bytes(), MaybeUninit::uninit());
        weft_host::segment::prefer_huge_pages(&mut bytes);
        let packed = Packed(bytes);
        engine.copy(region.buffer(), packed.buffer())?;
        Ok(packed)
    }

    /// Whoever starts a send of this keeps the copy until the send completes.
    pub fn buffer(&self) -> Buffer<'static> {
        // SAFETY: see above. Nothing else reads or writes the bytes.
        unsafe { Buffer::new(self.0.as_ptr().cast_mut().cast(), self.0.len(), &Layout::BYTE) }
    }
}
