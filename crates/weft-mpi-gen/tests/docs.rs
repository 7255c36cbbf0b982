//! Keeps the manual's list of unbuilt functions true.

const MANUAL: &str = include_str!("../../../docs/compatibility.md");

/// Whether `name` fits `pattern`, which may end in a star.
fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

#[test]
fn the_manual_lists_exactly_what_is_unbuilt() {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with("Not built")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|'));
    let patterns: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    let functions = weft_mpi_gen::inventory();
    for &(name, built) in &functions {
        let listed = patterns.iter().any(|pattern| fits(pattern, name));
        assert_ne!(
            built,
            listed,
            "{name} is {} but {}",
            ["unbuilt", "built"][built as usize],
            ["not listed", "listed"][listed as usize]
        );
    }
    for pattern in patterns {
        assert!(functions.iter().any(|(name, _)| fits(pattern, name)), "{pattern} names no function");
    }
}
