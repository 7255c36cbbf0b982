//! What `--map-by` and `--bind-to` mean on one node.

use anyhow::{Context, Result, bail};
use weft_machine::Unit;

use super::count;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Binding {
    /// Each rank gets an even share of the cores, unless ranks outnumber them.
    #[default]
    Share,
    To(Unit),
}

/// How many ranks there are, and where they run.
#[derive(Debug, Default, PartialEq)]
pub struct Mapping {
    pub binding: Binding,
    /// So many ranks for each such unit, where `-n` is missing.
    pub per: Option<(u32, Unit)>,
    /// Cores, or hardware threads, for each rank.
    pub width: Option<u32>,
    /// The processors that the job may use, if not all.
    pub cpus: Option<Vec<usize>>,
}

impl Mapping {
    /// Reads `OBJECT[:MODIFIER...]` or `ppr:N:OBJECT[:MODIFIER...]`. Ranks are always laid out in order.
    pub fn map_by(&mut self, text: &str) -> Result<()> {
        let text = text.trim().to_ascii_lowercase();
        let mut parts = text.split([':', ',']);
        match parts.next().unwrap_or_default() {
            "ppr" => {
                let (ranks, object) = parts.next().zip(parts.next()).context("expected ppr:N:OBJECT")?;
                self.per = Some((count(ranks)?, unit(object)?));
            }
            "" | "slot" => {}
            object => _ = unit(object)?,
        }
        if let Some(width) = parts.find_map(|modifier| modifier.strip_prefix("pe=")) {
            self.width = Some(count(width)?);
        }
        Ok(())
    }

    /// Reads `OBJECT`, Hydra's `OBJECT:N`, or Open MPI's `OBJECT:MODIFIER`.
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        let text = text.trim().to_ascii_lowercase();
        let (object, modifier) = text.split_once(':').unwrap_or((&text, ""));
        self.binding = Binding::To(unit(object)?);
        if modifier.starts_with(|letter: char| letter.is_ascii_digit()) {
            self.width = Some(count(modifier)?);
        }
        Ok(())
    }
}

fn unit(word: &str) -> Result<Unit> {
    Ok(match word {
        "hwthread" => Unit::Thread,
        "core" | "l1cache" | "l2cache" => Unit::Core,
        "l3cache" => Unit::Cache,
        "numa" => Unit::Numa,
        "socket" | "package" => Unit::Package,
        "none" | "node" | "board" | "machine" => Unit::Node,
        _ => bail!("{word:?} is not one of none, hwthread, core, l3cache, numa, socket and node"),
    })
}
