//! The sizes at which a case runs. They are drawn at random, so that no library can be tuned to them.

use std::ops::RangeInclusive;

use super::cases::Case;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Sizes {
    /// Sizes in bytes, or ranges to draw them from: 8,4K,1M..64M
    #[arg(long = "sizes", value_name = "A,B..C", value_delimiter = ',', default_value = "1..64M")]
    #[arg(value_parser = parse_range)]
    ranges: Vec<RangeInclusive<u64>>,
    /// How many sizes each case draws from a range
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..=1000))]
    draws: u32,
    /// The same seed draws the same sizes
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

impl Sizes {
    /// In ascending order. Each draw has an equal share of the logarithmic scale to itself.
    pub fn of(&self, case: &Case) -> Vec<u64> {
        if case.smallest == case.largest {
            return vec![case.smallest];
        }
        let seed = case.name.bytes().fold(self.seed, |seed, byte| seed.wrapping_mul(257) ^ u64::from(byte));
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sizes = Vec::new();
        for range in &self.ranges {
            let (low, high) = (case.smallest.max(*range.start()), case.largest.min(*range.end()));
            for draw in (0..self.draws).filter(|_| low <= high) {
                let share = (f64::from(draw) + random.f64()) / f64::from(self.draws);
                let size = (low as f64 * (high as f64 / low as f64).powf(share)).round() as u64;
                sizes.push(size.clamp(low, high) / case.step * case.step);
            }
        }
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }
}

fn parse_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let range = parse_size(low).zip(parse_size(high)).map(|(low, high)| low..=high);
    range.filter(|range| !range.is_empty()).ok_or("a size is from 1 to 64M, and a range goes upwards".into())
}

fn parse_size(text: &str) -> Option<u64> {
    weft_machine::parse_size(text).ok().map(|size| size as u64).filter(|size| (1..=64 << 20).contains(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(step: u64, largest: u64) -> Case {
        Case::parse("mpi", &format!("case a b plain {step} {step} {largest} 0 µs A title")).unwrap()
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        assert_eq!(parse_range(" 4 KiB..1m"), Ok(4096..=1 << 20));
        assert_eq!(parse_range("88"), Ok(88..=88));
        for bad in ["", "0", "65M", "9..8", "1..", "-4", "4x", "99999999999999999M", "é"] {
            assert!(parse_range(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn draws_fit_the_case_cover_its_range_and_follow_the_seed() {
        for seed in 0..200 {
            let sizes = |seed| Sizes { ranges: vec![1..=64 << 20], draws: 6, seed }.of(&case(88, 88 << 12));
            let drawn = sizes(seed);
            assert!(drawn.iter().all(|size| size % 88 == 0 && (88..=88 << 12).contains(size)), "{drawn:?}");
            assert!(drawn[0] <= 88 << 2 && drawn[drawn.len() - 1] >= 88 << 10, "{drawn:?}");
            assert_eq!(drawn, sizes(seed));
            assert_ne!(drawn, sizes(seed + 1));
        }
    }

    #[test]
    fn a_given_size_is_rounded_down_to_whole_elements_or_left_out() {
        let sizes = Sizes { ranges: vec![4..=4, 100..=100, 5000..=5000], draws: 6, seed: 1 };
        assert_eq!(sizes.of(&case(8, 4096)), [96]);
    }
}
