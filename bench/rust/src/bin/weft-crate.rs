//! The crate `weft`.

use weft::op::Sum;
use weft_bench_rust::World;

struct Crate<'a>(&'a weft::Comm<'a>);

impl World for Crate<'_> {
    fn place(&self) -> (u32, u32) {
        (self.0.rank(), self.0.size())
    }

    fn send(&self, data: &[f64], to: u32) {
        self.0.send(data, to, 0).unwrap();
    }

    fn receive(&self, into: &mut [f64], from: u32) {
        self.0.receive(into, from, 0).unwrap();
    }

    fn exchange(&self, data: &[f64], into: &mut [f64], len: usize, partner: u32) {
        let done = self.0.scope(|scope| {
            for block in into.chunks_mut(len) {
                scope.receive(block, partner, 0)?;
            }
            for block in data.chunks(len) {
                scope.send(block, partner, 0)?;
            }
            Ok(())
        });
        done.unwrap();
    }

    fn sum(&self, data: &[f64], into: &mut [f64]) {
        self.0.allreduce(data, into, Sum).unwrap();
    }

    fn barrier(&self) {
        self.0.barrier().unwrap();
    }

    fn duplicate(&self) {
        self.0.duplicate().unwrap();
    }
}

fn main() -> weft::Result<()> {
    weft::run(|world| {
        weft_bench_rust::main(&Crate(world));
        Ok(())
    })
}
