use cudarc::driver::CudaContext;
use weft::op::Sum;

use super::*;

#[test]
#[ignore = "needs an NVIDIA GPU: cargo xtask test -p weft --features cudarc --test api -- --ignored"]
fn slices_and_views_are_buffers() {
    everywhere(|world| {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let (me, (left, right)) = (world.rank(), neighbours(world));
        for len in [3, 1 << 20] {
            let mut data = stream.clone_htod(&vec![me + 1; len]).unwrap();
            let mut room = stream.alloc_zeros::<u32>(len).unwrap();
            world.send_receive(&data.slice(1..), right, &mut room.slice_mut(1..), left, 0)?;
            let got = stream.clone_dtoh(&room).unwrap();
            assert!(got[0] == 0 && got[1..].iter().all(|&value| value == left + 1));

            world.scope(|scope| scope.allreduce_in_place(&mut data, Sum).map(drop))?;
            let mut on_host = vec![0u32; len];
            world.send_receive(&data, right, &mut on_host, left, 0)?;
            assert!(on_host.iter().all(|&sum| sum == (1..=world.size()).sum::<u32>()));
        }
        Ok(())
    });
}
