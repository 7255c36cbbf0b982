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
