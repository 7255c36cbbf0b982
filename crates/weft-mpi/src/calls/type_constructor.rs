//! Datatype constructors (section 5.1). Each records its arguments in the order of its parameters.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use weft_data::{self as data, Element, Layout, LayoutError, Slice, Spread};

use super::prelude::*;

type Old = Handle<Datatype>;
type New = Slot<Datatype>;
/// Arguments, of which there are usually few.
type Short<T> = SmallVec<[T; 8]>;

impl Recipe {
    #[inline(always)]
    fn count(&mut self, count: Int) -> Result<usize> {
        self.note(count).count()
    }

    #[inline(always)]
    fn array(&mut self, array: Array<Int>, length: usize) -> Result<Items<Int>> {
        let items = array.items(length)?;
        self.note_all(items);
        Ok(items)
    }

    #[inline(always)]
    fn lengths(&mut self, array: Array<Int>, length: usize) -> Result<impl Iterator<Item = usize> + use<>> {
        let items = self.array(array, length)?;
        if items.values().fold(0, |signs, length| signs | length) < 0 {
            Int::new(items.parameter(), items.values().min().unwrap_or(0)).length()?;
        }
        Ok(items.values().map(|length| length as usize))
    }

    #[inline(always)]
    fn layout(&mut self, old: Old) -> Result<&'static Layout> {
        let old = old.get()?;
        self.note_datatype(old).map(|()| &old.layout)
    }

    fn order(&mut self, abi: Abi, order: Order) -> data::Order {
        self.integers.push(order.value(abi));
        if order == Order::C { data::Order::C } else { data::Order::Fortran }
    }

    #[inline(always)]
    fn finish(self, layout: std::result::Result<Layout, LayoutError>, new: New) -> Result {
        new.create(Datatype::new(layout?, self, false))
    }

    fn strided(mut self, count: Int, block: Int, stride: Int, old: Old, new: New) -> Result {
        let (count, block, old) = (self.count(count)?, self.note(block).length()?, self.layout(old)?);
        let stride = self.note(stride).value;
        let layout = old.strided(count, block, self.bytes(stride, old)?);
        self.finish(layout, new)
    }

    fn indexed(
        mut self,
        lengths: impl Iterator<Item = usize>,
        count: usize,
        displacements: Array<Int>,
        old: Old,
        new: New,
    ) -> Result {
        let (old, displacements) = (self.layout(old)?, self.array(displacements, count)?.values());
        let (unit, mut overflows) = (self.unit(old), false);
        let offsets = displacements.map(|at| {
            let (offset, wrapped) = at.overflowing_mul(unit);
            overflows |= wrapped;
            offset
        });
        let layout = old.indexed(lengths.zip(offsets));
        self.finish(if overflows { Err(LayoutError::Overflow) } else { layout }, new)
    }

    fn uneven(
        mut self,
        count: Int,
        lengths: Array<Int>,
        displacements: Array<Int>,
        old: Old,
        new: New,
    ) -> Result {
        let count = self.count(count)?;
        let lengths = self.lengths(lengths, count)?;
        self.indexed(lengths, count, displacements, old, new)
    }

    fn even(mut self, count: Int, length: Int, displacements: Array<Int>, old: Old, new: New) -> Result {
        let (count, length) = (self.count(count)?, self.note(length).length()?);
        self.indexed(std::iter::repeat(length), count, displacements, old, new)
    }
}

pub fn type_contiguous(count: Int, old: Old, new: New) -> Result {
    let mut recipe = Recipe::new(Combiner::Contiguous);
    let layout = recipe.layout(old)?.contiguous(recipe.count(count)?);
    recipe.finish(layout, new)
}

pub fn type_vector(count: Int, block: Int, stride: Int, old: Old, new: New) -> Result {
    Recipe::new(Combiner::Vector).strided(count, block, stride, old, new)
}

pub fn type_create_hvector(count: Int, block: Int, stride: Int, old: Old, new: New) -> Result {
    Recipe::new(Combiner::Hvector).strided(count, block, stride, old, new)
}

