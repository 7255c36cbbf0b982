//! What each operation does to two elements.

use half::{bf16, f16};

/// An operation on a `T`, for which every pattern of bits is a value and which has no padding.
pub(super) trait Combine<T: Copy> {
    fn combine(left: T, right: T) -> T;
}

/// Addition and multiplication, wrapping for integers.
pub(super) trait Ring: Copy {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! rings {
    ($($type:ty),+: $plus:path, $minus:path, $times:path) => {$(
        impl Ring for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

rings!(u8, u16, u32, u64, u128: Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
rings!(f16, bf16, f32, f64: std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul);

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T>(T, T);

/// A value and its index, packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Located<V, I>(V, I);

macro_rules! operations {
    ($($name:ident [$($generics:tt)*] |$left:ident, $right:ident: $type:ty| $body:expr;)+) => {$(
        pub(super) struct $name;
        impl<$($generics)*> Combine<$type> for $name {
            #[inline(always)]
            fn combine($left: $type, $right: $type) -> $type {
                $body
            }
        }
    )+};
}

operations! {
    Sum [T: Ring] |a, b: T| a.plus(b);
    Product [T: Ring] |a, b: T| a.times(b);
    Min [T: Copy + PartialOrd] |a, b: T| if b < a { b } else { a };
    Max [T: Copy + PartialOrd] |a, b: T| if b > a { b } else { a };
    LogicalAnd [T: Copy + PartialEq + From<bool>] |a, b: T| (truth(a) & truth(b)).into();
    LogicalOr [T: Copy + PartialEq + From<bool>] |a, b: T| (truth(a) | truth(b)).into();
    LogicalXor [T: Copy + PartialEq + From<bool>] |a, b: T| (truth(a) ^ truth(b)).into();
    BitAnd [] |a, b: u8| a & b;
    BitOr [] |a, b: u8| a | b;
    BitXor [] |a, b: u8| a ^ b;
    MinLoc [V: Copy + PartialOrd, I: Copy + PartialOrd] |a, b: Located<V, I>| best(a, b, V::lt);
    MaxLoc [V: Copy + PartialOrd, I: Copy + PartialOrd] |a, b: Located<V, I>| best(a, b, V::gt);
}

impl<T: Ring> Combine<Complex<T>> for Product {
    #[inline(always)]
    fn combine(Complex(a, b): Complex<T>, Complex(c, d): Complex<T>) -> Complex<T> {
        Complex(a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c)))
    }
}

#[inline(always)]
fn truth<T: PartialEq + From<bool>>(value: T) -> bool {
    value != false.into()
}

/// The better value, or of equal values the one with the lower index.
#[inline(always)]
fn best<V: Copy + PartialOrd, I: Copy + PartialOrd>(
    left: Located<V, I>,
    right: Located<V, I>,
    better: impl Fn(&V, &V) -> bool,
) -> Located<V, I> {
    let (Located(a, i), Located(b, j)) = (left, right);
    if better(&b, &a) || (b == a && j < i) { right } else { left }
}
