//! Counting things in English.

/// `1 core`, or `2 cores`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Gathers the values of equal keys. Keys keep the order in which they first come.
pub fn grouped<K: PartialEq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

/// Each name once, with how often it came: `8 × A100`.
pub fn tally(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let groups = grouped(names.into_iter().map(|name| (name, ())));
    groups
        .into_iter()
        .map(|(name, all)| if all.len() > 1 { format!("{} × {name}", all.len()) } else { name })
        .collect()
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
