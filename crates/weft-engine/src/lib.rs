//! The engine under every front: matching, protocols, collectives and progress.
//!
//! An [`Engine`] is one rank. Its state is a [`Core`] behind a biased lock. Nothing on `Core` blocks;
//! `Engine` adds waiting, the blocking calls and the helper thread.

mod bridge;
mod buffer;
mod channel;
mod collective;
mod comm;
mod construct;
mod device;
mod engine;
mod error;
mod group;
mod helper;
mod level;
mod matching;
mod protocol;
mod request;
mod state;
mod watch;
mod window;

pub use bridge::Swap;
pub use buffer::Buffer;
pub use channel::Channel;
pub use collective::{Blocks, Collective, Neighbours, Reduction, UserOp};
pub use comm::Comm;
pub use device::{GpuPaths, gpu_support, stream, use_gpus};
pub use engine::{Engine, Guard, Options};
pub use error::Error;
pub use group::Group;
pub use level::Level;
pub use protocol::{Message, Mode};
pub use request::{Outcome, RequestId, Status};
pub use state::Core;
pub use watch::Observer;
pub use weft_link::PeerId;
pub use window::{Access, Atomic, Exposure, Remote, Update, Width, Window};
