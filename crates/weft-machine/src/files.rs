//! The few shapes that the kernel's files have.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::{parse_list, parse_size};

/// A file's text, without the newline or the device tree's NUL at its end.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim_end_matches('\0').trim().to_owned())
}

/// The number that a file starts with, as in `16.0 GT/s PCIe`.
pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.split_whitespace().next()?.parse().ok()
}

pub fn hex(path: impl AsRef<Path>) -> Option<u32> {
    u32::from_str_radix(text(path)?.strip_prefix("0x")?, 16).ok()
}

pub fn list(path: impl AsRef<Path>) -> Option<Vec<usize>> {
    parse_list(&text(path)?)
}

/// The value in the first line of the form `name: value`.
pub fn field(path: impl AsRef<Path>, name: &str) -> Option<String> {
    let text = text(path)?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

/// The bytes in `512K`, `32M` or `1024 kB`.
pub fn size(text: &str) -> Option<u64> {
    parse_size(text).ok().map(|bytes| bytes as u64)
}

/// A folder's entries by name, with `mlx5_2` before `mlx5_10`.
pub fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<(String, _)> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort_by_cached_key(|(name, _)| {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (stem.to_owned(), name.len(), name.clone())
    });
    entries
}

/// The name of what a symbolic link points to.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into())
}
