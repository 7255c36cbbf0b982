//! Copies whose speed matters: the very short, and those between cores.

use std::ptr;

/// The longest copy that [`short`] makes.
pub const SHORT: usize = 64;

/// Copies up to [`SHORT`] bytes with a few overlapping moves and no call.
///
/// # Safety
/// As for [`ptr::copy`], and `len` is at most [`SHORT`].
#[inline(always)]
pub unsafe fn short(from: *const u8, to: *mut u8, len: usize) {
    /// Copies the first and the last `N` bytes, which is all of them for `N <= len <= 2 * N`.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: `N <= len`, so both pieces lie inside the caller's ranges.
        unsafe {
            let (first, last) = (from.cast::<[u8; N]>().read(), from.add(len - N).cast::<[u8; N]>().read());
            to.cast::<[u8; N]>().write(first);
            to.add(len - N).cast::<[u8; N]>().write(last);
        }
    }
    // SAFETY: each arm has `N <= len`.
    unsafe {
        if len >= 16 {
            if len > 32 { ends::<32>(from, to, len) } else { ends::<16>(from, to, len) }
        } else if len >= 8 {
            ends::<8>(from, to, len);
        } else if len >= 4 {
            ends::<4>(from, to, len);
        } else if len >= 2 {
            ends::<2>(from, to, len);
        } else if len == 1 {
            *to = *from;
        }
    }
}

/// Copies bytes of which one side was last touched by another core.
///
/// A vector store first fetches the line that it is about to overwrite from the other core's cache.
/// The string instruction claims whole lines without fetching them, which is three to four times
/// faster between cores that share no cache. The C library does not always choose it.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn between_cores(from: *const u8, to: *mut u8, len: usize) {
    if len <= SHORT {
        // SAFETY: the caller's contract, and the length was just checked.
        return unsafe { short(from, to, len) };
    }
    #[cfg(target_arch = "x86_64")]
    if len >= 1024 {
        // SAFETY: the instruction touches just the caller's two ranges; the direction flag is clear.
        return unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _,
                options(nostack, preserves_flags),
            );
        };
    }
    // SAFETY: the caller's contract.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

/// Copies part of a message that is too long to stay in the caches, without pushing other data out of them.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
pub unsafe fn past_caches(from: *const u8, to: *mut u8, len: usize) {
    let head = if cfg!(target_arch = "x86_64") { to.align_offset(64).min(len) } else { len };
    let tail = len - (len - head) % 64;
    // SAFETY: the three parts are the caller's ranges, and the middle one is made of whole lines of `to`.
    unsafe {
        between_cores(from, to, head);
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            for at in (head..tail).step_by(64) {
                for at in [at, at + 16, at + 32, at + 48] {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            }
            _mm_sfence();
        }
        short(from.add(tail), to.add(tail), len - tail);
    }
}

/// As [`between_cores`], but a single word is stored once, and not by two overlapping moves. Otherwise
/// a flag that its owner sees and resets at once could be set again.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn words(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's contract. Each arm moves exactly `len` bytes.
    unsafe {
        match len {
            8 => to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned()),
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            2 => to.cast::<u16>().write_unaligned(from.cast::<u16>().read_unaligned()),
            _ => between_cores(from, to, len),
        }
    }
}

/// Starts fetching the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// As [`prefetch`], and takes the line away from other cores.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: as for `prefetch`. Processors that lack this instruction treat it as no operation.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_exactly() {
        let from: Vec<u8> = (0..3000).map(|i| (i % 251) as u8 + 1).collect();
        for (len, copy) in
            (0..2100).flat_map(|len| [super::words, super::past_caches].map(|copy| (len, copy)))
        {
            let mut to = vec![0; len + 2];
            // SAFETY: both vectors hold `len` bytes past the offsets.
            unsafe { copy(from[3..].as_ptr(), to[1..].as_mut_ptr(), len) };
            assert_eq!(to, [&[0], &from[3..3 + len], &[0]].concat());
        }
    }
}
