//! What a datatype becomes in another data representation, worked out from its recipe.
//!
//! Elements change their size and lose their alignment. Displacements that count extents scale with them,
//! and those given in bytes stay (section 14.5.1).

use std::collections::HashMap;
use std::iter;

use weft_data::{self as data, Element, Layout, LayoutError, Slice, Spread};
use weft_io::{Encoding, Number, Scalar};

use super::{Datarep, Datatype, Recipe};
use crate::abi::{Abi, Combiner, Distribution, Enumerated, NamedDatatype, Order};
use crate::error::Result;
use crate::registry::{Entry, Id};

/// It remembers its answers, since a recipe may name one datatype many times.
pub struct Representation {
    datarep: Datarep,
    abi: Abi,
    encodings: HashMap<u32, Encoding>,
    layouts: HashMap<u32, Layout>,
}

/// The scalars of an element in external32.
fn scalars(element: Element) -> Vec<Scalar> {
    use Element::*;
    let scalar = |number, native| Scalar { number, native, file: native };
    match (element, element.pair()) {
        (LongInt, _) => vec![LONG, scalar(Number::Plain, 4)],
        (_, Some((value, index))) => [scalars(value), scalars(index)].concat(),
        (C16 | C32 | C64 | C128, _) => vec![scalar(Number::Plain, element.size() / 2); 2],
        (CLongDouble, _) => scalars(LongDouble).repeat(2),
        (LongDouble, _) => vec![scalar(Number::LongDouble, element.size())],
        _ => vec![scalar(Number::Plain, element.size())],
    }
}

const LONG: Scalar = Scalar { number: Number::Signed, native: 8, file: 4 };

/// The predefined datatypes that are narrower in external32.
const NARROWED: [(NamedDatatype, Scalar); 3] = [
    (NamedDatatype::Long, LONG),
    (NamedDatatype::UnsignedLong, Scalar { number: Number::Plain, ..LONG }),
    (NamedDatatype::Wchar, Scalar { number: Number::Plain, native: 4, file: 2 }),
];

impl Recipe {
    /// The counts and displacements, in the order of the constructor's parameters.
    fn numbers(&self) -> Vec<isize> {
        let wide = self.addresses.iter().chain(&self.large_counts).copied();
        self.integers.iter().map(|&integer| integer as isize).chain(wide).collect()
    }

    fn is_leaf(&self) -> bool {
        matches!(
            self.combiner,
            Combiner::Named | Combiner::F90Integer | Combiner::F90Real | Combiner::F90Complex
        )
    }
}

impl Representation {
    /// `abi` is that of the constants in recipes.
    pub fn new(datarep: Datarep, abi: Abi) -> Representation {
        Representation { datarep, abi, encodings: HashMap::new(), layouts: HashMap::new() }
    }

    pub fn encoding(&mut self, datatype: &Entry<Datatype>) -> Result<Encoding> {
        if let Some(known) = self.encodings.get(&datatype.id().0) {
            return Ok(known.clone());
        }
        let (recipe, mut fields) = (&datatype.recipe, Vec::new());
        if recipe.is_leaf() {
            fields.extend(self.leaf(datatype)?.into_iter().map(|scalar| (scalar.into(), scalar.native)));
        } else if recipe.combiner == Combiner::Struct {
            for (field, &count) in recipe.datatypes.iter().zip(&recipe.numbers()[1..]) {
                fields.push((self.encoding(field)?, count as usize * field.layout.size()));
            }
        } else {
            fields.push((self.encoding(&recipe.datatypes[0])?, datatype.layout.size()));
        }
        Ok(self.encodings.entry(datatype.id().0).or_insert(Encoding::sequence(fields)).clone())
    }

    fn leaf(&self, datatype: &Entry<Datatype>) -> Result<Vec<Scalar>> {
        let (native, element) = (datatype.layout.size(), datatype.layout.element().unwrap_or(Element::Byte));
        Ok(match (self.datarep, NARROWED.iter().find(|row| Id::named(row.0) == datatype.id())) {
            _ if native == 0 => Vec::new(),
            (Datarep::Registered(theirs), _) => {
                vec![Scalar { number: Number::Plain, native, file: theirs.extent(datatype.id())? }]
            }
            (_, Some(&(_, narrowed))) => vec![narrowed],
            (_, None) => scalars(element).repeat(native / element.size()),
        })
    }

