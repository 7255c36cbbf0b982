//! Parts of multidimensional arrays (MPI 5.0, sections 5.1.3 and 5.1.4).

use crate::layout::fitting;
use crate::shape::Shape;
use crate::{Layout, LayoutError, MAX_DEPTH};

/// Which index of an array varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    /// The length of the whole array.
    pub size: usize,
    /// The length of the part.
    pub length: usize,
    /// The first index of the part.
    pub start: usize,
}

/// How one dimension is dealt out. A block length of `None` is the default one.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    /// It is not divided.
    None,
    /// One block to each process, by default of even length.
    Block(Option<usize>),
    /// Blocks to the processes in turn, by default of one item.
    Cyclic(Option<usize>),
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// The length of the whole array.
    pub size: usize,
    /// How it is dealt out.
    pub distribution: Distribution,
    /// The length of the process grid.
    pub processes: usize,
}

impl Spread {
    fn block(&self) -> Result<usize, LayoutError> {
        let Spread { size, processes, .. } = *self;
        match self.distribution {
            Distribution::None => Ok(size.max(1)),
            Distribution::Block(None) => Ok(size.div_ceil(processes).max(1)),
            Distribution::Cyclic(None) => Ok(1),
            Distribution::Block(Some(0)) | Distribution::Cyclic(Some(0)) => {
                Err(LayoutError::Invalid("a distribution's block length is 0".into()))
            }
            Distribution::Block(Some(block)) if block.saturating_mul(processes) < size => {
                Err(LayoutError::Invalid(format!(
                    "{processes} blocks of {block} do not cover a dimension of {size}"
                )))
            }
            Distribution::Block(Some(block)) | Distribution::Cyclic(Some(block)) => Ok(block),
        }
    }
}

impl Layout {
    /// A box within an array of this layout. Its bounds are those of the whole array.
    pub fn subarray(&self, dimensions: &[Slice], order: Order) -> Result<Layout, LayoutError> {
        if dimensions.is_empty() {
            return Ok(self.clone());
        }
        let (mut bounds, mut shape, mut origin) = (self.bounds(), self.shape(), self.origin);
        let mut extent = self.extent();
        let mut wrap = |&Slice { size, length, start }: &Slice| {
            if length > size || start > size - length {
                let why = format!("{length} items from index {start} on do not fit a dimension of {size}");
                return Err(LayoutError::Invalid(why));
            }
            let (whole, skipped) = (distance(size, extent)?, distance(start, extent)?);
            bounds = fitting(fitting(bounds.repeat(length, extent, skipped))?.resized(0, whole))?;
            shape = std::mem::replace(&mut shape, Shape::Run(0)).repeat(length, extent);
            (origin, extent) = (origin.wrapping_add(skipped), whole);
            if shape.depth() > MAX_DEPTH { Err(LayoutError::TooDeep) } else { Ok(()) }
        };
        match order {
            Order::C => dimensions.iter().rev().try_for_each(&mut wrap)?,
            Order::Fortran => dimensions.iter().try_for_each(&mut wrap)?,
        }
        Layout::derive(bounds, (origin, shape), self.signature())
    }

    /// What process `rank` of a row-major grid holds of an array of this layout.
    /// Its bounds are those of the whole array.
    pub fn darray(&self, rank: usize, dimensions: &[Spread], order: Order) -> Result<Layout, LayoutError> {
        let grid = dimensions.iter().fold(1usize, |grid, spread| grid.saturating_mul(spread.processes));
        if rank >= grid {
            return Err(LayoutError::Invalid(format!("rank {rank} is not in a grid of {grid} processes")));
        }
        let mut rest = rank;
        let mut located: Vec<_> = dimensions.iter().map(|spread| (spread, 0)).collect();
        for (spread, coordinate) in located.iter_mut().rev() {
            *coordinate = rest % spread.processes;
            rest /= spread.processes;
        }
        if order == Order::C {
            located.reverse();
        }
        located
            .into_iter()
            .try_fold(self.clone(), |item, (spread, coordinate)| item.cyclic(spread, coordinate))
    }

    /// Every distribution is a cyclic one: whole blocks a cycle apart, then what is left of one more.
    fn cyclic(&self, spread: &Spread, coordinate: usize) -> Result<Layout, LayoutError> {
        let (size, block) = (spread.size, spread.block()?);
        let first = block.saturating_mul(coordinate).min(size);
        let cycle = block.saturating_mul(spread.processes);
        let rest = (size - first) % cycle;
        let whole = (size - first) / cycle + usize::from(rest >= block);
        let partial = if rest < block { rest } else { 0 };
        let blocks = self.strided(whole, block, self.distance(cycle.min(size))?)?;
        let held = match partial {
            0 => blocks.indexed([(1, self.distance(first)?)])?,
            _ => Layout::structure([
                (1, self.distance(first)?, &blocks),
                (partial, self.distance(size - partial)?, self),
            ])?,
        };
        held.resized(0, self.distance(size)?)
    }

    /// The bytes that so many consecutive items advance by.
    pub(crate) fn distance(&self, items: usize) -> Result<isize, LayoutError> {
        distance(items, self.extent())
    }
}

#[inline]
fn distance(items: usize, extent: isize) -> Result<isize, LayoutError> {
    fitting(isize::try_from(items).ok().and_then(|items| items.checked_mul(extent)))
}
