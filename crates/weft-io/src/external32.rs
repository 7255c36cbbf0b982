//! The portable representation: big-endian, with IEEE floats and fixed sizes (MPI 5.0, section 14.5.2).

use std::ops::Range;

use crate::{Boundary, Conversion, Direction, Encoding, Error, Memory, Number, Result, Scalar};

/// The most bytes that are staged at once between two pieces of memory.
const STAGE: usize = 256 << 10;

/// Converts elements to and from external32.
pub struct External32(pub Encoding);

impl External32 {
    /// Converts all of `memory`. `packed` takes the place of the file, and has exactly the room.
    pub fn copy(&self, direction: Direction, memory: &Memory, packed: &Memory) -> Result {
        let (mut from, mut bounce, mut stage) = (Boundary::default(), Vec::new(), Vec::new());
        while from.native < memory.len() {
            let to = self.0.seek(memory.len().min(from.native + STAGE), |at| at.native);
            if direction == Direction::Write {
                let fill =
                    |file: &mut [u8]| self.convert(direction, memory, from..to, file).map(|()| file.len());
                packed.store(from.file..to.file, &mut bounce, fill)?;
            } else {
                self.decode(memory, from..to, packed.load(from.file..to.file, &mut bounce)?, &mut stage)?;
            }
            from = to;
        }
        Ok(())
    }

    fn decode(&self, memory: &Memory, range: Range<Boundary>, file: &[u8], stage: &mut Vec<u8>) -> Result {
        let fill =
            |native: &mut [u8]| self.translate(Direction::Read, &range, file, native).map(|()| native.len());
        memory.store(range.start.native..range.end.native, stage, fill).map(drop)
    }

    fn translate(
        &self,
        direction: Direction,
        range: &Range<Boundary>,
        mut from: &[u8],
        mut to: &mut [u8],
    ) -> Result {
        self.0.stretches(range.start.elements..range.end.elements, &mut |scalar, count| {
            let (native, file) = (scalar.native * count, scalar.file * count);
            let (taken, given) = if direction == Direction::Write { (native, file) } else { (file, native) };
            let parts = from.split_off(..taken).zip(to.split_off_mut(..given));
            let (from, to) = parts.expect("the boundaries give both lengths");
            translate(direction, scalar, from, to)
        })
    }
}

impl Conversion for External32 {
    fn encoding(&self) -> &Encoding {
        &self.0
    }

    fn convert(
        &self,
        direction: Direction,
        memory: &Memory,
        range: Range<Boundary>,
        file: &mut [u8],
    ) -> Result {
        let stage = &mut Vec::new();
        match direction {
            Direction::Read => self.decode(memory, range, file, stage),
            Direction::Write => self.translate(
                direction,
                &range,
                memory.load(range.start.native..range.end.native, stage)?,
                file,
            ),
        }
    }

    fn is_builtin(&self) -> bool {
        true
    }
}

fn each<const N: usize>(from: &[u8], to: &mut [u8], change: impl Fn([u8; N]) -> [u8; N]) {
    from.as_chunks().0.iter().zip(to.as_chunks_mut().0).for_each(|(from, to)| *to = change(*from));
}

fn translate(direction: Direction, scalar: Scalar, from: &[u8], to: &mut [u8]) -> Result {
    let is_x87 = cfg!(target_arch = "x86_64") && scalar.number == Number::LongDouble;
    match (scalar.native, direction) {
        _ if scalar.native != scalar.file => return resize(direction, scalar, from, to),
        (_, Direction::Write) if is_x87 => {
            each(from, to, |x| quad_from_x87(u128::from_ne_bytes(x)).to_be_bytes())
        }
        (_, Direction::Read) if is_x87 => {
            each(from, to, |x| x87_from_quad(u128::from_be_bytes(x)).to_ne_bytes())
        }
        (2, _) => each(from, to, |x| u16::from_ne_bytes(x).to_be_bytes()),
        (4, _) => each(from, to, |x| u32::from_ne_bytes(x).to_be_bytes()),
        (8, _) => each(from, to, |x| u64::from_ne_bytes(x).to_be_bytes()),
        (16, _) => each(from, to, |x| u128::from_ne_bytes(x).to_be_bytes()),
        _ => to.copy_from_slice(from),
    }
    Ok(())
}

/// Integers of up to 8 bytes that are narrower in the file. The host is little-endian.
fn resize(
    direction: Direction,
    Scalar { number, native, file }: Scalar,
    from: &[u8],
    to: &mut [u8],
) -> Result {
    let extend = |value: u64, size: usize| {
        let spare = 64 - 8 * size;
        if number == Number::Signed {
            ((value << spare) as i64 >> spare) as u64
        } else {
            value << spare >> spare
        }
    };
    let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
    if direction == Direction::Read {
        for (from, to) in from.chunks(file).zip(to.chunks_mut(native)) {
            to.copy_from_slice(&extend(from.iter().fold(0, append), file).to_le_bytes()[..native]);
        }
        return Ok(());
    }
    for (from, to) in from.chunks(native).zip(to.chunks_mut(file)) {
        let value = extend(from.iter().rev().fold(0, append), native);
        if extend(value, file) != value {
            let value = if number == Number::Signed { i128::from(value as i64) } else { value.into() };
            let why = format!("{value} does not fit the {file} bytes that its type has in external32");
            return Err(Error::Conversion(why.into()));
        }
        to.copy_from_slice(&value.to_be_bytes()[8 - file..]);
    }
    Ok(())
}

// Both formats have a sign and 15 bits of exponent. Binary128 then has 112 bits of fraction, and the
// x87's has an explicit integer bit and 63.
const DROPPED: u32 = 112 - 63;
const INTEGER_BIT: u128 = 1 << 63;
const EXPONENT: u128 = 0x7fff;

fn quad_from_x87(bits: u128) -> u128 {
    (bits >> 64 & 0xffff) << 112 | (bits & (INTEGER_BIT - 1)) << DROPPED
}

fn x87_from_quad(bits: u128) -> u128 {
    let (sign, magnitude) = (bits >> 127, bits & (u128::MAX >> 1));
    let rounded = if magnitude > EXPONENT << 112 {
        // A NaN stays one, even if its payload is all in the dropped bits.
        magnitude >> DROPPED | INTEGER_BIT >> 1
    } else {
        // To nearest, and ties to even. A carry goes on into the exponent.
        (magnitude + (1 << (DROPPED - 1)) - 1 + (magnitude >> DROPPED & 1)) >> DROPPED
    };
    let exponent = rounded >> 63;
    sign << 79 | exponent << 64 | if exponent == 0 { 0 } else { INTEGER_BIT } | rounded & (INTEGER_BIT - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary128_rounds_to_the_nearest_long_double() {
        let (one, x87_one, half) = (0x3fff << 112, 0x3fff << 64 | INTEGER_BIT, 1 << (DROPPED - 1));
        let infinity = EXPONENT << 64 | INTEGER_BIT;
        for (quad, x87) in [
            (one + half, x87_one),
            (one + half + 1, x87_one + 1),
            (one + 3 * half, x87_one + 2),
            (one - 1, x87_one),
            ((1 << 112) - 1, 1 << 64 | INTEGER_BIT),
            ((EXPONENT << 112) - 1, infinity),
            ((EXPONENT << 112) + 1, infinity | INTEGER_BIT >> 1),
            (1 << 127, 1 << 79),
        ] {
            assert_eq!(x87_from_quad(quad), x87, "{quad:#x}");
            assert_eq!(x87_from_quad(quad_from_x87(x87)), x87);
        }
    }
}
