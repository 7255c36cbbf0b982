//! Datatypes: a layout, and what the program can ask about how it was made.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use smallvec::SmallVec;
use weft_data::{Element, Layout, LayoutError};

use super::Attributes;
use crate::abi::{Combiner, Listed, NamedDatatype};
use crate::args::{Int, Items, Width};
use crate::error::{Result, fail};
use crate::registry::{Entry, Id, Ref};

/// How many constructors may be stacked. It bounds the recursion that drops a datatype.
const MAX_NESTING: usize = 4096;

pub struct Datatype {
    pub layout: Layout,
    pub committed: AtomicBool,
    pub recipe: Recipe,
    pub name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
}

impl Datatype {
    #[inline(always)]
    pub fn new(layout: Layout, recipe: Recipe, committed: bool) -> Datatype {
        let (name, attributes) = Default::default();
        Datatype { layout, committed: committed.into(), recipe, name, attributes }
    }
}

/// A constructor's arguments, as `MPI_Type_get_contents` returns them (section 5.1.13).
pub struct Recipe {
    pub combiner: Combiner,
    pub integers: SmallVec<[i32; 12]>,
    pub addresses: SmallVec<[isize; 4]>,
    pub large_counts: Vec<isize>,
    pub datatypes: SmallVec<[Ingredient; 4]>,
    nesting: usize,
}

/// A datatype that another was made of. A predefined one lasts for ever, and so is not counted.
pub enum Ingredient {
    Predefined(Ref<Datatype>),
    Derived(Arc<Entry<Datatype>>),
}

impl Deref for Ingredient {
    type Target = Entry<Datatype>;

    fn deref(&self) -> &Entry<Datatype> {
        match self {
            Ingredient::Predefined(datatype) => datatype,
            Ingredient::Derived(datatype) => datatype,
        }
    }
}

impl Recipe {
    #[inline(always)]
    pub fn new(combiner: Combiner) -> Recipe {
        let (integers, addresses, large_counts, datatypes) = Default::default();
        Recipe { combiner, integers, addresses, large_counts, datatypes, nesting: 0 }
    }

    /// Records an argument. Its C type alone decides which array it goes in.
    #[inline(always)]
    pub fn note(&mut self, argument: Int) -> Int {
        match argument.parameter.width {
            Width::Int => self.integers.push(argument.int()),
            Width::Wide => self.addresses.push(argument.value),
            Width::Large => self.large_counts.push(argument.value),
        }
        argument
    }

    /// Records an array of arguments.
    #[inline(always)]
    pub fn note_all(&mut self, items: Items<Int>) {
        match (items.parameter().width, items.ints()) {
            (Width::Int, Some(ints)) => self.integers.extend_from_slice(ints),
            (Width::Large, _) => self.large_counts.extend(items.values()),
            _ => items.values().for_each(|value| self.addresses.push(value)),
        }
    }

    /// A displacement in bytes. The constructors without an `h` count the old type's extents.
    pub fn bytes(&self, displacement: isize, old: &Layout) -> Result<isize> {
        Ok(displacement.checked_mul(self.unit(old)).ok_or(LayoutError::Overflow)?)
    }

    /// The bytes that a displacement counts in.
    pub fn unit(&self, old: &Layout) -> isize {
        let in_extents =
            matches!(self.combiner, Combiner::Vector | Combiner::Indexed | Combiner::IndexedBlock);
        if in_extents { old.extent() } else { 1 }
    }

