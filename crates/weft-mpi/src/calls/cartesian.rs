//! Cartesian topologies (section 8.5).

use std::sync::Arc;

use super::comm::split;
use super::prelude::*;

fn grid(handle: Handle<Comm>) -> Result<(Ref<Comm>, &'static Cartesian)> {
    let comm = handle.get()?;
    match comm.topology.as_deref() {
        Some(Topology::Cartesian(grid)) => Ok((comm, grid)),
        _ => Err(handle.parameter.is(Class::Topology, "not Cartesian")),
    }
}

/// A grid, and whether this rank is in it.
fn describe(comm: &Comm, ndims: Int, dims: Array<Int>, periods: Array<bool>) -> Result<(Cartesian, bool)> {
    let count = ndims.unsigned(Class::Dims)?;
    let lengths = dims.read_with(count, |length| match length.value {
        1.. => Ok(length.value as u32),
        _ => Err(length.refuse(Class::Dims, "which is not positive")),
    })?;
    let ranks = lengths.iter().fold(1u32, |ranks, &length| ranks.saturating_mul(length));
    if ranks > comm.size() {
        fail!(Arg, "dims is {lengths:?}, which needs more than the communicator's {} ranks", comm.size());
    }
    Ok((Cartesian(lengths.into_iter().zip(periods.read(count)?).collect()), comm.rank() < ranks))
}

/// Splits `comm`, keeping the order of its ranks, and gives the new communicator a topology.
pub(super) fn attach(comm: &Comm, colour: Option<u32>, topology: Topology, out: Slot<Comm>) -> Result {
    split(comm, colour, 0, out, |child| child.topology = Some(Arc::new(topology)))
}

pub fn cart_create(
    comm: Handle<Comm>,
    ndims: Int,
    dims: Array<Int>,
    periods: Array<bool>,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    out.set(Comm::null());
    let comm = comm.intra()?;
    let (grid, inside) = describe(comm, ndims, dims, periods)?;
    attach(comm, inside.then_some(0), Topology::Cartesian(grid), out)
}

pub fn cart_map(
    comm: Handle<Comm>,
    ndims: Int,
    dims: Array<Int>,
    periods: Array<bool>,
    rank: Out<Int>,
) -> Result {
    let comm = comm.intra()?;
    rank.give(describe(comm, ndims, dims, periods)?.1.then_some(comm.rank()))
}

pub fn cart_sub(comm: Handle<Comm>, remain: Array<bool>, out: Slot<Comm>) -> Result {
    let (comm, grid) = grid(comm)?;
    let remain = remain.read(grid.0.len())?;
    let kept = grid.0.iter().zip(&remain).filter_map(|(&dimension, &stays)| stays.then_some(dimension));
    // Each part is told apart by the old rank of its corner.
    let own = grid.coordinates(comm.rank()).into_iter().zip(&remain);
    let corner = grid.rank(own.map(|(coordinate, &stays)| if stays { 0 } else { coordinate as isize }));
    attach(comm, corner, Topology::Cartesian(Cartesian(kept.collect())), out)
}

pub fn cartdim_get(comm: Handle<Comm>, ndims: Out<Int>) -> Result {
    ndims.give(grid(comm)?.1.0.len())
}

pub fn cart_get(
    comm: Handle<Comm>,
    most: Int,
    dims: Array<Int>,
    periods: Array<bool>,
    coords: Array<Int>,
) -> Result {
    let ((comm, grid), most) = (grid(comm)?, most.length()?);
    dims.write(grid.0.iter().take(most).map(|dimension| dimension.0))?;
    periods.write(grid.0.iter().take(most).map(|dimension| dimension.1))?;
    coords.write(grid.coordinates(comm.rank()).into_iter().take(most))
}

pub fn cart_coords(comm: Handle<Comm>, rank: Int, most: Int, coords: Array<Int>) -> Result {
    let (comm, grid) = grid(comm)?;
    coords.write(grid.coordinates(rank.rank(comm.size())?).into_iter().take(most.length()?))
}

pub fn cart_rank(comm: Handle<Comm>, coords: Array<Int>, rank: Out<Int>) -> Result {
    let (_, grid) = grid(comm)?;
    let coords = coords.read_with(grid.0.len(), |coordinate| Ok(coordinate.value))?;
    let Some(found) = grid.rank(coords.iter().copied()) else {
        fail!(Arg, "coords is {coords:?}, which is outside the grid")
    };
    rank.give(found)
}

pub fn cart_shift(
    comm: Handle<Comm>,
    direction: Int,
    distance: Int,
    source: Out<Int>,
    dest: Out<Int>,
) -> Result {
    let (comm, grid) = grid(comm)?;
    let axis = direction.below(grid.0.len() as u32, Class::Dims)? as usize;
    let neighbour =
        |step| grid.shifted(comm.rank(), axis, step).map_or(direction.abi().proc_null(), |rank| rank as i32);
    source.set(neighbour(-distance.value));
    dest.give(neighbour(distance.value))
}

pub fn dims_create(nodes: Int, ndims: Int, dims: Array<Int>) -> Result {
    let count = ndims.unsigned(Class::Dims)?;
    let (total, given) = (nodes.length()?, dims.read_with(count, |length| length.unsigned(Class::Dims))?);
    let fixed = given.iter().fold(1usize, |product, &length| product.saturating_mul(length.max(1)));
    let free = given.iter().filter(|&&length| length == 0).count();
    if total == 0 || !total.is_multiple_of(fixed) || free == 0 && total != fixed {
        fail!(Dims, "dims is {given:?}, which cannot be completed to make {total} nodes");
    }
    let slots = dims.items(count)?.iter().zip(given).filter(|&(_, length)| length == 0);
    slots
        .zip(Cartesian::balance((total / fixed) as u32, free))
        .try_for_each(|((slot, _), length)| slot.give(length))
}
