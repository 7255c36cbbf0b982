//! Waking a rank that sleeps.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::{Fabric, RECEIVES};
use crate::tcp::Tcp;

/// How long a rank sleeps if its transport may have work for it and not say so.
const NAP: Duration = Duration::from_micros(500);

/// A timer that stands in for the transport's own events.
pub(super) struct Alarm {
    timer: OwnedFd,
    is_set: bool,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Self { timer, is_set: false })
    }

    /// Zero stops it. Either way it is unreadable until it next expires.
    fn set(&self, after: Duration) {
        let it_value = after.try_into().expect("it is short");
        let time = Itimerspec { it_interval: Default::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time).expect("the timer is open");
    }
}

impl Fabric {
    /// Has the descriptor of `host` wake this rank, or no longer. The transport's events are watched only
    /// meanwhile, since that slows each of them down.
    pub(crate) fn set_sleeping(&mut self, sleeping: bool, host: &Tcp) {
        if std::mem::replace(&mut self.alarm.is_set, sleeping) {
            self.transport.events().inspect(|events| host.evict(events));
            host.evict(&self.alarm.timer);
        }
        if !sleeping {
            return;
        }
        self.poll();
        let is_heard = self.transport.events().is_some_and(|events| host.host(events).is_ok());
        let is_working =
            std::mem::take(&mut self.was_busy) || self.tasks.len() > RECEIVES || !self.waiting.is_empty();
        self.alarm.set(match self.transport.arm() {
            false => Duration::from_nanos(1),
            true if is_working || !is_heard => NAP,
            true => Duration::ZERO,
        });
        // Should this fail, the sleep's own limit still ends it.
        let _ = host.host(&self.alarm.timer);
    }
}
