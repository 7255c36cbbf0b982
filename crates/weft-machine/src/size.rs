//! Sizes in bytes, as the kernel and users write them.

/// Text that is not a size.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a number of bytes, such as 1048576, 512M or 1.5G")]
pub struct SizeError;

/// Reads a number, whole or not, with an optional K, M, G or T for a power of 1024, and rounds it up.
/// As OpenSHMEM asks, whatever follows that letter is ignored, so `64MB` and `64MiB` are `64M`.
pub fn parse_size(text: &str) -> Result<usize, SizeError> {
    let text = text.trim().to_ascii_lowercase();
    let (number, suffix) = text.split_at(text.find(['b', 'k', 'm', 'g', 't']).unwrap_or(text.len()));
    let power = suffix.chars().next().and_then(|letter| "bkmgt".find(letter)).unwrap_or(0);
    let bytes = number.trim_end().parse::<f64>().map_err(|_| SizeError)? * (1u64 << (10 * power)) as f64;
    (0.0..isize::MAX as f64).contains(&bytes).then_some(bytes.ceil() as usize).ok_or(SizeError)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [
            ("0", 0),
            ("4096", 4096),
            ("20m", 20 << 20),
            ("20kk", 20 << 10),
            (" 64 MiB\r", 64 << 20),
            (".5G", 1 << 29),
            ("3.1M", 3250586),
            ("1e3", 1000),
            ("2T", 2 << 40),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "-1", "1x", "1,5G", "nan", "inf", "1e30", "9999999T"] {
            assert_eq!(parse_size(text), Err(SizeError), "{text}");
        }
    }

    #[test]
    fn no_text_panics() {
        let (mut random, letters) =
            (fastrand::Rng::with_seed(1), ['0', '9', '.', 'e', '-', 'K', 't', ' ', 'İ']);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..8)).filter_map(|_| random.choice(letters)).collect();
            assert!(parse_size(&text).ok().is_none_or(|bytes| bytes <= isize::MAX as usize));
        }
    }
}
