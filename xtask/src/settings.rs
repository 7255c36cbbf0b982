//! `cargo xtask settings`: writes the table in `docs/settings.md` from the settings' declaration.

use std::fs;

use anyhow::{Context, Result};
use pico_args::Arguments;
use weft_host::settings::Settings;

use crate::tools::{no_more, root};

const PAGE: &str = "docs/settings.md";

pub fn main(args: Arguments) -> Result<()> {
    no_more(args)?;
    Ok(fs::write(root().join(PAGE), page()?)?)
}

/// The page's own introduction, and a fresh table.
fn page() -> Result<String> {
    const HEAD: &str = "| variable | meaning |\n|---|---|\n";
    let old = fs::read_to_string(root().join(PAGE))?;
    let (introduction, _) = old.split_once(HEAD).with_context(|| format!("{PAGE} has lost its table"))?;
    let rows: String = Settings::HELP.iter().map(|(name, help)| format!("| `{name}` | {help} |\n")).collect();
    Ok([introduction, HEAD, &rows].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting() -> Result<()> {
        assert!(fs::read_to_string(root().join(PAGE))? == page()?, "run `cargo xtask settings`");
        Ok(())
    }
}