    /// Where the datatype's bytes lie in a file.
    pub fn layout(&mut self, datatype: &Entry<Datatype>) -> Result<Layout> {
        if let Datarep::Native | Datarep::Internal = self.datarep {
            return Ok(datatype.layout.clone());
        }
        if let Some(known) = self.layouts.get(&datatype.id().0) {
            return Ok(known.clone());
        }
        let layout = if datatype.recipe.is_leaf() {
            Layout::BYTE.contiguous(self.leaf(datatype)?.iter().map(|scalar| scalar.file).sum())?
        } else {
            let olds =
                datatype.recipe.datatypes.iter().map(|old| self.layout(old)).collect::<Result<Vec<_>>>()?;
            self.rebuild(&datatype.recipe, &olds)?
        };
        Ok(self.layouts.entry(datatype.id().0).or_insert(layout).clone())
    }

    /// Follows a recipe again, with other ingredients. Its numbers were checked the first time.
    #[inline(never)]
    fn rebuild(&self, recipe: &Recipe, olds: &[Layout]) -> Result<Layout> {
        let (numbers, old) = (recipe.numbers(), olds.first().unwrap_or(&Layout::BYTE));
        let indexed =
            |lengths: &mut dyn Iterator<Item = &isize>, displacements: &[isize]| -> Result<Layout> {
                let blocks = lengths
                    .zip(displacements)
                    .map(|(&length, &at)| Ok((length as usize, recipe.bytes(at, old)?)));
                Ok(old.indexed(blocks.collect::<Result<Vec<_>>>()?)?)
            };
        Ok(match (recipe.combiner, &numbers[..]) {
            (Combiner::Contiguous, &[count]) => old.contiguous(count as usize)?,
            (Combiner::Vector | Combiner::Hvector, &[count, block, stride]) => {
                old.strided(count as usize, block as usize, recipe.bytes(stride, old)?)?
            }
            (Combiner::Indexed | Combiner::Hindexed, [count, arrays @ ..]) => {
                indexed(&mut arrays.iter(), &arrays[*count as usize..])?
            }
            (Combiner::IndexedBlock | Combiner::HindexedBlock, [_, length, displacements @ ..]) => {
                indexed(&mut iter::repeat(length), displacements)?
            }
            (Combiner::Struct, [_, arrays @ ..]) => {
                let lengths: Vec<_> = arrays[..olds.len()].iter().map(|&length| length as usize).collect();
                let field = |(index, old)| (lengths[index], arrays[olds.len() + index], old);
                recipe.structure(&olds.iter().enumerate().map(field).collect::<Vec<_>>())?
            }
            (Combiner::Resized, &[lower_bound, extent]) => old.resized(lower_bound, extent)?,
            (Combiner::Subarray | Combiner::Darray, _) => self.array(recipe, old)?,
            _ => old.clone(),
        })
    }

    fn array(&self, recipe: &Recipe, old: &Layout) -> std::result::Result<Layout, LayoutError> {
        let abi = self.abi;
        let (&order, integers) = recipe.integers.split_last().expect("the order comes last");
        let order = if order == Order::C.value(abi) { data::Order::C } else { data::Order::Fortran };
        let (head, rest) = integers.split_at(if recipe.combiner == Combiner::Subarray { 1 } else { 3 });
        // The large-count forms keep the first arrays apart.
        let numbers: Vec<_> =
            recipe.large_counts.iter().copied().chain(rest.iter().map(|&n| n as isize)).collect();
        let dimensions = head[head.len() - 1] as usize;
        let entry = |array: usize, dimension: usize| numbers[array * dimensions + dimension] as usize;
        if recipe.combiner == Combiner::Subarray {
            let slice = |i| Slice { size: entry(0, i), length: entry(1, i), start: entry(2, i) };
            return old.subarray(&(0..dimensions).map(slice).collect::<Vec<_>>(), order);
        }
        let spread = |i| {
            let block = Some(entry(2, i)).filter(|&block| block as i32 != abi.distribute_dflt_darg());
            let distribution = match Distribution::find(abi, entry(1, i) as i32) {
                Some(Distribution::Block) => data::Distribution::Block(block),
                Some(Distribution::Cyclic) => data::Distribution::Cyclic(block),
                _ => data::Distribution::None,
            };
            Spread { size: entry(0, i), distribution, processes: entry(3, i) }
        };
        old.darray(head[1] as usize, &(0..dimensions).map(spread).collect::<Vec<_>>(), order)
    }
}
