//! From a call's arguments to a plan and the memory that it works on.

use super::combine::Combiner;
use super::plan::{Place, Places, Step};
use super::{Blocks, Collective, Reduction, Run};
use crate::{Buffer, Error};

impl Run {
    fn place(&mut self, buffer: Buffer) -> Place {
        self.regions.push(buffer.region());
        Place { buffer: self.regions.len() as u32 - 1, offset: 0, len: buffer.bytes() }
    }

    fn with_places(&mut self, blocks: Blocks, plan: impl FnOnce(&mut Self, Places)) {
        match blocks {
            Blocks::Even(first) => {
                let all = self.place(Buffer { count: first.count * self.plan.size as usize, ..first });
                plan(self, Places::Even(all.part(0, first.bytes())));
            }
            Blocks::Each(each) => {
                let first = self.regions.len() as u32;
                self.regions.extend(each.iter().map(Buffer::region));
                plan(self, Places::Each { first, len: &|rank| each[rank as usize].bytes() });
            }
        }
    }

    /// The place of a buffer, and that of its data in plain host memory, which reductions need.
    fn operand(&mut self, buffer: Buffer) -> (Place, Place) {
        let place = self.place(buffer);
        let is_plain = self.regions[place.buffer as usize].plain().is_some();
        (place, if is_plain { place } else { self.plan.scratch(place.len) })
    }

    /// Plans a reduction from `send` to `receive`, of which at least one is given.
    fn reduction(
        &mut self,
        send: Option<Buffer>,
        receive: Option<Buffer>,
        op: &Reduction,
        plan: impl FnOnce(&mut Self, Place, Option<Place>),
    ) -> Result<(), Error> {
        let layout = send.or(receive).expect("a reduction has a buffer").layout;
        (self.combiner, self.plan.operands) = Combiner::new(op, layout)?;
        let output = receive.map(|receive| self.operand(receive));
        let (source, input) = send.map(|send| self.operand(send)).or(output).unwrap_or_default();
        self.plan.copy(source, input);
        plan(self, input, output.map(|(_, staged)| staged));
        if let Some((place, staged)) = output.filter(|(place, staged)| place != staged) {
            self.plan.wait();
            self.plan.copy(staged, place);
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, call: &Collective) -> Result<(), Error> {
        let rank = self.plan.rank;
        match *call {
            Collective::Barrier => self.plan.barrier(),
            Collective::Broadcast { data, root } => {
                let data = self.place(data);
                self.plan.broadcast(data, root);
            }
            Collective::Gather { send, receive, root } => {
                let own = send.map(|send| self.place(send));
                match receive.filter(|_| rank == root) {
                    Some(blocks) => self.with_places(blocks, |run, blocks| run.plan.gather(own, blocks)),
                    None => self.plan.send(root, own.unwrap_or_default()),
                }
            }
            Collective::Scatter { send, receive, root } => {
                let own = receive.map(|receive| self.place(receive));
                match send.filter(|_| rank == root) {
                    Some(blocks) => self.with_places(blocks, |run, blocks| run.plan.scatter(blocks, own)),
                    None => self.plan.receive(root, own.unwrap_or_default()),
                }
            }
            Collective::Allgather { send, receive } => {
                let own = send.map(|send| self.place(send));
                self.with_places(receive, |run, blocks| run.plan.allgather(own, blocks));
            }
            Collective::Alltoall { send, receive } => self.with_places(receive, |run, into| match send {
                Some(send) => run.with_places(send, |run, data| run.plan.alltoall(data, into)),
                None => run.plan.alltoall_in_place(into),
            }),
            Collective::Reduce { send, receive, op, root } => {
                let receive = receive.filter(|_| rank == root);
                self.reduction(send, receive, op, |run, input, output| run.plan.reduce(input, output, root))?;
            }
            Collective::Allreduce { send, receive, op } => {
                self.reduction(send, Some(receive), op, |run, input, output| {
                    run.plan.allreduce(input, output.unwrap_or_default());
                })?;
            }
            Collective::ReduceScatter { send, receive, counts, op } => {
                let mut starts = vec![0];
                for count in counts {
                    starts.push(starts[starts.len() - 1] + count * send.layout.size());
                }
                self.reduction(Some(send), Some(receive), op, |run, input, output| {
                    run.plan.reduce_scatter(input, output.unwrap_or_default(), &starts);
                })?;
            }
            Collective::Scan { send, receive, op, inclusive } => {
                // An exclusive scan leaves the first rank's buffer as it is.
                let (send, receive) = if inclusive || rank > 0 {
                    (send, Some(receive))
                } else {
                    (send.or(Some(receive)), None)
                };
                self.reduction(send, receive, op, |run, input, output| {
                    run.plan.scan(input, output.unwrap_or_default(), inclusive);
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn bind_local(&mut self, from: Buffer, into: Buffer, op: &Reduction) -> Result<(), Error> {
        self.reduction(None, Some(into), op, |run, right, _| {
            let (source, left) = run.operand(from);
            run.plan.copy(source, left);
            run.plan.steps.push(Step::Combine { left, right, into: right });
        })
    }
}
