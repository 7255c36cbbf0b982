//! Reduction kernels against arithmetic done one element at a time.

use fastrand::Rng;
use half::{bf16, f16};
use weft_data::Element::{self, *};
use weft_data::{Kernel, Op};

const ARITHMETIC: [Op; 4] = [Op::Sum, Op::Product, Op::Min, Op::Max];
const LOGICAL: [Op; 3] = [Op::LogicalAnd, Op::LogicalOr, Op::LogicalXor];
const BITWISE: [Op; 3] = [Op::BitAnd, Op::BitOr, Op::BitXor];
const LOCATING: [Op; 2] = [Op::MinLoc, Op::MaxLoc];

fn allowed(element: Element) -> Vec<Op> {
    match element {
        F16 | BF16 | F32 | F64 | LongDouble | F128 => ARITHMETIC.into(),
        Bool => LOGICAL.into(),
        Byte => BITWISE.into(),
        _ if component(element).is_some() => vec![Op::Sum, Op::Product],
        _ if element.pair().is_some() => LOCATING.into(),
        _ => [&ARITHMETIC[..], &LOGICAL, &BITWISE].concat(),
    }
}

fn component(complex: Element) -> Option<Element> {
    let all = [(C16, F16), (C32, F32), (C64, F64), (CLongDouble, LongDouble), (C128, F128)];
    all.into_iter().find(|pair| pair.0 == complex).map(|pair| pair.1)
}

/// The bytes of a number that `element` can hold, rounded if it is a narrow float.
fn encode(element: Element, value: f64) -> Vec<u8> {
    let (sign, fraction) = (u128::from(value.is_sign_negative()), u128::from(value.to_bits() << 12));
    let exponent = if value == 0.0 { 0 } else { u128::from(value.to_bits() >> 52 & 0x7ff) + 16383 - 1023 };
    let bits = match element {
        F16 => f16::from_f64(value).to_bits().into(),
        BF16 => bf16::from_f64(value).to_bits().into(),
        F32 => (value as f32).to_bits().into(),
        F64 => value.to_bits().into(),
        LongDouble if cfg!(target_arch = "x86_64") => {
            sign << 79 | exponent << 64 | u128::from(value != 0.0) << 63 | fraction >> 1
        }
        LongDouble | F128 => sign << 127 | exponent << 112 | fraction << 48,
        _ => value as i128 as u128,
    };
    bits.to_le_bytes()[..element.size()].into()
}

/// Two random operands and their result.
fn sample(rng: &mut Rng, op: Op, element: Element) -> [Vec<u8>; 3] {
    let [a, b, c, d] = [(); 4].map(|()| f64::from(rng.i8(-9..10)));
    if let Some((value, index)) = element.pair() {
        let right_wins = if a == c { d < b } else { (c < a) == (op == Op::MinLoc) };
        return [(a, b), (c, d), if right_wins { (c, d) } else { (a, b) }]
            .map(|(v, i)| [encode(value, v), encode(index, i)].concat());
    }
    if let Some(part) = component(element) {
        let result = if op == Op::Sum { (a + c, b + d) } else { (a * c - b * d, a * d + b * c) };
        return [(a, b), (c, d), result].map(|(re, im)| [encode(part, re), encode(part, im)].concat());
    }
    if allowed(element) == ARITHMETIC {
        let [a, b] = [(); 2].map(|()| f64::from(rng.i8(..)) / f64::from(1 << rng.u8(..6)));
        let result = [a + b, a * b, a.min(b), a.max(b)][op as usize];
        return [a, b, result].map(|value| encode(element, value));
    }

    // Integers are held in the top bits, where their order does not depend on their width.
    let unused = 128 - 8 * element.size();
    let [a, b] = [(); 2].map(|()| if rng.u8(..4) == 0 { 0 } else { rng.u128(..) >> unused });
    let signed = matches!(element, I8 | I16 | I32 | I64 | I128);
    let key = |value: &u128| (value << unused) ^ (u128::from(signed) << 127);
    let result = match op {
        Op::Sum => a.wrapping_add(b),
        Op::Product => a.wrapping_mul(b),
        Op::Min => std::cmp::min_by_key(a, b, key),
        Op::Max => std::cmp::max_by_key(a, b, key),
        Op::LogicalAnd => (a != 0 && b != 0).into(),
        Op::LogicalOr => (a != 0 || b != 0).into(),
        Op::LogicalXor => ((a != 0) != (b != 0)).into(),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        _ => a ^ b,
    };
    [a, b, result].map(|value| value.to_le_bytes()[..element.size()].into())
}

