//! Datatypes once made: queries, decoding, and packing (sections 5.1 and 5.2).

use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;

#[inline(always)]
pub fn type_commit(slot: Slot<Datatype>) -> Result {
    slot.get()?.get().map(|datatype| datatype.committed.store(true, Relaxed))
}

pub fn type_free(slot: Slot<Datatype>) -> Result {
    let handle = slot.get()?;
    let datatype = handle.freeable()?;
    if datatype.is_last_user() {
        if let Combiner::F90Integer | Combiner::F90Real | Combiner::F90Complex = datatype.recipe.combiner {
            return Err(handle.parameter.is(Class::Type, "a Fortran kind, which is predefined"));
        }
        datatype.delete_attributes()?;
    }
    slot.release(datatype.id())
}

#[inline(always)]
pub fn type_size(datatype: Handle<Datatype>, size: Out<Int>) -> Result {
    size.give(datatype.get()?.layout.size())
}

#[inline(always)]
pub fn type_get_extent(datatype: Handle<Datatype>, lower_bound: Out<Int>, extent: Out<Int>) -> Result {
    type_lb(datatype, lower_bound).and(type_extent(datatype, extent))
}

pub fn type_get_true_extent(datatype: Handle<Datatype>, lower_bound: Out<Int>, extent: Out<Int>) -> Result {
    let layout = &datatype.get()?.layout;
    lower_bound.set(layout.true_lower_bound());
    extent.give(layout.true_extent())
}

#[inline(always)]
pub fn type_extent(datatype: Handle<Datatype>, extent: Out<Int>) -> Result {
    extent.give(datatype.get()?.layout.extent())
}

#[inline(always)]
pub fn type_lb(datatype: Handle<Datatype>, bound: Out<Int>) -> Result {
    bound.give(datatype.get()?.layout.lower_bound())
}

pub fn type_ub(datatype: Handle<Datatype>, bound: Out<Int>) -> Result {
    let layout = &datatype.get()?.layout;
    bound.give(layout.lower_bound() + layout.extent())
}

pub fn type_set_name(datatype: Handle<Datatype>, name: Text) -> Result {
    *datatype.get()?.name.lock() = name.name().into();
    Ok(())
}

pub fn type_get_name(datatype: Handle<Datatype>, name: TextOut, length: Out<Int>) -> Result {
    let text = datatype
        .optional()?
        .map_or(NamedDatatype::Null.name().into(), |datatype| datatype.name.lock().clone());
    length.give(name.write(text, datatype.abi().max_object_name() as usize)?)
}

pub fn type_match_size(class: TypeClass, size: Int, out: Slot<Datatype>) -> Result {
    use NamedDatatype::*;
    let candidates: &[_] = match class {
        TypeClass::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
        TypeClass::Real => &[Real2, Real4, Real8, Real16],
        TypeClass::Complex => &[Complex4, Complex8, Complex16, Complex32],
    };
    let mut datatypes = candidates.iter().filter_map(|&named| Entry::<Datatype>::find(Id::named(named)));
    let found = datatypes.find(|datatype| datatype.layout.size() as isize == size.value);
    out.give(
        found
            .ok_or_else(|| size.refuse(Class::Arg, format_args!("which no type of {} has", class.name())))?
            .id(),
    )
}

pub fn type_get_value_index(
    value: Handle<Datatype>,
    index: Handle<Datatype>,
    pair: Slot<Datatype>,
) -> Result {
    use NamedDatatype::*;
    let pairs = [
        (Float, Int, FloatInt),
        (Double, Int, DoubleInt),
        (Long, Int, LongInt),
        (Int, Int, TwoInt),
        (Short, Int, ShortInt),
        (LongDouble, Int, LongDoubleInt),
        (Real, Real, TwoReal),
        (DoublePrecision, DoublePrecision, TwoDoublePrecision),
        (Integer, Integer, TwoInteger),
    ];
    value.get().and(index.get())?;
    pair.give(Id::named(
        pairs.into_iter().find(|pair| value.is(pair.0) && index.is(pair.1)).map_or(Null, |pair| pair.2),
    ))
}

/// The recipe, for a call that has no array of large counts.
fn small_recipe(datatype: Handle<Datatype>) -> Result<&'static Recipe> {
    let recipe = &datatype.get()?.recipe;
    if !recipe.large_counts.is_empty() {
        return Err(datatype
            .parameter
            .is(Class::Type, "from a large-count constructor, so it needs this call's _c form"));
    }
    Ok(recipe)
}

