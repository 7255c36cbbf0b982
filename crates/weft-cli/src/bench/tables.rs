//! The report's tables.

use std::collections::BTreeSet;

use super::compare::{Comparison, Row, geometric_mean, median};
use super::records::Placement;
use super::spelling;
use super::table::{Table, round};

/// A ratio from here to 1 is within the noise.
pub const LEVEL: f64 = 0.95;
const MISSING: &str = "–";

/// Beside other libraries, the figures themselves are left out unless they are few or asked for.
pub fn all(comparison: &Comparison, worst_rows: usize, everything: bool) -> Vec<Table> {
    let mut tables = Vec::new();
    let brief = comparison.geometric_mean.is_some() && !everything && comparison.cases.len() > 4;
    for rows in comparison.series() {
        match rows[0].pair {
            Some(_) if !brief => {
                tables.extend((0..comparison.libraries.len()).map(|it| matrix(comparison, rows, it)))
            }
            None if !brief || !rows[0].case.is_cost() => tables.push(figures(comparison, rows)),
            _ => {}
        }
    }
    tables.extend(summaries(comparison, worst_rows));
    tables
}

/// The ratios by case, the lowest ones, the ratios by family, and the failures.
pub fn summaries(comparison: &Comparison, worst_rows: usize) -> impl DoubleEndedIterator<Item = Table> {
    let tables =
        [by_case(comparison), worst(comparison, worst_rows), by_family(comparison), failures(comparison)];
    tables.into_iter().filter(|table| !table.rows.is_empty())
}

pub fn title(rows: &[Row]) -> String {
    let crowded = rows.iter().any(|row| row.placement == Placement::Crowded);
    let Row { case, ranks, .. } = rows[0];
    let name = if case.title == case.name { String::new() } else { format!(" ({})", case.name) };
    format!("{}{name}, {ranks} ranks{}", case.title, if crowded { " on fewer cores" } else { "" })
}

fn figure(value: Option<f64>) -> String {
    value.map_or(MISSING.into(), round)
}

fn ratio(row: &Row) -> String {
    figure(row.ratio) + if row.doubtful && row.ratio.is_some() { "*" } else { "" }
}

/// One case, with a line for each size and the placements side by side.
pub fn figures(comparison: &Comparison, rows: &[Row]) -> Table {
    let (case, libraries) = (rows[0].case, &comparison.libraries);
    let placements: BTreeSet<_> = rows.iter().map(|row| row.placement).collect();
    let (has_bandwidth, has_ratio) = (case.crossings > 0, rows.iter().any(|row| row.ratio.is_some()));
    let line = |point: &[Row]| {
        let cell = |part: &dyn Fn(&Row) -> String| {
            let placed = |&placement| point.iter().find(|row| row.placement == placement);
            placements
                .iter()
                .map(|it| placed(it).map_or(MISSING.into(), part))
                .collect::<Vec<_>>()
                .join(" / ")
        };
        let mut line = vec![point[0].bytes.to_string()];
        line.extend((0..libraries.len()).map(|library| cell(&|row| figure(row.values[library]))));
        line.extend(has_bandwidth.then(|| cell(&|row| figure(row.bandwidth(0)))));
        line.extend(has_ratio.then(|| cell(&ratio)));
        line
    };
    let head = ["bytes"].into_iter().chain(libraries.iter().copied());
    let head = head.chain(has_bandwidth.then_some("Weft, GB/s")).chain(has_ratio.then_some("vs best"));
    let named: Vec<_> =
        placements.iter().filter(|it| **it <= Placement::Far).map(|it| spelling(*it)).collect();
    let cores = if named.is_empty() { String::new() } else { format!(", {} cores", named.join(" / ")) };
    let table = Table::new(
        format!("{}{cores}: {}", title(rows), case.unit),
        head,
        rows.chunk_by(Row::same_point).map(line),
    );
    let floors = rows.iter().filter(|_| case.name == "latency").filter_map(|row| {
        let (floor, placement) = (round(row.hand_off?), spelling(row.placement));
        Some(format!("A bare hand-off of a cache line between {placement} cores takes {floor} µs."))
    });
    floors.fold(table, Table::note)
}

/// A pair's latency, or its bandwidth if the case has one.
pub fn pair_figure(rows: &[Row], library: usize, a: u32, b: u32) -> Option<f64> {
    let pair = Some((a.min(b), a.max(b)));
    let own = rows[rows.partition_point(|row| row.pair < pair)..].iter().take_while(|row| row.pair == pair);
    median(own.filter_map(|row| row.bandwidth(library).or(row.values[library])))
}

pub fn matrix(comparison: &Comparison, rows: &[Row], library: usize) -> Table {
    let ranks = 0..rows[0].ranks;
    let line = |from: u32| {
        let cells = ranks.clone().map(|to| figure(pair_figure(rows, library, from, to)));
        [from.to_string()].into_iter().chain(cells).collect()
    };
    let unit = if rows[0].case.crossings > 0 { "GB/s" } else { &rows[0].case.unit };
    let head = ["rank".to_owned()].into_iter().chain(ranks.clone().map(|rank| rank.to_string()));
    Table::new(
        format!("{}, {}: {unit}", title(rows), comparison.libraries[library]),
        head,
        ranks.clone().map(line),
    )
}

fn lowest<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> Option<f64> {
    rows.into_iter().filter_map(|row| row.ratio).reduce(f64::min)
}

