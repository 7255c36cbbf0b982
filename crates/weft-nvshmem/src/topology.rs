//! Which PEs map each other's heaps, and what follows from that.

use weft_gpu::device::{Device, Reach};
use weft_host::settings::Switch;

use crate::error::Result;
use crate::layout::{CHANNELS, Meeting};
use crate::world::World;

/// A PE maps at most those that are fewer than this many numbers away, so that one word names them all.
const SPAN: i32 = 32;

const IS_INITIALIZED: i32 = 2;
const LIMITED_MPG: i32 = 3;
const FULL_MPG: i32 = 4;

fn bit(from: i32, to: i32) -> u64 {
    if (to - from).abs() < SPAN { 1 << (to - from + SPAN) } else { 0 }
}

pub struct Topology {
    me: i32,
    /// The PEs that this one maps, itself included. They map it too.
    pub mapped: u64,
    /// These four hold of the whole job.
    pub all_mapped: bool,
    pub needs_host: bool,
    pub any_take_turns: bool,
    streams_can_wait: bool,
    pub one_gpu: bool,
    /// The `nvshmemx_init_status_t` of a PE that has started.
    pub status: i32,
    pub taking_turns: bool,
    /// More than two PEs run kernels on this GPU at once.
    pub crowded: bool,
    /// The most blocks in a collective's kernel. With no more, those of all PEs can run at once.
    pub blocks: u32,
    /// That of the largest GPU.
    pub memory: u64,
    /// Why the path through the host is in use, if that is this PE's to say.
    pub remark: Option<String>,
}

impl Topology {
    pub fn survey(world: &World, device: &dyn Device, mapping: Switch) -> Result<Self> {
        let (me, card) = (world.me(), device.card());
        let cards = world.gather([card.uuid as u64, (card.uuid >> 64) as u64, card.memory])?;
        let uuid = |pe: i32| u128::from(cards[pe as usize][0]) | u128::from(cards[pe as usize][1]) << 64;
        let is_local = |pe: i32| world.engine.shares_memory(world.all.comm().group().peer(pe as u32));
        let pes = 0..world.size();
        let reach = |pe| match mapping {
            _ if pe == me => Reach::Atomics,
            Switch::On if is_local(pe) && bit(me, pe) != 0 => device.reach(uuid(pe)),
            _ => Reach::Nothing,
        };
        let reaches: Vec<_> = pes.clone().map(reach).collect();
        let offered = pes
            .clone()
            .filter(|&pe| reaches[pe as usize] > Reach::Nothing)
            .fold(0, |all, pe| all | bit(me, pe));
        let worst = reaches.iter().copied().min().unwrap_or(Reach::Atomics);
        let sharers = pes.clone().filter(|&pe| uuid(pe) == card.uuid).count() as u32;
        let taking_turns = sharers > 1 && !card.concurrent;
        let blocks = (card.multiprocessors / sharers).clamp(1, CHANNELS);

        let can_wait = device.has_stream_waits();
        let views =
            world.gather([offered, worst as u64, taking_turns.into(), blocks.into(), can_wait.into()])?;
        let mutual = pes.clone().filter(|&pe| views[pe as usize][0] & bit(pe, me) != 0);
        let mapped = mutual.fold(0, |all, pe| all | bit(me, pe)) & offered;
        let first_hindered = views.iter().position(|view| view[1] < Reach::Atomics as u64);
        let hindrance = pes.clone().find(|&pe| is_local(pe) && reaches[pe as usize] < Reach::Atomics);
        let speaks = mapping == Switch::On && first_hindered == Some(me as usize);
        let remark = hindrance.filter(|_| speaks).map(|pe| match reaches[pe as usize] {
            Reach::Stores => {
                format!("PE {me}'s GPU has no atomics on PE {pe}'s, so all atomics go through the host")
            }
            _ if bit(me, pe) == 0 => {
                format!("PEs {SPAN} or more apart, such as {me} and {pe}, talk through the host")
            }
            _ => format!(
                "PE {me} cannot see PE {pe}'s GPU or has no peer access to it, so they talk through the host"
            ),
        });
        Ok(Self {
            me,
            mapped,
            all_mapped: views.iter().all(|view| view[1] > Reach::Nothing as u64),
            needs_host: first_hindered.is_some(),
            any_take_turns: views.iter().any(|view| view[2] != 0),
            streams_can_wait: views.iter().all(|view| view[4] != 0),
            one_gpu: pes.filter(|&pe| mapped & bit(me, pe) != 0).all(|pe| uuid(pe) == card.uuid),
            status: match sharers {
                1 => IS_INITIALIZED,
                _ if taking_turns => LIMITED_MPG,
                _ => FULL_MPG,
            },
            taking_turns,
            crowded: sharers > 2 && !taking_turns,
            blocks: views.iter().map(|view| view[3] as u32).min().unwrap_or(1),
            memory: cards.iter().map(|card| card[2]).max().unwrap_or(0),
            remark,
        })
    }

    /// That of a team whose members all map each other, or do not.
    pub fn meeting(&self, mapped: bool) -> Meeting {
        match mapped {
            false => Meeting::ThroughHost,
            true if self.any_take_turns && self.streams_can_wait => Meeting::AtGates,
            true => Meeting::Spinning,
        }
    }

    pub fn maps(&self, pe: i32) -> bool {
        self.mapped & bit(self.me, pe) != 0
    }

    /// In rising order.
    pub fn mapped_pes(&self) -> impl Iterator<Item = i32> {
        (self.me - SPAN..self.me + SPAN).filter(|&pe| self.maps(pe))
    }
}
