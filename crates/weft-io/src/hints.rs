//! Hints, which change how fast a file is accessed but never what happens to it.

use bytemuck::{Pod, Zeroable};

/// Small enough to stay in a core's cache between the exchange and the system call.
const BUFFER: usize = 256 << 10;
/// How far a stripe or a block may raise that.
const LARGEST_DEFAULT: usize = 16 << 20;
/// Offsets within a buffer travel as 32 bits.
const LARGEST_BUFFER: usize = 1 << 30;
const LARGEST_STRIPE: usize = 1 << 32;
/// By default, more ranks than this do not aggregate: a round costs each rank a step for each aggregator.
const MOST_AGGREGATORS: usize = 64;

/// The values of `collective_buffering`, by their number in [`Hints`].
const BUFFERING: [&str; 3] = ["automatic", "true", "false"];

/// The hints that have an effect. Zero stands for one that was not given.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Hints {
    buffer: usize,
    nodes: usize,
    stripe: usize,
    servers: usize,
    buffering: usize,
    /// One more than the bits.
    permissions: usize,
    /// Not a hint: the size of transfer that the file system prefers.
    pub(crate) block: usize,
}

impl Hints {
    /// Takes a hint. One that is unknown or makes no sense is ignored, as the standard asks.
    pub fn set(&mut self, key: &str, value: &str) {
        let value = value.trim().to_ascii_lowercase();
        let number = |most: usize| value.parse().ok().filter(|&n: &usize| n > 0).map(|n| n.min(most));
        let (field, parsed) = match &key.trim().to_ascii_lowercase()[..] {
            "cb_buffer_size" => (&mut self.buffer, number(LARGEST_BUFFER)),
            "cb_nodes" => (&mut self.nodes, number(u32::MAX as usize)),
            "striping_unit" => (&mut self.stripe, number(LARGEST_STRIPE)),
            "striping_factor" => (&mut self.servers, number(u32::MAX as usize)),
            "collective_buffering" => (&mut self.buffering, BUFFERING.iter().position(|word| *word == value)),
            "file_perm" => {
                let bits = usize::from_str_radix(&value, 8).ok().filter(|&bits| bits <= 0o777);
                (&mut self.permissions, bits.map(|bits| bits + 1))
            }
            _ => return,
        };
        *field = parsed.unwrap_or(*field);
    }

    /// The hints in use, for a file that `ranks` ranks have open.
    pub fn pairs(&self, ranks: usize) -> Vec<(&'static str, String)> {
        let numbers = [
            ("cb_buffer_size", self.buffer()),
            ("cb_nodes", self.aggregators(ranks)),
            ("striping_unit", self.stripe),
            ("striping_factor", self.servers),
        ];
        let given =
            numbers.into_iter().filter(|pair| pair.1 > 0).map(|(key, value)| (key, value.to_string()));
        given.chain([("collective_buffering", BUFFERING[self.buffering].to_owned())]).collect()
    }

    pub(crate) fn permissions(&self) -> u32 {
        self.permissions.checked_sub(1).map_or(0o666, |bits| bits as u32)
    }

    /// Whether to aggregate, unless that is left to us.
    pub(crate) fn buffering(&self) -> Option<bool> {
        (self.buffering > 0).then_some(self.buffering == 1)
    }

    pub(crate) fn is_striped(&self) -> bool {
        self.stripe > 0
    }

    /// The most bytes of the file that an aggregator holds at once.
    pub(crate) fn buffer(&self) -> usize {
        if self.buffer > 0 {
            self.buffer
        } else {
            BUFFER.max(self.block).max(self.stripe).min(LARGEST_DEFAULT)
        }
    }

    /// The file is dealt out to the aggregators in pieces of this size.
    pub(crate) fn stripe(&self) -> usize {
        if self.is_striped() { self.stripe } else { self.buffer() }
    }

    /// A multiple or a divisor of the number of servers, so that each aggregator keeps to its own.
    pub(crate) fn aggregators(&self, ranks: usize) -> usize {
        let wanted = ranks.min(if self.nodes > 0 { self.nodes } else { MOST_AGGREGATORS.max(self.servers) });
        let fits = |count: &usize| count.is_multiple_of(self.servers) || self.servers.is_multiple_of(*count);
        (1..=wanted).rev().find(fits).unwrap_or(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aggregators_line_up_with_servers() {
        for (nodes, servers, ranks, wanted) in [
            ("", "", 5, 5),
            ("3", "", 8, 3),
            ("9", "", 4, 4),
            ("7", "3", 8, 6),
            ("5", "12", 8, 4),
            ("", "", 999, 64),
        ] {
            let mut hints = Hints::default();
            hints.set("cb_nodes", nodes);
            hints.set("striping_factor", servers);
            assert_eq!(hints.aggregators(ranks), wanted);
        }
    }

    #[test]
    fn nonsense_leaves_a_hint_as_it_was() {
        let mut hints = Hints::default();
        hints.set("CB_Buffer_Size", "\t4096\r\n");
        for value in ["", "0", "-1", "many", "1e9", "99999999999999999999999"] {
            hints.set("cb_buffer_size", value);
        }
        assert_eq!(hints.buffer(), 4096);
    }

    #[test]
    fn any_hints_leave_a_plan_that_can_run() {
        let keys = [
            "cb_buffer_size",
            "cb_nodes",
            "striping_unit",
            "striping_factor",
            "collective_buffering",
            "file_perm",
        ];
        let values =
            ["0", "1", "7", "-3", "777", "1000", "4294967296", "18446744073709551615", "TRUE", "é", ""];
        let (mut random, mut hints) = (fastrand::Rng::with_seed(1), Hints::default());
        for _ in 0..5000 {
            hints.set(keys[random.usize(..keys.len())], values[random.usize(..values.len())]);
            let ranks = random.usize(1..100);
            assert!((1..=ranks).contains(&hints.aggregators(ranks)), "{hints:?}");
            assert!(
                (1..=LARGEST_BUFFER).contains(&hints.buffer())
                    && (1..=LARGEST_STRIPE).contains(&hints.stripe()),
                "{hints:?}"
            );
            assert!(hints.permissions() <= 0o777 && hints.pairs(ranks).len() >= 3, "{hints:?}");
        }
    }
}
