//! Teams (OpenSHMEM 1.5, section 9.4).

use weft_data::{Element, Layout, Op};
use weft_engine::{Buffer, Collective, Comm, Engine, Error, Reduction};

/// The PEs `start`, `start + stride`, and so on. A strided part of such a set is one again, so three
/// numbers describe any team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    /// The first member's number in the world.
    pub start: i32,
    /// The step to the next, which is never zero.
    pub stride: i32,
    /// How many there are.
    pub size: i32,
}

impl Members {
    /// All PEs of a world of this size.
    pub fn all(size: u32) -> Self {
        Self { start: 0, stride: 1, size: size as i32 }
    }

    /// The PEs of the world that are `chosen`, if they are evenly spaced.
    pub fn among(chosen: impl Iterator<Item = bool>) -> Option<Self> {
        let pes: Vec<i32> = (0..).zip(chosen).filter_map(|(pe, chosen)| chosen.then_some(pe)).collect();
        let start = *pes.first()?;
        let members =
            Self { start, stride: pes.get(1).map_or(1, |next| next - start), size: pes.len() as i32 };
        members.pes().eq(pes).then_some(members)
    }

    /// The world's number for member `pe`, if there is such a member.
    #[inline(always)]
    pub fn to_world(self, pe: i32) -> Option<i32> {
        ((pe as u32) < self.size as u32).then(|| self.start + pe * self.stride)
    }

    /// The world's numbers for all members, in their order.
    pub fn pes(self) -> impl Iterator<Item = i32> {
        (0..self.size).map(move |pe| self.start + pe * self.stride)
    }

    /// Which member the world's PE `pe` is, if any.
    pub fn index_of(self, pe: i32) -> Option<i32> {
        let distance = pe.checked_sub(self.start)?;
        let index = distance.checked_div(self.stride)?;
        (distance % self.stride == 0 && (0..self.size).contains(&index)).then_some(index)
    }

    /// The number in `other` of member `pe`, if it is in both.
    pub fn translate(self, pe: i32, other: Self) -> Option<i32> {
        other.index_of(self.to_world(pe)?)
    }

    /// Members `start`, `start + stride`, and so on, if those are `size` distinct members.
    pub fn part(self, start: i32, stride: i32, size: i32) -> Option<Self> {
        let stride = if size == 1 { 1 } else { stride };
        (size > 0 && stride != 0).then_some(())?;
        self.to_world(start.checked_add(stride.checked_mul(size - 1)?)?)?;
        Some(Self { start: self.to_world(start)?, stride: self.stride * stride, size })
    }

    /// The row and the column of member `pe`, where rows have `xrange` members and the last may be short.
    fn axes(self, pe: i32, xrange: i32) -> Option<[Self; 2]> {
        let width = Some(xrange.min(self.size)).filter(|&width| width > 0)?;
        let (x, first) = (pe % width, pe - pe % width);
        let row = self.part(first, 1, width.min(self.size - first))?;
        Some([row, self.part(x, width, (self.size - x - 1) / width + 1)?])
    }
}

/// A team that this PE is in. Its members are the communicator's ranks, in order.
#[derive(Debug)]
pub struct Team {
    members: Members,
    comm: Comm,
}

impl Team {
    /// The team of these members, which `comm` must hold in the same order.
    pub fn new(members: Members, comm: Comm) -> Self {
        assert_eq!(members.size as u32, comm.size());
        Self { members, comm }
    }

    /// Who is in it.
    #[inline]
    pub fn members(&self) -> Members {
        self.members
    }

    /// The communicator for its collectives. Whoever destroys the team frees it.
    #[inline]
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// This PE's number in it.
    #[inline]
    pub fn me(&self) -> i32 {
        self.comm.rank() as i32
    }

    /// Makes the team of `part`, from [`Members::part`]. All of this team call; those outside get `None`.
    pub fn split(&self, engine: &Engine, part: Members) -> Result<Option<Self>, Error> {
        let index = self.members.translate(self.me(), part);
        let comm = engine.split(&self.comm, index.map(|_| part.start as u32), index.unwrap_or(0))?;
        comm.map(|comm| match comm.size() == part.size as u32 {
            true => Ok(Self { members: part, comm }),
            false => Err(Error::System("the PEs describe the new team differently".into())),
        })
        .transpose()
    }

    /// Makes this PE's row and column of a grid `xrange` wide, or `None` if that is not positive.
    /// All of this team call.
    pub fn split_2d(&self, engine: &Engine, xrange: i32) -> Result<Option<[Self; 2]>, Error> {
        let Some([row, column]) = self.members.axes(self.me(), xrange) else { return Ok(None) };
        Ok(self.split(engine, row)?.zip(self.split(engine, column)?).map(Into::into))
    }

    /// The least and the greatest value that any member gives for each word. It returns only once all
    /// members have called, so it serves as the barrier of an allocation whose arguments it compares.
    pub fn extremes<const N: usize>(&self, engine: &Engine, words: [u64; N]) -> Result<[[u64; 2]; N], Error> {
        let (mut pairs, layout) = (words.map(|word| [!word, word]), Layout::of(Element::U64));
        // SAFETY: the call completes before `pairs` is touched again.
        let receive = unsafe { Buffer::new(pairs.as_mut_ptr().cast(), 2 * N, &layout) };
        let op = &Reduction::Builtin(Op::Max);
        engine.collective(&self.comm, Collective::Allreduce { send: None, receive, op })?;
        Ok(pairs.map(|[least, greatest]| [!least, greatest]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(members: Members) -> Vec<i32> {
        (0..).map_while(|pe| members.to_world(pe)).collect()
    }

    #[test]
    fn parts_of_parts_are_the_members_that_were_named() {
        let parent = Members::all(20).part(17, -3, 6).unwrap();
        assert_eq!(listed(parent), [17, 14, 11, 8, 5, 2]);
        let part = parent.part(1, 2, 3).unwrap();
        assert_eq!(listed(part), [14, 8, 2]);
        assert_eq!([3, 2, 6, -1].map(|pe| parent.translate(pe, part)), [Some(1), None, None, None]);
        assert_eq!(parent.part(2, 0, 1).map(listed), Some(vec![11]));
        for (start, stride, size) in
            [(0, 0, 2), (0, 1, 0), (0, 1, 7), (-1, 1, 2), (1, i32::MAX, 3), (0, 1, i32::MIN)]
        {
            assert_eq!(parent.part(start, stride, size), None);
        }
    }

    #[test]
    fn a_grids_last_row_may_be_short() {
        let axes = |pe, xrange| Members::all(10).axes(pe, xrange).map(|axes| axes.map(listed));
        assert_eq!(axes(9, 3), Some([vec![9], vec![0, 3, 6, 9]]));
        assert_eq!(axes(5, 3), Some([vec![3, 4, 5], vec![2, 5, 8]]));
        assert_eq!(axes(4, 99), Some([(0..10).collect(), vec![4]]));
        assert_eq!(axes(4, 0), None);
    }
}
