//! The CUDA programs in `examples/`.

use anyhow::Result;

use super::{Bench, in_parallel};
use crate::conform::{Tally, is_exact};
use crate::library::Library;
use crate::tools::root;

pub fn suite(weft: &Library, tally: &mut Tally) -> Result<()> {
    let bench = Bench::new(weft, "cuda-examples")?;
    let nvcc = |name: &str| bench.nvcc(&root().join(format!("examples/{name}.cu")), name);
    let mut with_mpi = nvcc("ring");
    with_mpi.arg("-ccbin").arg(weft.prefix.join("bin/mpicxx"));
    for (name, built) in ["ring", "stencil"].into_iter().zip(in_parallel(vec![with_mpi, nvcc("stencil")])) {
        tally.check(&format!("compile examples/{name}.cu"), || built);
        if bench.gpus > 0 {
            tally.check(&format!("examples/{name}.cu on 3 ranks"), || is_exact(&mut bench.job(3, name)));
        }
    }
    Ok(())
}
