//! What rank 0 makes of a round's votes.

use bytemuck::Zeroable;
use weft_data::Element;
use weft_gpu::fold::{Reducer, Scale, Shape};
use weft_gpu::kernel::{Manner, Work};
use weft_gpu::{Export, Import, Ticket};

use super::Way;
use super::part::{Part, Task};
use crate::collective::Signature;
use crate::device::note::Vote;
use crate::device::pattern::Ends;

/// The kernels of a round.
pub struct Round {
    /// That of the last, which stands for all since kernels end in order. There may be nothing to do.
    pub ticket: Option<Result<Ticket, weft_gpu::Error>>,
    pub mappings: Vec<Import>,
    pub len: usize,
}

/// Says how two ranks' calls differ, if any do.
pub fn disagreement(votes: &[Vote]) -> Option<String> {
    let other = votes.iter().find(|vote| vote.terms != votes[0].terms)?;
    let [first, second] = [&votes[0], other].map(|Vote { rank, terms, .. }| {
        let element = Element::ALL.get(terms.element as usize).map(|element| format!(" of {element:?}"));
        let (call, total) = (Signature(terms.signature), terms.total);
        format!("rank {rank} called {call}, with {total} bytes{}", element.unwrap_or_default())
    });
    let detail = if other.terms.counts == votes[0].terms.counts { "" } else { ", and their counts differ" };
    Some(format!("ranks disagree on a collective on GPU buffers: {first}; {second}{detail}"))
}

/// Starts the kernels for votes that agree, which are in rank order. Reductions keep to `share`.
pub fn start_round(part: &Part, votes: &[Vote], share: u32) -> Result<Round, Way> {
    if let Some(refusal) = votes.iter().map(|vote| Way::of(vote.way)).filter(|&way| way != Way::Kernel).min()
    {
        return Err(refusal);
    }
    let (gpu, far) = (part.gpu(), votes.iter().any(|vote| vote.card != votes[0].card));
    if far && matches!(part.task, Task::Move(_)) {
        return Err(Way::SeveralGpus);
    }
    let mut mappings = Vec::new();
    let mut map = |export: &Export| {
        if *export == Export::zeroed() {
            return Some(0);
        }
        mappings.push(gpu.import(export)?);
        mappings.last().map(Import::address)
    };
    let len = votes.iter().fold(usize::MAX, |len, vote| len.min(vote.len));
    let ends = votes.iter().map(|Vote { buffers: [input, output], .. }| {
        Some(Ends { input: map(input)?, output: map(output)?, stride: len as u64 })
    });
    let ends = ends.collect::<Option<Vec<_>>>().ok_or(Way::Unreachable)?;
    let (inputs, outputs): (Vec<_>, Vec<_>) = ends.iter().map(|ends| (ends.input, ends.output)).unzip();
    let (works, share) = match part.task {
        Task::Move(pattern) => (pattern.copies(&ends, len as u64), 100),
        Task::Fold(Some(reducer)) => (folds(reducer, votes, &inputs, &outputs, len), share),
        Task::Scan(Some(reducer), inclusive) => {
            let outputs = &outputs[usize::from(!inclusive)..];
            let scan =
                || reducer.work(Shape::Scan, &inputs[..outputs.len()], outputs, len as u64, Scale::None);
            (Vec::from_iter((!outputs.is_empty()).then(scan)), share)
        }
        Task::Fold(None) | Task::Scan(None, _) => return Err(Way::NoKernel),
    };
    // SAFETY: each rank lends `len` bytes of each block and its window until it has the result, and the
    // mappings are held meanwhile.
    let launch = |work: &Work| unsafe { gpu.launch(work, Manner { far, share }) };
    Ok(Round { ticket: works.iter().map(launch).reduce(Result::and), mappings, len })
}

/// One launch for each different window of the result, or a single one if the windows are equal blocks.
fn folds(reducer: Reducer, votes: &[Vote], inputs: &[u64], outputs: &[u64], len: usize) -> Vec<Work> {
    let windows: Vec<_> = votes.iter().map(|vote| vote.window.map(|end| end.min(len) as u64)).collect();
    let block = windows[0][1];
    if (0..).zip(&windows).all(|(rank, &window)| window == [rank * block, (rank + 1) * block]) {
        return vec![reducer.work(Shape::Dealt(block), inputs, outputs, block, Scale::None)];
    }
    let takers: Vec<_> = windows.iter().zip(outputs).filter(|([start, end], _)| start < end).collect();
    let fold = |same: &[(&[u64; 2], &u64)]| {
        let &[start, end] = same[0].0;
        let inputs: Vec<_> = inputs.iter().map(|input| input + start).collect();
        let outputs: Vec<_> = same.iter().map(|taker| *taker.1).collect();
        reducer.work(Shape::Whole, &inputs, &outputs, end - start, Scale::None)
    };
    takers.chunk_by(|a, b| a.0 == b.0).map(fold).collect()
}
