//! Programs that must not compile. Rustdoc compares the error codes only with `RUSTC_BOOTSTRAP=weft`.
//!
//! A buffer ends before its operation, even though the request is leaked:
//! ```compile_fail,E0597
//! fn misuse(world: &weft::Comm) -> weft::Result<()> {
//!     world.scope(|scope| {
//!         let mut room = [0u8; 8];
//!         std::mem::forget(scope.receive(&mut room, 0, 0));
//!         Ok(())
//!     })
//! }
//! ```
//! A buffer is read while it is being filled:
//! ```compile_fail,E0503
//! fn misuse(world: &weft::Comm, mut room: [u8; 8]) -> weft::Result<u8> {
//!     world.scope(|scope| {
//!         scope.receive(&mut room, 0, 0)?;
//!         Ok(room[0])
//!     })
//! }
//! ```
//! A buffer is changed while it is being sent:
//! ```compile_fail,E0502
//! fn misuse(world: &weft::Comm, mut data: Vec<u8>) -> weft::Result<()> {
//!     world.scope(|scope| {
//!         scope.send(&data, 0, 0)?;
//!         Ok(data.clear())
//!     })
//! }
//! ```
//! A request leaves its scope:
//! ```compile_fail,E0521
//! fn misuse(world: &weft::Comm) {
//!     let mut kept = None;
//!     world.scope(|scope| Ok(kept = Some(scope.barrier()?)));
//! }
//! ```
//! A request is waited for twice:
//! ```compile_fail,E0382
//! fn misuse(request: weft::Request<()>) {
//!     request.wait();
//!     request.wait();
//! }
//! ```
//! A collective's buffers overlap:
//! ```compile_fail,E0502
//! fn misuse(world: &weft::Comm, mut data: Vec<f64>) {
//!     world.allreduce(&data, &mut data, weft::op::Sum);
//! }
//! ```
//! They differ in type:
//! ```compile_fail,E0271
//! fn misuse(world: &weft::Comm) {
//!     world.allreduce(&1f64, &mut 0f32, weft::op::Sum);
//! }
//! ```
//! The operation is not defined for the type:
//! ```compile_fail,E0277
//! fn misuse(world: &weft::Comm) {
//!     world.allreduce_in_place(&mut 1f64, weft::op::BitXor);
//! }
//! ```
//! A type has invalid bits:
//! ```compile_fail,E0277
//! fn misuse(world: &weft::Comm) {
//!     world.receive(&mut true, 0, 0);
//! }
//! ```
//! A field has:
//! ```compile_fail,E0277
//! #[derive(weft::Data, Clone, Copy)]
//! struct Named(u32, &'static str);
//! ```
//! An enum is derived, which the macro refuses with no code:
//! ```compile_fail
//! #[derive(weft::Data, Clone, Copy)]
//! enum Colour { Red, Green }
//! ```
//! A struct is empty:
//! ```compile_fail,E0080
//! #[derive(weft::Data, Clone, Copy)]
//! struct Nothing;
//! ```
//! A window's slice is held while other ranks may write to it:
//! ```compile_fail,E0502
//! fn misuse(mut window: weft::Window<u32>) -> weft::Result<u32> {
//!     let own = window.local()?;
//!     window.epoch(|_| Ok(()))?;
//!     Ok(own[0])
//! }
//! ```
//! A window is accessed after its epoch:
//! ```compile_fail,E0521
//! fn misuse(mut window: weft::Window<u32>) {
//!     let mut kept = None;
//!     window.epoch(|all| Ok(kept = Some(all)));
//! }
//! ```
//! A symmetric array is used after it was freed:
//! ```compile_fail,E0382
//! fn misuse(array: weft::Symmetric<u32>) {
//!     array.free();
//!     array.put(&1u32, 0, 0);
//! }
//! ```
//! Two threads share a communicator:
//! ```compile_fail,E0277
//! fn misuse(world: &weft::Comm) {
//!     std::thread::scope(|threads| drop(threads.spawn(|| world.barrier())));
//! }
//! ```
//! A communicator outlives its job:
//! ```compile_fail,E0521
//! let mut kept = None;
//! weft::run::<_, weft::Error>(|world| Ok(kept = Some(world.duplicate()?)));
//! ```