fn envelope(
    recipe: &Recipe,
    integers: Out<Int>,
    addresses: Out<Int>,
    datatypes: Out<Int>,
    combiner: Out<Combiner>,
) -> Result {
    integers.set(recipe.integers.len());
    addresses.set(recipe.addresses.len());
    datatypes.set(recipe.datatypes.len());
    combiner.give(recipe.combiner)
}

pub fn type_get_envelope(
    datatype: Handle<Datatype>,
    integers: Out<Int>,
    addresses: Out<Int>,
    datatypes: Out<Int>,
    combiner: Out<Combiner>,
) -> Result {
    envelope(small_recipe(datatype)?, integers, addresses, datatypes, combiner)
}

pub fn type_get_envelope_c(
    datatype: Handle<Datatype>,
    integers: Out<Int>,
    addresses: Out<Int>,
    large_counts: Out<Int>,
    datatypes: Out<Int>,
    combiner: Out<Combiner>,
) -> Result {
    let recipe = &datatype.get()?.recipe;
    large_counts.set(recipe.large_counts.len());
    envelope(recipe, integers, addresses, datatypes, combiner)
}

/// Fills an array that has room for `most` items.
fn fill<T: Stored, V: Encode<T>>(
    (most, array): (Int, Array<T>),
    values: impl ExactSizeIterator<Item = V>,
) -> Result {
    if most.length()? < values.len() {
        return Err(most.refuse(Class::Arg, format_args!("but the datatype has {}", values.len())));
    }
    array.write(values)
}

fn contents(
    recipe: &Recipe,
    integers: (Int, Array<Int>),
    addresses: (Int, Array<Int>),
    datatypes: (Int, Array<Handle<Datatype>>),
) -> Result {
    if recipe.combiner == Combiner::Named {
        fail!(Type, "datatype is predefined, so it has no contents");
    }
    fill(integers, recipe.integers.iter().copied())?;
    fill(addresses, recipe.addresses.iter().copied())?;
    fill(datatypes, recipe.datatypes.iter().map(|datatype| datatype.share()))
}

pub fn type_get_contents(
    datatype: Handle<Datatype>,
    most_integers: Int,
    most_addresses: Int,
    most_datatypes: Int,
    integers: Array<Int>,
    addresses: Array<Int>,
    datatypes: Array<Handle<Datatype>>,
) -> Result {
    contents(
        small_recipe(datatype)?,
        (most_integers, integers),
        (most_addresses, addresses),
        (most_datatypes, datatypes),
    )
}

pub fn type_get_contents_c(
    datatype: Handle<Datatype>,
    most_integers: Int,
    most_addresses: Int,
    most_counts: Int,
    most_datatypes: Int,
    integers: Array<Int>,
    addresses: Array<Int>,
    counts: Array<Int>,
    datatypes: Array<Handle<Datatype>>,
) -> Result {
    let recipe = &datatype.get()?.recipe;
    fill((most_counts, counts), recipe.large_counts.iter().copied())?;
    contents(recipe, (most_integers, integers), (most_addresses, addresses), (most_datatypes, datatypes))
}

pub fn pack_size(count: Int, datatype: Handle<Datatype>, comm: Handle<Comm>, size: Out<Int>) -> Result {
    comm.get()?;
    let bytes = count.count()?.checked_mul(datatype.get()?.layout.size());
    size.give(bytes.and_then(|bytes| isize::try_from(bytes).ok()))
}

/// The part of a packed buffer that holds `bytes` of data from `position` on, and where that part ends.
pub(super) fn packed_part(
    buffer: Address,
    size: Int,
    position: Int,
    bytes: usize,
) -> Result<(Region, usize)> {
    let (room, start) = (size.length()?, position.length()?);
    let end = start + bytes;
    if end > room {
        return Err(size.refuse(Class::Truncate, format_args!("but the data ends at byte {end}")));
    }
    let byte = Entry::find(Id::named(NamedDatatype::Byte)).expect("it is predefined");
    Ok((Region::new(buffer, Int { value: bytes as isize, ..size }, byte)?.shifted(position.value), end))
}

pub fn pack(data: Data, buffer: Address, size: Int, position: Out<Int>, comm: Handle<Comm>) -> Result {
    let (comm, region) = (comm.get()?, data.region()?);
    let (packed, end) = packed_part(buffer, size, position.get()?, region.bytes())?;
    comm.engine.copy(region.buffer(), packed.buffer())?;
    position.give(end)
}

pub fn unpack(buffer: Address, size: Int, position: Out<Int>, data: Data, comm: Handle<Comm>) -> Result {
    let (comm, region) = (comm.get()?, data.region()?);
    let (packed, end) = packed_part(buffer, size, position.get()?, region.bytes())?;
    comm.engine.copy(packed.buffer(), region.buffer())?;
    position.give(end)
}