pub fn type_indexed(
    count: Int,
    lengths: Array<Int>,
    displacements: Array<Int>,
    old: Old,
    new: New,
) -> Result {
    Recipe::new(Combiner::Indexed).uneven(count, lengths, displacements, old, new)
}

pub fn type_create_hindexed(
    count: Int,
    lengths: Array<Int>,
    displacements: Array<Int>,
    old: Old,
    new: New,
) -> Result {
    Recipe::new(Combiner::Hindexed).uneven(count, lengths, displacements, old, new)
}

pub fn type_create_indexed_block(
    count: Int,
    length: Int,
    displacements: Array<Int>,
    old: Old,
    new: New,
) -> Result {
    Recipe::new(Combiner::IndexedBlock).even(count, length, displacements, old, new)
}

pub fn type_create_hindexed_block(
    count: Int,
    length: Int,
    displacements: Array<Int>,
    old: Old,
    new: New,
) -> Result {
    Recipe::new(Combiner::HindexedBlock).even(count, length, displacements, old, new)
}

pub fn type_create_struct(
    count: Int,
    lengths: Array<Int>,
    displacements: Array<Int>,
    types: Array<Old>,
    new: New,
) -> Result {
    let mut recipe = Recipe::new(Combiner::Struct);
    let count = recipe.count(count)?;
    let places = recipe.lengths(lengths, count)?.zip(recipe.array(displacements, count)?.values());
    let mut fields = Short::new();
    for ((length, offset), old) in places.zip(types.items(count)?.iter()) {
        fields.push((length, offset, recipe.layout(old.get()?)?));
    }
    let layout = recipe.structure(&fields)?;
    recipe.finish(Ok(layout), new)
}

pub fn type_create_resized(old: Old, lower_bound: Int, extent: Int, new: New) -> Result {
    let mut recipe = Recipe::new(Combiner::Resized);
    let layout = recipe.layout(old)?.resized(recipe.note(lower_bound).value, recipe.note(extent).value);
    recipe.finish(layout, new)
}

pub fn type_create_subarray(
    ndims: Int,
    sizes: Array<Int>,
    subsizes: Array<Int>,
    starts: Array<Int>,
    order: Order,
    old: Old,
    new: New,
) -> Result {
    let mut recipe = Recipe::new(Combiner::Subarray);
    let ndims = recipe.note(ndims).unsigned(Class::Dims)?;
    let (sizes, lengths) = (recipe.lengths(sizes, ndims)?, recipe.lengths(subsizes, ndims)?);
    let mut slices = Short::new();
    for ((size, length), start) in sizes.zip(lengths).zip(recipe.lengths(starts, ndims)?) {
        slices.push(Slice { size, length, start });
    }
    let layout = recipe.layout(old)?.subarray(&slices, recipe.order(old.abi(), order));
    recipe.finish(layout, new)
}

pub fn type_create_darray(
    size: Int,
    rank: Int,
    ndims: Int,
    gsizes: Array<Int>,
    distribs: Array<Distribution>,
    dargs: Array<Int>,
    psizes: Array<Int>,
    order: Order,
    old: Old,
    new: New,
) -> Result {
    let (mut recipe, abi) = (Recipe::new(Combiner::Darray), old.abi());
    let processes = recipe.note(size).length()?;
    let rank = recipe.note(rank).rank(processes as u32)?;
    let ndims = recipe.note(ndims).unsigned(Class::Dims)?;
    let (sizes, distribs) = (recipe.lengths(gsizes, ndims)?.collect::<Vec<_>>(), distribs.read(ndims)?);
    recipe.integers.extend(distribs.iter().map(|distribution| distribution.value(abi)));
    recipe.array(dargs, ndims)?;
    let (dargs, grid) = (dargs.read(ndims)?, recipe.lengths(psizes, ndims)?.collect::<Vec<_>>());
    if grid.iter().fold(1usize, |product, &length| product.saturating_mul(length)) != processes {
        fail!(Arg, "psizes is {grid:?}, which is not a grid of {processes} processes");
    }
    let spread = |i: usize| {
        let block = || (dargs[i].int() != abi.distribute_dflt_darg()).then(|| dargs[i].length()).transpose();
        let distribution = match distribs[i] {
            Distribution::None => data::Distribution::None,
            Distribution::Block => data::Distribution::Block(block()?),
            Distribution::Cyclic => data::Distribution::Cyclic(block()?),
        };
        Ok(Spread { size: sizes[i], distribution, processes: grid[i] })
    };
    let spreads = (0..ndims).map(spread).collect::<Result<Vec<_>>>()?;
    let layout = recipe.layout(old)?.darray(rank as usize, &spreads, recipe.order(abi, order));
    recipe.finish(layout, new)
}

