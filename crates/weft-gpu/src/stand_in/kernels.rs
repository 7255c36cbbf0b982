//! What the kernels do, done on the host.

use weft_data::{Kernel, Op};

use crate::fold::{Combine, Fold, Scale, Shape};
use crate::kernel::{Run, Work};

/// # Safety
/// `resolve` gives a valid host address for each range that the work names.
pub(super) unsafe fn run(work: &Work, resolve: impl Fn(u64, u64) -> *mut u8) {
    // SAFETY: by the caller's contract.
    unsafe {
        let copy =
            |Run { to, from, bytes }| resolve(to, bytes).copy_from(resolve(from, bytes), bytes as usize);
        match work {
            Work::Copy(run) | Work::Engine(run) => copy(*run),
            Work::List(list) => {
                let runs = resolve(list.runs, list.count * size_of::<Run>() as u64).cast::<Run>();
                (0..list.count as usize).for_each(|index| copy(runs.add(index).read()));
            }
            Work::Rows(rows) => (0..rows.count).for_each(|row| {
                let at = |first: u64, step: u64| first.wrapping_add(step.wrapping_mul(row));
                let Run { to, from, bytes } = rows.first;
                copy(Run { to: at(to, rows.to_step), from: at(from, rows.from_step), bytes });
            }),
            Work::Runs(runs) => runs.run[..runs.count as usize].iter().copied().for_each(copy),
            Work::Fold(job) => (0..job.parts()).for_each(|part| fold(job, part as usize, &resolve)),
        }
    }
}

/// # Safety
/// As for [`run`].
unsafe fn fold(job: &Fold, part: usize, resolve: impl Fn(u64, u64) -> *mut u8) {
    use Op::*;
    let element = job.reducer.format.element().expect("the stand-in has only the host's formats");
    let op = match (job.reducer.combine, element.pair()) {
        (Combine::Min, Some(_)) => MinLoc,
        (Combine::Max, Some(_)) => MaxLoc,
        (combine, _) => [Sum, Product, Max, Min, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor]
            [combine as usize],
    };
    let (bytes, places, scans) = (job.bytes as usize, job.places as usize, job.shape == Shape::Scan.number());
    assert!(bytes.is_multiple_of(element.size()), "a fold cut an element in two");
    let apply = |op, left: &[u8], right: &[u8]| {
        let (kernel, mut result) = (Kernel::find(op, element).expect("the host has it"), vec![0; bytes]);
        // SAFETY: all three are `bytes` long.
        unsafe { kernel.apply(left.as_ptr(), right.as_ptr(), result.as_mut_ptr(), bytes) };
        result
    };
    let load = |&input: &u64| {
        let start = || resolve(input + part as u64 * job.stride, job.bytes);
        // SAFETY: by the caller's contract.
        (input != 0).then(|| unsafe { std::slice::from_raw_parts(start(), bytes) }.to_vec())
    };
    let mut values: Vec<_> = job.inputs[..places].iter().map(load).collect();
    for width in (0..).map(|level| 1 << level).take_while(|&width| width < places) {
        for low in (0..places - width).step_by(if scans { 1 } else { 2 * width }).rev() {
            if let (Some(left), Some(right)) = (&values[low], &values[low + width]) {
                values[if scans { low + width } else { low }] = Some(apply(op, left, right));
            }
        }
    }
    match job.scale {
        Scale::None => {}
        Scale::Times(bits) => {
            let factors = bits.to_le_bytes()[..element.size()].repeat(bytes / element.size());
            values[0] = values[0].as_ref().map(|value| apply(Product, value, &factors));
        }
        scale => panic!("the stand-in cannot apply {scale:?}"),
    }
    for taker in if job.parts() > 1 { part..part + 1 } else { 0..job.takers as usize } {
        let result = values[if scans { taker } else { 0 }].as_ref().expect("the place has an input");
        // SAFETY: by the caller's contract.
        unsafe { resolve(job.outputs[taker], job.bytes).copy_from(result.as_ptr(), bytes) };
    }
}
