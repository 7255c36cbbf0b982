//! Lists of processors, as the kernel and users write them.

use std::collections::BTreeSet;

/// The most processors that Linux can be built for.
const MOST: usize = 8192;

/// Reads `0-3,8` into ascending numbers.
pub fn parse_list(text: &str) -> Option<Vec<usize>> {
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu: &usize| cpu < MOST);
    let mut cpus = BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?);
    }
    Some(cpus.into_iter().collect())
}

/// The inverse of [`parse_list`].
pub fn format_list(cpus: &[usize]) -> String {
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_parses_comes_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        let texts =
            (0..5000).map(|_| (0..7).filter_map(|_| random.choice(b"0179,- ".map(char::from))).collect());
        let lists: Vec<_> = texts.filter_map(|text: String| parse_list(&text)).collect();
        assert!(lists.len() > 100);
        lists.iter().for_each(|list| assert_eq!(parse_list(&format_list(list)).as_ref(), Some(list)));
        assert_eq!(parse_list(" 8, 0-2\r\n"), Some(vec![0, 1, 2, 8]));
        assert_eq!([parse_list("3-1"), parse_list(""), parse_list("0-99999999999")], [None, None, None]);
    }
}
