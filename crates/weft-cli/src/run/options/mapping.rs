//! What `--map-by`, `--rank-by` and `--bind-to` mean.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use weft_machine::Unit;

use super::values::count;

/// Something that a machine has one or more of, each with processors in or near it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Part(Unit),
    Gpu,
    Nic,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Binding {
    /// Each rank gets an even share of the cores, unless ranks outnumber them.
    #[default]
    Share,
    To(Object),
}

/// Where neighbouring ranks go.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ranking {
    /// Side by side.
    Fill,
    /// To one node, but to its objects in turn.
    Object,
    /// To the nodes in turn.
    Node,
}

/// How many ranks there are, and where they run.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub binding: Binding,
    /// The objects that ranks are dealt to in turn. Without it, ranks fill one host's slots after another's.
    pub by: Option<Object>,
    /// So many ranks for each such object, in the place of a host's slots.
    pub per: Option<(u32, Object)>,
    pub ranking: Option<Ranking>,
    /// Cores, or hardware threads, for each rank.
    pub width: Option<u32>,
    /// The processors that the job may use, if not all.
    pub cpus: Option<Vec<usize>>,
}

impl Object {
    pub const NODE: Object = Object::Part(Unit::Node);

    fn named(word: &str) -> Result<Object> {
        Ok(Object::Part(match word {
            "hwthread" => Unit::Thread,
            "core" | "l1cache" | "l2cache" => Unit::Core,
            "l3cache" | "cache" => Unit::Cache,
            "numa" => Unit::Numa,
            "socket" | "package" => Unit::Package,
            "none" | "node" | "board" | "machine" => Unit::Node,
            "gpu" => return Ok(Object::Gpu),
            "nic" | "ib" | "dist" => return Ok(Object::Nic),
            _ => bail!(
                "{word:?} is not one of none, hwthread, core, l3cache, numa, package, node, gpu and nic"
            ),
        }))
    }
}

impl Mapping {
    /// Reads `OBJECT[:MODIFIER...]` or `ppr:N:OBJECT[:MODIFIER...]`.
    pub fn map_by(&mut self, text: &str) -> Result<()> {
        let text = text.trim().to_ascii_lowercase();
        let mut parts = text.split([':', ',']);
        match parts.next().unwrap_or_default() {
            "ppr" => {
                let (ranks, object) = parts.next().zip(parts.next()).context("expected ppr:N:OBJECT")?;
                self.per = Some((count(ranks)?, Object::named(object)?));
            }
            "" | "slot" | "none" => self.by = None,
            object => self.by = Some(Object::named(object)?),
        }
        if let Some(width) = parts.find_map(|modifier| modifier.strip_prefix("pe=")) {
            self.width = Some(count(width)?);
        }
        Ok(())
    }

    /// Reads `OBJECT[:MODIFIER]`, or Open MPI 5's `fill` or `span`.
    pub fn rank_by(&mut self, text: &str) -> Result<()> {
        let text = text.trim().to_ascii_lowercase();
        self.ranking = Some(match text.split(':').next().unwrap_or_default() {
            "slot" | "fill" | "core" | "hwthread" => Ranking::Fill,
            "node" => Ranking::Node,
            "span" => Ranking::Object,
            object => Object::named(object).map(|_| Ranking::Object)?,
        });
        Ok(())
    }

    /// Reads `OBJECT`, Hydra's `OBJECT:N`, or Open MPI's `OBJECT:MODIFIER`.
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        let text = text.trim().to_ascii_lowercase();
        let (object, modifier) = text.split_once(':').unwrap_or((&text, ""));
        self.binding = Binding::To(Object::named(object)?);
        if modifier.starts_with(|letter: char| letter.is_ascii_digit()) {
            self.width = Some(count(modifier)?);
        }
        Ok(())
    }

    pub fn ranks_by_node(&self) -> bool {
        self.ranking.map_or(self.by == Some(Object::NODE), |ranking| ranking == Ranking::Node)
    }
}
