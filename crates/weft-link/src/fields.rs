//! Lists of byte strings, as addresses and cards hold them.

/// The fields in one string.
pub fn join<T: AsRef<[u8]>>(fields: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in fields {
        bytes.extend((field.as_ref().len() as u32).to_le_bytes());
        bytes.extend(field.as_ref());
    }
    bytes
}

/// The reverse of [`join`].
pub fn split(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (len, rest) = bytes.split_first_chunk()?;
        let field;
        (field, bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        fields.push(field);
    }
    Some(fields)
}

/// As [`split`], where there must be `N`.
pub fn exactly<const N: usize>(bytes: &[u8]) -> Option<[&[u8]; N]> {
    split(bytes)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_splits_joins_to_the_same_bytes() {
        let (mut random, mut fields) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let bytes: Vec<u8> =
                (0..random.usize(..16)).map(|_| [0, 0, 0, 0, 1, 2, 255][random.usize(..7)]).collect();
            if let Some(parts) = split(&bytes) {
                assert_eq!(join(&parts), bytes);
                fields += parts.len();
            }
        }
        assert!(fields > 100);
    }
}