    /// The layout of a structure whose fields have been noted. Each is a length, an offset and a layout.
    pub fn structure(&self, fields: &[(usize, isize, &Layout)]) -> Result<Layout> {
        let mut layout = Layout::structure(fields.iter().copied())?;

        // MPI-1's MPI_LB and MPI_UB, which have no data, set one bound each.
        if fields.iter().all(|(.., old)| old.size() > 0) {
            return Ok(layout);
        }
        let marks = |marker| {
            let fields = self.datatypes.iter().zip(fields);
            fields
                .filter(move |(old, field)| old.id() == Id::named(marker) && field.0 > 0)
                .map(|(_, field)| field.1)
        };
        let (lower, upper) = (marks(NamedDatatype::Lb).min(), marks(NamedDatatype::Ub).max());
        if lower.or(upper).is_some() {
            let upper = upper.unwrap_or(layout.lower_bound() + layout.extent());
            let lower = lower.unwrap_or(layout.lower_bound());
            layout = layout.resized(lower, upper.checked_sub(lower).ok_or(LayoutError::Overflow)?)?;
        }
        Ok(layout)
    }

    #[inline(always)]
    pub fn note_datatype(&mut self, datatype: Ref<Datatype>) -> Result {
        if datatype.recipe.nesting == MAX_NESTING {
            fail!(Type, "the datatype is made of more than {MAX_NESTING} nested constructors");
        }
        self.nesting = self.nesting.max(datatype.recipe.nesting + 1);
        let is_predefined = datatype.is_predefined();
        self.datatypes.push(if is_predefined {
            Ingredient::Predefined(datatype)
        } else {
            Ingredient::Derived(datatype.hold())
        });
        Ok(())
    }
}

pub(super) fn predefine() {
    for &(named, name) in NamedDatatype::ALL {
        let Some(layout) = layout(named) else { continue };
        let datatype = Datatype::new(layout, Recipe::new(Combiner::Named), true);
        *datatype.name.lock() = name.into();
        Entry::predefine(named, datatype);
    }
}

/// Fortran's default kinds are gfortran's.
fn layout(named: NamedDatatype) -> Option<Layout> {
    use NamedDatatype::*;
    let element = match named {
        Null => return None,
        Lb | Ub => return Layout::BYTE.contiguous(0).ok(),
        TwoComplex => return Layout::of(Element::C32).contiguous(2).ok(),
        TwoDoubleComplex => return Layout::of(Element::C64).contiguous(2).ok(),
        Byte | Packed => Element::Byte,
        CBool | CxxBool => Element::Bool,
        Char if std::ffi::c_char::MIN == 0 => Element::U8,
        Char | Character | SignedChar | Int8T | Integer1 | Logical1 => Element::I8,
        Short | Int16T | Integer2 | Logical2 => Element::I16,
        Int | Wchar | Int32T | Integer | Integer4 | Logical | Logical4 => Element::I32,
        Long | LongLongInt | Int64T | Aint | Count | Offset | Integer8 | Logical8 => Element::I64,
        Integer16 | Logical16 => Element::I128,
        UnsignedChar | Uint8T => Element::U8,
        UnsignedShort | Uint16T => Element::U16,
        Unsigned | Uint32T => Element::U32,
        UnsignedLong | UnsignedLongLong | Uint64T => Element::U64,
        Real2 | CFloat16 => Element::F16,
        Bfloat16 => Element::BF16,
        Float | Real | Real4 => Element::F32,
        Double | DoublePrecision | Real8 => Element::F64,
        LongDouble => Element::LongDouble,
        Real16 => Element::F128,
        Complex4 => Element::C16,
        CComplex | CxxFloatComplex | Complex | Complex8 => Element::C32,
        CDoubleComplex | CxxDoubleComplex | DoubleComplex | Complex16 => Element::C64,
        CLongDoubleComplex | CxxLongDoubleComplex => Element::CLongDouble,
        Complex32 => Element::C128,
        FloatInt => Element::FloatInt,
        DoubleInt => Element::DoubleInt,
        LongInt => Element::LongInt,
        ShortInt => Element::ShortInt,
        LongDoubleInt => Element::LongDoubleInt,
        TwoInt | TwoInteger => Element::IntInt,
        TwoReal => Element::FloatFloat,
        TwoDoublePrecision => Element::DoubleDouble,
    };
    Some(Layout::of(element))
}
