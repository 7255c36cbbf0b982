//! The numbers of `codes.h` and `constants.h`, and what they are to the engine.

use weft_data::{Element, Op};
use weft_engine::Update;

pub const SIZE: u32 = 0xff;
const SIGNED: u32 = 0x100;
pub const FLOAT: u32 = 0x200;
pub const BRAIN: u32 = 0x400;

pub const SUM: u32 = 0;
const FETCH: u32 = 7;
pub const SWAP: u32 = 8;

pub const BROADCAST: u32 = 0;
pub const FCOLLECT: u32 = 1;
pub const ALLTOALL: u32 = 2;

pub const SIGNAL_SET: i32 = 9;
pub const SIGNAL_ADD: i32 = 10;
pub const COMPARISONS: i32 = 6;

const OPS: [Op; 7] = [Op::Sum, Op::BitAnd, Op::BitOr, Op::BitXor, Op::Product, Op::Min, Op::Max];

pub fn update(op: u32) -> Update {
    match op {
        ..FETCH => Update::Combine(OPS[op as usize]),
        FETCH => Update::Keep,
        SWAP => Update::Replace,
        _ => Update::CompareSwap,
    }
}

pub fn reduction(op: u32, element: u32) -> (Op, Element) {
    use Element::*;
    let width = (element & SIZE).trailing_zeros() as usize;
    let element = match (element & !SIZE, op & SIGNED) {
        (FLOAT, _) if width == 4 => return (Op::MaxLoc, DoubleDouble),
        (FLOAT, _) => [F16, F32, F64][width - 1],
        (BRAIN, _) => BF16,
        (_, SIGNED) => [I8, I16, I32, I64][width],
        _ => [U8, U16, U32, U64][width],
    };
    (OPS[(op & !SIGNED) as usize], element)
}
