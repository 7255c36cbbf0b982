//! Numbers and tables for a terminal.

/// Three digits and a unit.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let &(scale, unit) = units.iter().rfind(|(scale, _)| value >= *scale).unwrap_or(&units[0]);
    let number = value / scale;
    let decimals =
        if scale == units[0].0 { 0 } else { usize::from(number < 10.0) + usize::from(number < 100.0) };
    format!("{number:.decimals$} {unit}")
}

/// A length of time.
pub fn duration(seconds: f64) -> String {
    scaled(seconds, &[(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms"), (1.0, "s"), (60.0, "min"), (3600.0, "h")])
}

/// An amount of data.
pub fn bytes(count: u64) -> String {
    scaled(count as f64, &[(1.0, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB")])
}

/// "rank 3", or "ranks 0-2, 5", for ascending numbers. A long list is cut short.
pub fn ranks(numbers: &[u32]) -> String {
    const MOST_RUNS: usize = 12;
    let runs: Vec<_> = numbers.chunk_by(|low, high| low + 1 == *high).collect();
    let text = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let list = runs.iter().take(MOST_RUNS).map(text).collect::<Vec<_>>().join(", ");
    match numbers.len() {
        1 => format!("rank {list}"),
        count if runs.len() > MOST_RUNS => format!("ranks {list}, … ({count} in all)"),
        _ => format!("ranks {list}"),
    }
}

/// Lines of aligned columns. `alignment` has a `<` or a `>` for each.
pub fn table(alignment: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<_> = alignment.chars().enumerate().map(|(column, side)| (side, width(column))).collect();
    let cell = |(text, &(side, width)): (&String, &(char, usize))| match side {
        '<' => format!("{text:<width$}"),
        _ => format!("{text:>width$}"),
    };
    let line = |row: &Vec<String>| row.iter().zip(&columns).map(cell).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!(
            [0.0, 2.5e-6, 3.11, 45.0, 5400.0].map(duration),
            ["0 ns", "2.50 µs", "3.11 s", "45.0 s", "1.50 h"]
        );
        assert_eq!([7, 123_456].map(bytes), ["7 B", "123 kB"]);
        assert_eq!([&[4][..], &[0, 1, 2, 5]].map(ranks), ["rank 4", "ranks 0-2, 5"]);
    }
}