/// Applies a kernel at random alignments, with the output in array number `out` of left, right and a third.
fn apply(rng: &mut Rng, kernel: Kernel, left: &[u8], right: &[u8], out: usize) -> Vec<u8> {
    let skips = [(); 3].map(|()| rng.usize(..64));
    let inputs = [left, right, &vec![0xee; left.len()]];
    let mut arrays = [0, 1, 2].map(|i| [&vec![0xee; skips[i]], inputs[i], &[0xee; 64]].concat());
    let starts = [0, 1, 2].map(|i| arrays[i][skips[i]..].as_mut_ptr());
    // SAFETY: each array holds `left.len()` bytes from its start.
    unsafe { kernel.apply(starts[0], starts[1], starts[out], left.len()) };
    let result = arrays[out].drain(skips[out]..skips[out] + left.len()).collect();
    assert!(arrays[out].iter().all(|&byte| byte == 0xee), "nothing is written around the output");
    result
}

#[test]
fn exactly_the_standard_pairs_have_kernels() {
    for element in Element::ALL {
        for op in [&ARITHMETIC[..], &LOGICAL, &BITWISE, &LOCATING].concat() {
            assert_eq!(
                Kernel::find(op, element).is_some(),
                allowed(element).contains(&op),
                "{op:?} {element:?}"
            );
        }
    }
}

#[test]
fn every_kernel_agrees_with_the_model_in_place_and_unaligned() {
    let mut rng = Rng::with_seed(2);
    for element in Element::ALL {
        for op in allowed(element) {
            for count in [0, 1, 3, 17, 64, 333] {
                let samples: Vec<_> = (0..count).map(|_| sample(&mut rng, op, element)).collect();
                let [left, right, expected] = [0, 1, 2]
                    .map(|i| samples.iter().flat_map(|sample| sample[i].clone()).collect::<Vec<u8>>());
                for out in 0..3 {
                    let result = apply(&mut rng, Kernel::find(op, element).unwrap(), &left, &right, out);
                    assert_eq!(result, expected, "{op:?} of {count} {element:?} into array {out}");
                }
            }
        }
    }
}

#[test]
fn rounding_does_not_depend_on_position() {
    let mut rng = Rng::with_seed(3);
    for (element, part) in [(F16, F16), (BF16, BF16), (F32, F32), (F64, F64), (C32, F32), (C64, F64)] {
        for op in allowed(element) {
            let kernel = Kernel::find(op, element).unwrap();
            let [left, right] =
                [(); 2].map(|()| (0..602).flat_map(|_| encode(part, rng.f64() - 0.5)).collect::<Vec<_>>());
            let pairs = left.chunks(element.size()).zip(right.chunks(element.size()));
            let singly: Vec<u8> = pairs.flat_map(|(a, b)| apply(&mut rng, kernel, a, b, 2)).collect();
            assert_eq!(apply(&mut rng, kernel, &left, &right, 0), singly, "{op:?} {element:?}");
        }
    }
}

#[test]
fn wide_floats_keep_digits_that_a_double_loses() {
    let mut rng = Rng::with_seed(4);
    for element in [LongDouble, F128] {
        let (sum, tiny) = (Kernel::find(Op::Sum, element).unwrap(), encode(element, 0.5f64.powi(60)));
        let near_one = apply(&mut rng, sum, &encode(element, 1.0), &tiny, 2);
        assert_eq!(apply(&mut rng, sum, &near_one, &encode(element, -1.0), 2), tiny);
    }
}