pub fn type_dup(old: Old, new: New) -> Result {
    let mut recipe = Recipe::new(Combiner::Dup);
    let (layout, old) = (recipe.layout(old)?.clone(), old.get()?);
    new.set(Datatype::null());
    new.give(old.copy_attributes(Entry::register(Datatype::new(
        layout,
        recipe,
        old.committed.load(Relaxed),
    ))?)?)
}

/// The first of Fortran's `kinds` whose limits, of precision and range, cover those asked for.
/// The same question always gets the same datatype, which is never freed (section 19.1.9).
fn fortran_kind<const N: usize>(
    combiner: Combiner,
    asked: [Int; N],
    kinds: &[([i32; N], Element)],
    new: New,
) -> Result {
    static MADE: Mutex<BTreeMap<(Combiner, Vec<i32>), Id>> = Mutex::new(BTreeMap::new());
    let covers = |limits: &[i32; N]| asked.iter().zip(limits).all(|(asked, &limit)| asked.int() <= limit);
    let kind =
        kinds.iter().find(|kind| covers(&kind.0)).filter(|_| !asked.iter().all(|asked| asked.is_undefined()));
    let integers = asked.map(Int::int).to_vec();
    let Some(&(_, element)) = kind else {
        fail!(Arg, "no Fortran kind has the precision or range {integers:?}")
    };
    let mut recipe = Recipe::new(combiner);
    recipe.integers.extend_from_slice(&integers);
    let (mut made, key) = (MADE.lock(), (combiner, integers));
    if let Some(&id) = made.get(&key) {
        return new.give(id);
    }
    let id = Entry::register(Datatype::new(Layout::of(element), recipe, true))?.id();
    made.insert(key, id);
    new.give(id)
}

pub fn type_create_f90_integer(range: Int, new: New) -> Result {
    let kinds = [
        ([2], Element::I8),
        ([4], Element::I16),
        ([9], Element::I32),
        ([18], Element::I64),
        ([38], Element::I128),
    ];
    fortran_kind(Combiner::F90Integer, [range], &kinds, new)
}

const SINGLE: [i32; 2] = [f32::DIGITS as i32, -f32::MIN_10_EXP];
const DOUBLE: [i32; 2] = [f64::DIGITS as i32, -f64::MIN_10_EXP];
const QUADRUPLE: [i32; 2] = [33, 4931];
/// gfortran's kind 10 is C's `long double`, which outside x86 is just the quadruple kind.
const EXTENDED: [i32; 2] = if cfg!(target_arch = "x86_64") { [18, 4931] } else { QUADRUPLE };

pub fn type_create_f90_real(precision: Int, range: Int, new: New) -> Result {
    fortran_kind(
        Combiner::F90Real,
        [precision, range],
        &[
            (SINGLE, Element::F32),
            (DOUBLE, Element::F64),
            (EXTENDED, Element::LongDouble),
            (QUADRUPLE, Element::F128),
        ],
        new,
    )
}

pub fn type_create_f90_complex(precision: Int, range: Int, new: New) -> Result {
    fortran_kind(
        Combiner::F90Complex,
        [precision, range],
        &[
            (SINGLE, Element::C32),
            (DOUBLE, Element::C64),
            (EXTENDED, Element::CLongDouble),
            (QUADRUPLE, Element::C128),
        ],
        new,
    )
}
