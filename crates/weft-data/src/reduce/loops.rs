//! The loops that apply an operation to arrays.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::number::Combine;

/// Its contract is that of `Kernel::apply`.
pub(super) type Loop = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, bytes: usize);

/// A loop for elements that gain nothing from wider vectors.
pub(super) fn scalar<T: Copy, Op: Combine<T>>() -> Loop {
    baseline::<T, Op>
}

/// A loop at the widest vectors that this processor has.
pub(super) fn vector<T: Copy, Op: Combine<T>>() -> Loop {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            return avx512::<T, Op>;
        }
        if has!("avx2") {
            return avx2::<T, Op>;
        }
    }
    baseline::<T, Op>
}

macro_rules! widths {
    ($($(#[$attribute:meta])* $name:ident;)+) => {$(
        $(#[$attribute])*
        unsafe fn $name<T: Copy, Op: Combine<T>>(left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
            // SAFETY: by the contract of a `Loop`.
            unsafe { combine::<T, Op>(left.cast(), right.cast(), out.cast(), bytes / size_of::<T>()) }
        }
    )+};
}

widths! {
    baseline;
    #[cfg(target_arch = "x86_64")] #[target_feature(enable = "avx2")] avx2;
    #[cfg(target_arch = "x86_64")] #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")] avx512;
}

/// The compiler guards a vector loop with a test that arrays do not overlap. Spelling out the two cases
/// in which they are the same array gives those vector loops too.
///
/// # Safety
/// As for a `Loop`, over `count` elements.
#[inline(always)]
unsafe fn combine<T: Copy, Op: Combine<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    // SAFETY: each case names the same three arrays.
    unsafe {
        if std::ptr::eq(out, left) {
            each::<T, Op>(out, right, out, count)
        } else if std::ptr::eq(out, right) {
            each::<T, Op>(left, out, out, count)
        } else {
            each::<T, Op>(left, right, out, count)
        }
    }
}

/// # Safety
/// As for `combine`.
#[inline(always)]
unsafe fn each<T: Copy, Op: Combine<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    for index in 0..count {
        // SAFETY: the index is within all three arrays, and any bits are a `T`.
        unsafe {
            let result = Op::combine(left.add(index).read_unaligned(), right.add(index).read_unaligned());
            out.add(index).write_unaligned(result);
        }
    }
}

/// A loop over `f16` that works in `f32`, since converting in batches uses the processor's instructions.
/// Rounding twice is harmless: `f32` has more than twice the digits.
pub(super) fn halves<Op: Combine<f32>>() -> Loop {
    const BATCH: usize = 128;
    |left, right, out, bytes| {
        let (mut narrow, mut a, mut b) = ([f16::ZERO; BATCH], [0.0; BATCH], [0.0; BATCH]);
        for start in (0..bytes).step_by(2 * BATCH) {
            let count = BATCH.min((bytes - start) / 2);
            let (narrow, a, b) = (&mut narrow[..count], &mut a[..count], &mut b[..count]);
            for (input, wide) in [(left, &mut *a), (right, &mut *b)] {
                // SAFETY: the batch lies within the input, by the contract of a `Loop`.
                unsafe { input.add(start).copy_to_nonoverlapping(narrow.as_mut_ptr().cast(), 2 * count) };
                narrow.convert_to_f32_slice(wide);
            }
            a.iter_mut().zip(b).for_each(|(a, b)| *a = Op::combine(*a, *b));
            narrow.convert_from_f32_slice(a);
            // SAFETY: the batch lies within the output, by the contract of a `Loop`.
            unsafe { out.add(start).copy_from_nonoverlapping(narrow.as_ptr().cast(), 2 * count) };
        }
    }
}