/// A line for each group of rows, worst first, and a column for each number of ranks.
fn grouped<'a>(
    comparison: &'a Comparison,
    kind: &str,
    group: impl Fn(&'a Row) -> &'a str,
    total: bool,
) -> Table {
    let counted: Vec<_> = comparison.rows.iter().filter(|row| row.counted().is_some()).collect();
    let names: BTreeSet<_> = counted.iter().map(|row| group(row)).collect();
    let members = |name| counted.iter().copied().filter(|row| group(row) == name).collect::<Vec<_>>();
    let mut groups: Vec<_> = names.into_iter().map(|name| (name, members(name))).collect();
    let mean = |rows: &[&Row]| geometric_mean(rows.iter().copied()).unwrap_or(0.0);
    groups.sort_by(|a, b| mean(&a.1).total_cmp(&mean(&b.1)));
    groups.extend((total && groups.len() > 1).then(|| ("all", counted.clone())));

    let column = |row: &Row| (row.ranks, row.placement == Placement::Crowded);
    let columns: BTreeSet<_> = counted.iter().map(|row| column(row)).collect();
    let line = |(name, rows): &(&str, Vec<&Row>)| {
        let cell = |&wanted| {
            let rows = || rows.iter().copied().filter(|row| column(row) == wanted);
            let both = geometric_mean(rows()).zip(lowest(rows()));
            both.map_or(MISSING.into(), |(mean, lowest)| format!("{mean:.2} ({lowest:.2})"))
        };
        [(*name).to_owned()].into_iter().chain(columns.iter().map(cell)).collect()
    };
    let head =
        columns.iter().map(|&(ranks, crowded)| format!("{ranks} ranks{}", if crowded { "†" } else { "" }));
    let title = format!("Against the best other library, by {kind}: geometric mean (lowest)");
    let table =
        Table::new(title, [kind.to_owned()].into_iter().chain(head), groups.iter().map(line)).text_columns(1);
    if columns.iter().any(|column| column.1) { table.note("† Ranks outnumbered cores.") } else { table }
}

fn by_case(comparison: &Comparison) -> Table {
    grouped(comparison, "case", |row| &row.case.name, false)
}

fn by_family(comparison: &Comparison) -> Table {
    let counted = || comparison.rows.iter().filter_map(Row::counted);
    grouped(comparison, "family", |row| &row.case.family, true)
        .note(format!(
            "A ratio is the best figure of {} divided by that of {}, so above 1 Weft is ahead.",
            comparison.libraries[1..].join(", "),
            comparison.libraries[0],
        ))
        .note(format!(
            "The geometric mean of {} ratios is {}, and {} are under {LEVEL}.",
            counted().count(),
            figure(comparison.geometric_mean),
            counted().filter(|&ratio| ratio < LEVEL).count(),
        ))
}

fn worst(comparison: &Comparison, most: usize) -> Table {
    let mut rows: Vec<_> =
        comparison.rows.iter().filter_map(|row| Some((row.ratio?, row.best?, row))).collect();
    rows.retain(|(.., row)| row.pair.is_none());
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    rows.truncate(most);
    let line = |&(_, best, row): &(f64, usize, &Row)| {
        let with_unit = |library: usize| format!("{} {}", figure(row.values[library]), row.case.unit);
        let words = [row.case.name.clone(), spelling(row.placement), comparison.libraries[best].into()];
        let numbers =
            [row.ranks.to_string(), row.bytes.to_string(), with_unit(0), with_unit(best), ratio(row)];
        words.into_iter().chain(numbers).collect()
    };
    let head = ["case", "cores", "best other", "ranks", "bytes", "Weft", "other", "ratio"];
    let table = Table::new("The lowest ratios", head, rows.iter().map(line)).text_columns(3);
    if comparison.rows.iter().any(|row| row.doubtful && row.ratio.is_some()) {
        return table
            .note("A ratio with * is in no mean: the library that may be the best had no sample there.");
    }
    table
}

fn failures(comparison: &Comparison) -> Table {
    let lines = comparison.failures.iter().map(|failure| {
        let place = format!("{}, {} bytes, {} ranks", failure.case, failure.bytes, failure.ranks);
        vec![failure.library.into(), place, failure.reason.chars().take(200).collect()]
    });
    Table::new("Failures", ["library", "case", "reason"], lines).text_columns(3)
}

#[cfg(test)]
mod tests {
    use super::super::compare::tests::record;
    use super::Placement::{Crowded, Far, Near};
    use super::*;

    fn markdown(records: &[super::super::records::Record]) -> String {
        all(&Comparison::new("Weft", records.iter()), 20, false).iter().map(Table::markdown).collect()
    }

    #[test]
    fn near_stands_beside_far_and_the_lowest_ratio_comes_first() {
        let records = [("Weft", Near, 2.0), ("Weft", Far, 8.0), ("a|b", Near, 8.0), ("a|b", Far, 4.0)];
        let text =
            markdown(&records.map(|(library, placement, value)| record(library, 4000, placement, value)));
        assert!(text.contains("| bytes | Weft | a\\|b | Weft, GB/s | vs best |"), "{text}");
        assert!(text.contains("| 4000 | 2.00 / 8.00 | 8.00 / 4.00 | 4.00 / 1.00 | 4.00 / 0.500 |"), "{text}");
        assert!(text.find("| send | far |").unwrap() < text.find("| send | near |").unwrap(), "{text}");
        assert!(text.contains("| messages | 1.41 (0.50) |") && text.contains("1 are under 0.95"), "{text}");
    }

    #[test]
    fn it_says_where_ranks_outnumbered_cores() {
        let text = markdown(&[record("Weft", 8, Crowded, 1.0), record("a", 8, Crowded, 3.0)]);
        assert!(text.contains("2 ranks on fewer cores") && text.contains("| 2 ranks† |"), "{text}");
    }
}
