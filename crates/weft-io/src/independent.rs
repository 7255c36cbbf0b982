//! Accesses that a rank makes alone.

use std::ops::Range;

use crate::coverage::gather;
use crate::disk::Disk;
use crate::memory::room;
use crate::{Memory, Result, View};

/// The most bytes that are staged at once, whether on their way to scattered memory or read with holes.
const STAGE: usize = 1 << 20;
/// Reading this many bytes costs about as much as one more system call.
const CALL: usize = 4 << 10;

/// Writes one run at a time. Filling the holes from the file would undo what others write there meanwhile.
pub fn write(disk: &Disk, view: &View, range: Range<usize>, memory: &Memory) -> Result<usize> {
    let (most, mut bounce) = (if memory.is_plain() { range.len().max(1) } else { STAGE }, Vec::new());
    for start in range.clone().step_by(most) {
        let part = start..range.end.min(start + most);
        let mut data = memory.load(part.start - range.start..part.end - range.start, &mut bounce)?;
        view.runs(&part, |offset, len| {
            let run = data.split_off(..len).expect("the runs add up to the part");
            disk.write(offset, run).map(|()| true).map_err(|(cause, _)| disk.failure("write to", cause))
        })?;
    }
    Ok(range.len())
}

/// Reads up to the end of the file, and returns how many bytes that gave.
pub fn read(disk: &Disk, view: &View, range: Range<usize>, memory: &Memory) -> Result<usize> {
    let may_sieve = view.grain() < CALL && view.ascends(&range);
    let most = if memory.is_plain() { range.len() } else { STAGE };
    let (mut bounce, mut mirror, mut next) = (Vec::new(), Vec::new(), range.start);
    while next < range.end {
        let mut part = next..range.end.min(next + most);
        if may_sieve {
            part.end = view.reach(&part, view.offset(next)? + STAGE as u64);
        }
        let read = memory.store(part.start - range.start..part.end - range.start, &mut bounce, |into| {
            let runs = part.len() / view.grain();
            if may_sieve && runs > 1 {
                let hull = view.hull(&part)?;
                if ((hull.end - hull.start) as usize) < runs * CALL {
                    return sieve(disk, view, &part, hull, &mut mirror, into);
                }
            }
            read_runs(disk, view, &part, into)
        })?;
        next += read;
        if next < part.end {
            break;
        }
    }
    Ok(next - range.start)
}

fn read_runs(disk: &Disk, view: &View, part: &Range<usize>, into: &mut [u8]) -> Result<usize> {
    let mut done = 0;
    view.runs(part, |offset, len| {
        let read =
            disk.read(offset, &mut into[done..done + len]).map_err(|cause| disk.failure("read", cause))?;
        done += read;
        Ok(read == len)
    })?;
    Ok(done)
}

/// Reads the whole hull, and picks the part out of it.
fn sieve(
    disk: &Disk,
    view: &View,
    part: &Range<usize>,
    hull: Range<u64>,
    mirror: &mut Vec<u8>,
    mut into: &mut [u8],
) -> Result<usize> {
    let mirror = room(mirror, (hull.end - hull.start) as usize);
    let read = disk.read(hull.start, mirror).map_err(|cause| disk.failure("read", cause))?;
    let present = part.start..view.reach(part, hull.start + read as u64);
    view.strides(&present, hull.start, |stride| gather(stride, mirror, &mut into));
    Ok(present.len())
}
