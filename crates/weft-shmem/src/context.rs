//! Contexts. A store needs no queue, so they hold nothing but their team, and share one order.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::call::Call;
use crate::pointer::Pointer;
use crate::team::Handle;

/// A `shmem_ctx_t`: its team's handle, and above it a number that makes it distinct.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Context(usize);

impl Context {
    const INVALID: Self = Self(0);
    pub const DEFAULT: Self = Self(Handle::WORLD.0);

    #[inline(always)]
    fn team(self) -> Handle {
        Handle(self.0 as u32 as usize)
    }

    /// The world's number for a PE of its team. For the world's own contexts it is `pe`, unchecked.
    #[inline(always)]
    pub fn to_world(self, pe: i32) -> Option<i32> {
        if self.team() == Handle::WORLD { Some(pe) } else { self.team().live()?.members().to_world(pe) }
    }

    /// The same, checked. Bad input ends the job.
    pub fn rank(self, call: Call, pe: i32) -> u32 {
        let Some(members) = self.team().live().map(|team| team.members()) else {
            call.pe();
            call.fail(format_args!("the context is not valid, or its team has been destroyed"))
        };
        let Some(rank) = members.to_world(pe) else {
            let whose = if self.team() == Handle::WORLD { "job" } else { "context's team" };
            call.fail(format_args!("there is no PE {pe}; the {whose} has PEs 0 to {}", members.size - 1))
        };
        rank as u32
    }
}

pub fn create(call: Call, team: Handle, context: Pointer<Context>) -> Option<()> {
    static CREATED: AtomicU32 = AtomicU32::new(0);
    context.give(call, Context::INVALID);
    team.find(call)?;
    let number = CREATED.fetch_add(1, Relaxed) % u32::MAX + 1;
    context.give(call, Context((number as usize) << 32 | team.0));
    Some(())
}

pub fn team(call: Call, context: Context, team: Pointer<Handle>) -> Option<()> {
    team.give(call, context.team());
    context.team().find(call).map(drop)
}
