//! Medians over the rounds, and Weft's ratio to the best other library for each figure.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cases::Case;
use super::records::{Placement, Record};

#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    /// Weft first.
    pub libraries: Vec<&'a str>,
    pub cases: Vec<&'a Case>,
    /// In the order of the cases, then by ranks, size, pair and placement.
    pub rows: Vec<Row<'a>>,
    pub geometric_mean: Option<f64>,
    pub failures: Vec<Failure<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Row<'a> {
    #[serde(serialize_with = "name_only")]
    pub case: &'a Case,
    pub ranks: u32,
    pub bytes: u64,
    pub pair: Option<(u32, u32)>,
    pub placement: Placement,
    /// One for each library.
    pub values: Vec<Option<f64>>,
    /// The bare hand-off around Weft's samples.
    pub hand_off: Option<f64>,
    /// The other library with the lowest figure.
    pub best: Option<usize>,
    /// Its figure divided by Weft's.
    pub ratio: Option<f64>,
    /// The library that is best in the other placement has no sample in this one, so the ratio may flatter.
    pub doubtful: bool,
}

fn name_only<S: serde::Serializer>(case: &&Case, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&case.name)
}

#[derive(Debug, Serialize)]
pub struct Failure<'a> {
    pub library: &'a str,
    pub case: &'a str,
    pub ranks: u32,
    pub bytes: u64,
    pub reason: &'a str,
}

impl<'a> Comparison<'a> {
    pub fn new(subject: &'a str, records: impl Iterator<Item = &'a Record>) -> Self {
        let (mut libraries, mut cases, mut failures) = (vec![subject], Vec::<&Case>::new(), Vec::new());
        let mut samples = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            let library = place(&mut libraries, &record.library, |known| *known == record.library);
            let case = place(&mut cases, &record.case, |known| known.name == record.case.name);
            let &Record { ranks, bytes, .. } = record;
            for figure in &record.figures {
                let key = (case, ranks, bytes, figure.pair, figure.placement);
                samples.entry(key).or_default().push((library, figure));
            }
            let (library, case) = (libraries[library], &record.case.name);
            failures.extend(record.failure.iter().map(|reason| Failure {
                library,
                case,
                ranks,
                bytes,
                reason,
            }));
        }

        let row =
            |((case, ranks, bytes, pair, placement), samples): (_, Vec<(usize, &super::records::Figure)>)| {
                let case: &Case = cases[case];
                let of =
                    |library| samples.iter().filter(move |sample| sample.0 == library).map(|sample| sample.1);
                let values: Vec<_> =
                    (0..libraries.len()).map(|it| median(of(it).map(|it| it.value))).collect();
                let rivals =
                    values.iter().enumerate().skip(1).filter_map(|(at, value)| Some((at, (*value)?)));
                let best = rivals.filter(|_| case.is_cost()).min_by(|a, b| a.1.total_cmp(&b.1));
                let ratio = best.zip(values[0]).map(|((_, best), own)| best / own);
                let ratio = ratio.filter(|ratio| ratio.is_normal() && *ratio > 0.0);
                let (best, hand_off) = (best.map(|best| best.0), median(of(0).filter_map(|it| it.hand_off)));
                Row { case, ranks, bytes, pair, placement, values, hand_off, best, ratio, doubtful: false }
            };
        let mut rows: Vec<_> = samples.into_iter().map(row).collect();
        for placements in rows.chunk_by_mut(Row::same_point) {
            let bests: Vec<_> = placements.iter().filter_map(|row| row.best).collect();
            for row in placements {
                row.doubtful = bests.iter().any(|&best| row.values[best].is_none());
            }
        }
        Self { geometric_mean: geometric_mean(&rows), libraries, cases, rows, failures }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.iter().all(|row| row.values[0].is_none()) && self.failures.is_empty()
    }

    /// The rows of each case and number of ranks.
    pub fn series(&self) -> impl Iterator<Item = &[Row<'a>]> {
        self.rows.chunk_by(|a, b| a.case.name == b.case.name && a.ranks == b.ranks)
    }
}

impl Row<'_> {
    /// Whether two rows differ only in placement.
    pub fn same_point(&self, other: &Self) -> bool {
        (&self.case.name, self.ranks, self.bytes, self.pair)
            == (&other.case.name, other.ranks, other.bytes, other.pair)
    }

    /// The ratio, if it belongs in a mean. A matrix would count one case many times.
    pub fn counted(&self) -> Option<f64> {
        self.ratio.filter(|_| !self.doubtful && self.pair.is_none())
    }

    /// In GB/s, for a case that has one.
    pub fn bandwidth(&self, library: usize) -> Option<f64> {
        let moved = self.bytes as f64 * f64::from(self.case.crossings);
        self.values[library].filter(|_| moved > 0.0).map(|microseconds| moved / microseconds / 1e3)
    }
}

/// The index of an item in a list, to which it is added if it is new.
fn place<T>(list: &mut Vec<T>, item: T, is_it: impl Fn(&T) -> bool) -> usize {
    list.iter().position(is_it).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

pub fn geometric_mean<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> Option<f64> {
    let logarithms: Vec<_> = rows.into_iter().filter_map(Row::counted).map(f64::ln).collect();
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

#[cfg(test)]
pub mod tests {
    use super::super::Memory;
    use super::super::records::Figure;
    use super::Placement::{Far, Near};
    use super::*;

    pub fn record(library: &str, bytes: u64, placement: Placement, value: f64) -> Record {
        Record {
            library: library.into(),
            rival: library != "Weft",
            case: Case::parse("mpi", "case send messages plain 1 1 4096 2 µs Send").unwrap(),
            memory: Memory::Malloc,
            ranks: 2,
            bytes,
            round: 0,
            figures: vec![Figure { placement, value, hand_off: None, pair: None }],
            failure: None,
        }
    }

    #[test]
    fn each_median_meets_the_best_rival_in_its_own_placement() {
        let weft = [(8, Near, 1.0), (8, Near, 9.0), (8, Near, 2.0), (8, Far, 10.0), (64, Far, 1.0)];
        let mut records =
            weft.map(|(bytes, placement, value)| record("Weft", bytes, placement, value)).to_vec();
        records.extend([record("a", 8, Near, 8.0), record("a", 8, Far, 90.0), record("a", 64, Far, 8.0)]);
        records.extend([record("b", 8, Near, 4.0), record("b", 64, Far, 16.0)]);
        let comparison = Comparison::new("Weft", records.iter());
        let rows: Vec<_> = comparison.rows.iter().map(|row| (row.best, row.ratio, row.doubtful)).collect();
        assert_eq!(
            rows,
            [(Some(2), Some(2.0), false), (Some(1), Some(9.0), true), (Some(1), Some(8.0), false)]
        );
        assert!((comparison.geometric_mean.unwrap() - 4.0).abs() < 1e-9);
    }
}
