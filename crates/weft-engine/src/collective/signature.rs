//! What all ranks of a collective must agree on, in one word.
//!
//! A collective's messages are matched by peer, so the signature takes the place of the sender's rank in
//! their envelopes. From the top, it holds the kind, the operation, the root, the size and one flag.

use std::fmt;

use weft_data::Op;

use super::{Blocks, Collective, Reduction};
use crate::{Buffer, Comm};

/// The bits that the root and the size share.
const FIELDS: u32 = 23;
/// Set by a rank that gives each block its own length. The ranks of a `v` form need not all know that.
const UNEVEN: u32 = 1;
/// The operation's number for a program's own. Predefined ones count from 1.
const CUSTOM: u32 = 15;

/// Each kind's name, and the bits of its root and its size. A kind's number is its position plus one.
const KINDS: &[(&str, u32, u32)] = &[
    ("Barrier", 0, 0),
    ("Bcast", 10, FIELDS - 10),
    ("Gather", FIELDS, 0),
    ("Scatter", FIELDS, 0),
    ("Allgather", 0, FIELDS),
    ("Alltoall", 0, FIELDS),
    ("Reduce", 10, FIELDS - 10),
    ("Allreduce", 0, FIELDS),
    ("Reduce_scatter", 0, FIELDS),
    ("Exscan", 0, FIELDS),
    ("Scan", 0, FIELDS),
    ("Neighbor_allgather", 0, 0),
    ("Neighbor_alltoall", 0, 0),
];

/// A number in a few bits: 0 for none, then the numbers that fit, then remainders of larger ones.
struct Field(u32);

impl Field {
    /// The least number that does not fit.
    fn limit(&self) -> usize {
        3 << self.0 >> 2
    }

    fn pack(&self, number: Option<usize>) -> u32 {
        match number.filter(|_| self.0 != 0) {
            None => 0,
            Some(number) if number < self.limit() => 1 + number as u32,
            // The divisor is odd, so that lengths which differ by a power of two stay apart.
            Some(number) => (1 + self.limit() + number % ((1 << self.0 >> 2) - 1)) as u32,
        }
    }

    fn unpack(&self, word: u32) -> u32 {
        word & ((1 << self.0) - 1)
    }

    fn text(&self, packed: u32) -> Option<String> {
        let number = packed.checked_sub(1)? as usize;
        Some(if number < self.limit() { number.to_string() } else { format!("over {}", self.limit() - 1) })
    }
}

/// One rank's idea of a collective. It is zero only for a rank that takes no part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature(pub u32);

/// A signature, taken apart.
struct Parts {
    name: &'static str,
    operation: u32,
    root: (Field, u32),
    size: (Field, u32),
}

impl Signature {
    pub fn of(call: &Collective, comm: &Comm) -> Self {
        let bytes = |buffer: Option<Buffer>| buffer.map(|buffer| buffer.bytes());
        let block = |blocks: Option<Blocks>| match blocks? {
            Blocks::Even(first) => Some(first.bytes()),
            Blocks::Each(_) => None,
        };
        let (kind, op, root, size, blocks) = match *call {
            Collective::Idle => return Self(0),
            Collective::Barrier => (1, None, None, None, None),
            Collective::Broadcast { data, root } => (2, None, Some(root), Some(data.bytes()), None),
            Collective::Gather { receive, root, .. } => (3, None, Some(root), None, receive),
            Collective::Scatter { send, root, .. } => (4, None, Some(root), None, send),
            Collective::Allgather { receive: receive @ Blocks::Each(each), .. } => {
                (5, None, None, Some(each.iter().map(Buffer::bytes).sum()), Some(receive))
            }
            Collective::Allgather { send, receive } => {
                (5, None, None, bytes(send).or(block(Some(receive))), None)
            }
            Collective::Alltoall { send, receive } => {
                (6, None, None, block(send.or(Some(receive))), Some(receive))
            }
            Collective::Reduce { send, receive, op, root } => {
                (7, Some(op), Some(root), bytes(send.or(receive)), None)
            }
            Collective::Allreduce { receive, op, .. } => (8, Some(op), None, Some(receive.bytes()), None),
            Collective::ReduceScatter { send, op, .. } => (9, Some(op), None, Some(send.bytes()), None),
            Collective::Scan { send, receive, op, inclusive } => {
                (10 + u32::from(inclusive), Some(op), None, bytes(send.or(Some(receive))), None)
            }
            Collective::NeighbourAllgather { receive, .. } => (12, None, None, None, Some(receive)),
            Collective::NeighbourAlltoall { receive, .. } => (13, None, None, None, Some(receive)),
        };
        let operation =
            op.map_or(0, |op| if let Reduction::Builtin(op) = op { 1 + *op as u32 } else { CUSTOM });
        // Two groups number the root differently, and may give different sizes.
        let (root, size) =
            if comm.is_inter() { (None, None) } else { (root.map(|root| root as usize), size) };
        let (_, root_bits, size_bits) = KINDS[kind as usize - 1];
        let fields = Field(root_bits).pack(root) << size_bits | Field(size_bits).pack(size);
        let uneven = if matches!(blocks, Some(Blocks::Each(_))) { UNEVEN } else { 0 };
        Self(((kind << 4 | operation) << FIELDS | fields) << 1 | uneven)
    }

