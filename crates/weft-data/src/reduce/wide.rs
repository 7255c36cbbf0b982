//! The floating-point types that C has and stable Rust lacks.

use std::arch::asm;
use std::cmp::Ordering;
use std::mem::transmute;

use super::number::Ring;

#[cfg(target_arch = "aarch64")]
pub(super) use Quad as LongDouble;
#[cfg(target_arch = "x86_64")]
pub(super) use x87::Extended as LongDouble;

/// IEEE binary128.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(u128);

// The compiler's run-time library has these. Rust cannot spell their signatures, so assembly calls them.
unsafe extern "C" {
    fn __addtf3();
    fn __subtf3();
    fn __multf3();
}

macro_rules! quad_operation {
    ($name:ident, $routine:ident) => {
        fn $name(self, other: Self) -> Self {
            #[cfg(target_arch = "aarch64")]
            use std::arch::aarch64::uint64x2_t as Register;
            #[cfg(target_arch = "x86_64")]
            use std::arch::x86_64::__m128i as Register;
            // SAFETY: the C convention passes and returns a binary128 in the first vector registers, all
            // that the routine may change is declared, and any 16 bytes are valid in either type.
            unsafe {
                let [mut a, b] = transmute::<[Quad; 2], [Register; 2]>([self, other]);
                #[cfg(target_arch = "x86_64")]
                asm!("call {}", sym $routine, inout("xmm0") a, in("xmm1") b, clobber_abi("C"));
                #[cfg(target_arch = "aarch64")]
                asm!("bl {}", sym $routine, inout("v0") a, in("v1") b, clobber_abi("C"));
                transmute::<Register, Quad>(a)
            }
        }
    };
}

impl Ring for Quad {
    quad_operation!(plus, __addtf3);
    quad_operation!(minus, __subtf3);
    quad_operation!(times, __multf3);
}

/// Gives a sign-and-magnitude format the order of its values. Its bits from `$sign` down are the sign, the
/// exponent and the significand; a magnitude above `$infinity` is a NaN.
macro_rules! ordered {
    ($type:ty, $sign:expr, $infinity:expr) => {
        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                let key = |bits: u128| {
                    let magnitude = (bits & ((1 << $sign) - 1)) as i128;
                    (magnitude <= $infinity).then_some(if bits >> $sign & 1 == 1 {
                        -magnitude
                    } else {
                        magnitude
                    })
                };
                Some(key(self.0)?.cmp(&key(other.0)?))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other) == Some(Ordering::Equal)
            }
        }
    };
}

ordered!(Quad, 127, 0x7fff << 112);

#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::{Ordering, Ring, asm};

    /// The x87's 80 bits, and 48 that mean nothing.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct Extended(u128);

    macro_rules! operation {
        ($name:ident, $instruction:literal) => {
            fn $name(self, other: Self) -> Self {
                let mut result = Extended(0);
                // SAFETY: it reads two values and writes a third, and leaves the x87 stack empty.
                unsafe {
                    asm!(
                        "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", $instruction, "fstp tbyte ptr [{result}]",
                        a = in(reg) &self, b = in(reg) &other, result = in(reg) &mut result,
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                        options(nostack),
                    );
                }
                result
            }
        };
    }

    impl Ring for Extended {
        operation!(plus, "faddp st(1), st");
        operation!(minus, "fsubp st(1), st");
        operation!(times, "fmulp st(1), st");
    }

    ordered!(Extended, 79, 0xffff << 63);
}
