//! What ranks and `weft run` say to each other, free of I/O.
//!
//! A frame is a little-endian `u32` length, then that many bytes: a kind and its fields.

use std::fmt;

use weft_link::fields;

/// Changes whenever the messages do. It leads the greeting, so that any two versions can compare it.
pub const VERSION: u32 = 1;
/// The longest card, and the longest reason for an abort.
pub const CARD_LIMIT: usize = 1 << 16;
/// The longest frame that a rank sends.
pub const REQUEST_LIMIT: usize = CARD_LIMIT + 16;
/// The bytes of a frame's length.
pub const HEADER: usize = 4;

/// What a rank needs to find its launcher and be let in. It travels in the environment, because inherited
/// descriptors do not survive every wrapper.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ticket {
    /// The launcher's abstract Unix socket.
    pub socket: String,
    /// The rank that the bearer may take.
    pub rank: u32,
    /// Proves that the bearer descends from the launcher.
    pub key: u128,
}

impl Ticket {
    /// The environment variable that holds the ticket.
    pub const VARIABLE: &str = "WEFT_JOB";

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Ticket> {
        let (socket, rest) = text.split_once(':')?;
        let (rank, key) = rest.split_once(':')?;
        Some(Ticket {
            socket: socket.into(),
            rank: rank.parse().ok()?,
            key: u128::from_str_radix(key, 16).ok()?,
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{:032x}", self.socket, self.rank, self.key)
    }
}

/// A rank's place in its job. Each field is described at the [`Job`](crate::Job) method of its name.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Seat {
    pub rank: u32,
    pub size: u32,
    pub app: u32,
    pub crowded: bool,
    pub secret: [u8; 32],
}

/// From a rank to the launcher.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request<'a> {
    /// Asks for the seat that a ticket names.
    Join {
        /// The sender's [`VERSION`].
        version: u32,
        /// From the ticket.
        rank: u32,
        /// From the ticket.
        key: u128,
    },
    /// Adds a card to the current exchange.
    Card(&'a [u8]),
    /// Ends the rank in order. The launcher answers by hanging up.
    Finish,
    /// Ends the job. The launcher answers by hanging up.
    Abort {
        /// The job's exit status.
        code: i32,
        /// What to tell the user.
        why: &'a str,
    },
}

/// From the launcher to a rank.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply<'a> {
    /// The sender cannot join, for this reason.
    Refused(&'a str),
    /// The sender is now a rank.
    Seated(Seat),
    /// The sender was started by a rank, and is a job of its own.
    Alone,
    /// Every rank's card.
    Cards(Vec<&'a [u8]>),
}

impl<'a> Request<'a> {
    /// The whole frame.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Join { version, rank, key } => {
                frame(0, &[&version.to_le_bytes(), &rank.to_le_bytes(), &key.to_le_bytes()])
            }
            Self::Card(card) => frame(1, &[card]),
            Self::Finish => frame(2, &[]),
            Self::Abort { code, why } => frame(3, &[&code.to_le_bytes(), why.as_bytes()]),
        }
    }

    /// Reads a frame's body.
    pub fn decode(mut body: &'a [u8]) -> Option<Self> {
        let body = &mut body;
        Some(match take(body)? {
            [0] => {
                Self::Join { version: word(body)?, rank: word(body)?, key: u128::from_le_bytes(take(body)?) }
            }
            [1] => Self::Card(body),
            [2] => Self::Finish,
            [3] => Self::Abort { code: word(body)?.cast_signed(), why: str::from_utf8(body).ok()? },
            _ => return None,
        })
    }
}

impl<'a> Reply<'a> {
    /// The whole frame.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Refused(why) => frame(0, &[why.as_bytes()]),
            Self::Seated(Seat { rank, size, app, crowded, secret }) => {
                let words = [*rank, *size, *app, u32::from(*crowded)].map(u32::to_le_bytes);
                frame(1, &[words.as_flattened(), secret])
            }
            Self::Alone => frame(2, &[]),
            Self::Cards(cards) => frame(3, &[&fields::join(cards)]),
        }
    }

    /// Reads a frame's body.
    pub fn decode(mut body: &'a [u8]) -> Option<Self> {
        let body = &mut body;
        Some(match take(body)? {
            [0] => Self::Refused(str::from_utf8(body).ok()?),
            [1] => Self::Seated(Seat {
                rank: word(body)?,
                size: word(body)?,
                app: word(body)?,
                crowded: word(body)? != 0,
                secret: take(body)?,
            }),
            [2] => Self::Alone,
            [3] => Self::Cards(fields::split(body)?),
            _ => return None,
        })
    }
}

/// The length of the body that follows a header, once `bytes` holds the header.
pub fn body_length(mut bytes: &[u8]) -> Option<usize> {
    word(&mut bytes).map(|length| length as usize)
}

/// The limits on cards and ranks keep it under 4 GiB.
fn frame(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    fields::join([[&[kind][..], &parts.concat()].concat()])
}

fn take<const N: usize>(body: &mut &[u8]) -> Option<[u8; N]> {
    body.split_off(..N)?.try_into().ok()
}

fn word(body: &mut &[u8]) -> Option<u32> {
    take(body).map(u32::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_the_wire() {
        let requests = [
            Request::Join { version: VERSION, rank: 7, key: u128::MAX - 5 },
            Request::Card(b""),
            Request::Card(b"card"),
            Request::Finish,
            Request::Abort { code: -3, why: "größe" },
        ];
        for request in requests {
            let frame = request.encode();
            assert_eq!(body_length(&frame), Some(frame.len() - HEADER));
            assert_eq!(Request::decode(&frame[HEADER..]), Some(request));
        }
        let seat = Seat { rank: 1, size: 2, app: 3, crowded: true, secret: [9; 32] };
        let cards = Reply::Cards(vec![b"a", b"", b"ccc", b""]);
        for reply in [Reply::Refused("no"), Reply::Seated(seat), Reply::Alone, cards] {
            assert_eq!(Reply::decode(&reply.encode()[HEADER..]), Some(reply));
        }
    }

    #[test]
    fn a_ticket_survives_the_environment() {
        let ticket = Ticket { socket: "weft-1f".into(), rank: 12, key: 0xabc };
        assert_eq!(Ticket::parse(&ticket.to_string()), Some(ticket));
        for broken in ["", "weft", "weft:1", "weft:-1:0", "weft:1:xyz"] {
            assert_eq!(Ticket::parse(broken), None);
        }
    }

    #[test]
    fn whatever_decodes_from_noise_encodes_to_the_same_message() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut byte =
                |_| if random.u8(..4) == 0 { random.u8(..) } else { random.u8(..4) & random.u8(..4) };
            let body: Vec<u8> = (0..byte(0) % 64).map(byte).collect();
            if let Some(request) = Request::decode(&body) {
                assert_eq!(Request::decode(&request.encode()[HEADER..]), Some(request));
            }
            if let Some(reply) = Reply::decode(&body) {
                assert_eq!(Reply::decode(&reply.encode()[HEADER..]), Some(reply));
            }
        }
    }
}
