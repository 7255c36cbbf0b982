//! Messages as lines of text. It does no I/O.
//!
//! A line is `weft+NODE BASE64`, or `weft.NODE BASE64` if it ends its message. srun keeps short lines whole when it
//! merges its tasks' output, an agent can pass a line on without knowing the rest, and what a login script prints is
//! easily told apart. A line names the node that it is from on its way up, and the node that it is for on its way down.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The address of an order that is for every node.
pub const ALL: usize = 0;
/// The longest line that srun does not cut.
pub const LINE_LIMIT: usize = 1024;
const PIECE: usize = 738;
/// Room for the longest cards of a thousand ranks, or real ones of a million.
const MESSAGE_LIMIT: usize = 256 << 20;

pub struct Line<'a> {
    pub node: usize,
    last: bool,
    text: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub struct Garbled;

/// Joins lines into messages, of which each node may have one under way.
#[derive(Default)]
pub struct Assembler(HashMap<usize, Vec<u8>>);

pub fn encode(node: usize, message: &impl Serialize) -> Vec<u8> {
    let bytes = postcard::to_stdvec(message).expect("messages hold only plain data");
    let (mut lines, count) = (String::new(), bytes.len().div_ceil(PIECE));
    for (index, piece) in bytes.chunks(PIECE).enumerate() {
        lines += &format!("weft{}{node} ", if index + 1 == count { '.' } else { '+' });
        BASE64.encode_string(piece, &mut lines);
        lines.push('\n');
    }
    lines.into()
}

impl Line<'_> {
    /// Gives `None` for a line that is not Weft's.
    pub fn parse(line: &[u8]) -> Option<Line<'_>> {
        let (&mark @ (b'.' | b'+'), rest) = line.strip_prefix(b"weft")?.split_first()? else { return None };
        let (node, text) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
        Some(Line {
            node: str::from_utf8(node).ok()?.parse().ok()?,
            last: mark == b'.',
            text: text.trim_ascii(),
        })
    }
}

impl Assembler {
    /// Gives the message that `line` completes, if it does.
    pub fn push<T: DeserializeOwned>(&mut self, line: &Line) -> Result<Option<T>, Garbled> {
        let mut bytes = self.0.remove(&line.node).unwrap_or_default();
        if BASE64.decode_vec(line.text, &mut bytes).is_err() || bytes.len() > MESSAGE_LIMIT {
            return Err(Garbled);
        }
        if !line.last {
            self.0.insert(line.node, bytes);
            return Ok(None);
        }
        match postcard::take_from_bytes(&bytes) {
            Ok((message, [])) => Ok(Some(message)),
            _ => Err(Garbled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::message::{Order, Report, Setup};

    fn split(lines: &[u8]) -> Vec<&[u8]> {
        lines.split_inclusive(|&byte| byte == b'\n').collect()
    }

    #[test]
    fn messages_of_several_nodes_survive_being_shuffled_together() {
        let mut random = fastrand::Rng::with_seed(6);
        for length in [0, 1, PIECE - 4, PIECE - 3, PIECE, 5 * PIECE] {
            let report = |node: usize| Report::Card { rank: 1, card: vec![node as u8; length] };
            let texts = [1, 2, usize::MAX].map(|node| encode(node, &report(node)));
            let mut queues = texts.each_ref().map(|text| split(text).into_iter());
            let (mut assembler, mut whole) = (Assembler::default(), 0);
            while whole < queues.len() {
                let Some(text) = queues[random.usize(..3)].next() else { continue };
                assert!(text.len() <= LINE_LIMIT);
                let line = Line::parse(text).unwrap();
                if let Some(message) = assembler.push::<Report>(&line).unwrap() {
                    assert_eq!(message, report(line.node));
                    whole += 1;
                }
            }
        }
    }

    #[test]
    fn a_login_scripts_chatter_is_no_message() {
        for text in ["", "Welcome!", "weft", "weft: no such option", "weft.x AA", "weft.1", "weft 0.1.0"] {
            assert!(Line::parse(text.as_bytes()).is_none(), "{text}");
        }
    }

    #[test]
    fn whatever_decodes_from_noise_encodes_to_the_same_message() {
        fn check<T: Serialize + DeserializeOwned>(line: &Line) -> bool {
            let Ok(Some(message)) = Assembler::default().push::<T>(line) else { return false };
            let text = encode(1, &message);
            let again: T = Assembler::default().push(&Line::parse(&text).unwrap()).unwrap().unwrap();
            assert_eq!(encode(1, &again), text);
            true
        }
        let (mut random, mut decoded) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..30_000 {
            let mut byte =
                |_| if random.u8(..4) == 0 { random.u8(..) } else { random.u8(..16) >> random.u8(..4) };
            let bytes: Vec<u8> = (0..byte(0) % 24).map(byte).collect();
            let mut text = format!("weft.1 {}", BASE64.encode(bytes)).into_bytes();
            let at = random.usize(..4 * text.len());
            text.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..));
            if let Some(line) = Line::parse(&text) {
                decoded += u32::from(check::<Order>(&line) | check::<Report>(&line) | check::<Setup>(&line));
            }
        }
        assert!(decoded > 1000);
    }
}
