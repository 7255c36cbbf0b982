//! An access on its way to becoming frames.

use weft_data::Layout;
use weft_link::FRAME;

use super::action::Action;
use super::runs::{self, ENTRY, Series};
use crate::RequestId;
use crate::buffer::Region;

pub enum Data {
    /// Cut into frames along with the target's memory.
    Borrowed(Region),
    /// Sent whole.
    Own(Vec<u8>),
}

/// An access of which frames are still to be sent.
pub struct Operation {
    pub(super) window: u32,
    pub(super) action: Action,
    address: u64,
    layout: Layout,
    dense: Option<isize>,
    /// How many of the items' bytes take part.
    pub len: usize,
    pub data: Data,
    pub result: Option<Region>,
    pub(super) moved: usize,
    /// `DONE` if nobody waits for this access alone.
    pub(super) request: RequestId,
    /// How many accesses to its target had been made, with this one.
    pub(super) number: u64,
}

impl Operation {
    pub fn new(window: u32, action: Action, address: u64, layout: &Layout, count: usize) -> Self {
        Self {
            window,
            action,
            address,
            layout: layout.clone(),
            dense: layout.dense(count),
            len: count * layout.size(),
            data: Data::Own(Vec::new()),
            result: None,
            moved: 0,
            request: RequestId::DONE,
            number: 0,
        }
    }

    /// A get of nothing, whose reply shows that all before it has taken effect.
    pub fn flush() -> Self {
        Self { result: Some(Region::default()), ..Self::new(0, Action::Get, 0, &Layout::BYTE, 0) }
    }

    /// Where the rest of the target's memory starts, if that is one run.
    pub fn next_address(&self) -> Option<u64> {
        self.dense.map(|start| self.address.wrapping_add_signed((start + self.moved as isize) as i64))
    }

    /// Starts the next frame with its list of runs, and returns how many bytes they cover.
    pub fn describe(&self, frame: &mut Vec<u8>, frame_size: usize) -> usize {
        let (left, unit) = (self.len - self.moved, self.action.unit());
        frame.clear();
        if let Some(address) = self.next_address() {
            let len = ((frame_size - ENTRY) / unit * unit).min(left);
            Series::single(address, len).write(frame);
            return len;
        }
        let mut len = ((FRAME - runs::LONGEST) / unit * unit).min(left);
        // A full list may end inside an element.
        loop {
            let covered = runs::describe(&self.layout, self.address, (self.moved, len), frame);
            if covered.is_multiple_of(unit) {
                return covered;
            }
            len = covered / unit * unit;
            frame.clear();
        }
    }
}
