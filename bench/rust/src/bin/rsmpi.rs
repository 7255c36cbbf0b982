//! The crate `mpi`, on the library that it was built against.

use mpi::collective::SystemOperation;
use mpi::request::multiple_scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use weft_bench_rust::World;

struct Rsmpi(SimpleCommunicator);

impl World for Rsmpi {
    fn place(&self) -> (u32, u32) {
        (self.0.rank() as _, self.0.size() as _)
    }

    fn send(&self, data: &[f64], to: u32) {
        self.0.process_at_rank(to as _).send(data);
    }

    fn receive(&self, into: &mut [f64], from: u32) {
        self.0.process_at_rank(from as _).receive_into_with_tag(into, 0);
    }

    fn exchange(&self, data: &[f64], into: &mut [f64], len: usize, partner: u32) {
        let (partner, count) = (self.0.process_at_rank(partner as _), 2 * data.len() / len);
        multiple_scope(count, |scope, requests| {
            for block in into.chunks_mut(len) {
                requests.add(partner.immediate_receive_into_with_tag(scope, block, 0));
            }
            for block in data.chunks(len) {
                requests.add(partner.immediate_send(scope, block));
            }
            requests.wait_all(&mut Vec::with_capacity(count));
        });
    }

    fn sum(&self, data: &[f64], into: &mut [f64]) {
        self.0.all_reduce_into(data, into, SystemOperation::sum());
    }

    fn barrier(&self) {
        self.0.barrier();
    }

    fn duplicate(&self) {
        drop(self.0.duplicate());
    }
}

fn main() {
    let universe = mpi::initialize().expect("MPI starts once");
    weft_bench_rust::main(&Rsmpi(universe.world()));
}