    #[inline(always)]
    pub fn agrees_with(self, other: Self) -> bool {
        self.0 ^ other.0 <= UNEVEN
    }

    /// Whether a message of `bytes` is the one for a place of `room` bytes. Programs give the `v` forms more
    /// room than they need, which other libraries accept and which does no harm.
    #[inline(always)]
    pub fn admits(self, sender: Self, bytes: usize, room: usize) -> bool {
        self.agrees_with(sender) && (bytes == room || bytes < room && (self.0 | sender.0) & UNEVEN != 0)
    }

    fn parts(self) -> Parts {
        let kind = (self.0 >> (FIELDS + 5)) as usize;
        let &(name, root_bits, size_bits) =
            KINDS.get(kind.wrapping_sub(1)).unwrap_or(&("no collective", 0, 0));
        let (root, size) = (Field(root_bits), Field(size_bits));
        let packed = (root.unpack(self.0 >> 1 >> size_bits), size.unpack(self.0 >> 1));
        Parts { name, operation: self.0 >> (FIELDS + 1) & 15, root: (root, packed.0), size: (size, packed.1) }
    }

    /// What two ranks disagree on, if a message of one does not suit the other.
    pub fn difference(self, other: Self) -> &'static str {
        let (ours, theirs) = (self.parts(), other.parts());
        if ours.name != theirs.name {
            "kind"
        } else if ours.root.1 != theirs.root.1 {
            "root"
        } else if ours.operation != theirs.operation {
            "operation"
        } else {
            "size"
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Parts { name, operation, root, size } = self.parts();
        let operation = operation.checked_sub(1).map(|number| match Op::ALL.get(number as usize) {
            Some(op) => format!("{op:?}"),
            None => "its own operation".into(),
        });
        let root = root.0.text(root.1).map(|root| format!("root {root}"));
        let size = size.0.text(size.1).map(|size| format!("{size} bytes"));
        let details: Vec<_> = [operation, root, size].into_iter().flatten().collect();
        write!(f, "{name}{}", if self.0 & UNEVEN == 0 { "" } else { "v" })?;
        if details.is_empty() { Ok(()) } else { write!(f, " ({})", details.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_exact_where_it_says_so_and_tells_likely_lengths_apart() {
        for field in [10, FIELDS - 10, FIELDS].map(Field) {
            let numbers = [0, 1, field.limit() - 1, field.limit(), 1 << 30, 1 << 31, 3 << 30, usize::MAX - 1];
            for number in numbers {
                let packed = field.pack(Some(number));
                assert_eq!(field.unpack(packed), packed);
                assert_eq!(field.text(packed) == Some(number.to_string()), number < field.limit());
                assert_ne!(packed, field.pack(Some(number + 1)));
            }
            assert_ne!(field.pack(Some(1 << 30)), field.pack(Some(1 << 31)));
        }
    }
}
