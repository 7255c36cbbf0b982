//! Groups (section 7.3).

use weft_engine::PeerId;

use super::prelude::*;

fn give(peers: impl Iterator<Item = PeerId>, out: Slot<Group>) -> Result {
    match peers.collect::<Vec<_>>() {
        peers if peers.is_empty() => out.give(Id::named(NamedGroup::GroupEmpty)),
        peers => out.create(Group::new(peers)),
    }
}

/// The peers of `group` that are, or are not, in `other`.
fn filtered(group: Ref<Group>, other: Ref<Group>, shared: bool) -> impl Iterator<Item = PeerId> {
    group.peers().filter(move |&peer| other.rank_of(peer).is_some() == shared)
}

pub fn group_size(group: Handle<Group>, size: Out<Int>) -> Result {
    size.give(group.get()?.size())
}

pub fn group_rank(group: Handle<Group>, rank: Out<Int>) -> Result {
    rank.give(group.get()?.rank_of(runtime::engine()?.me()))
}

pub fn group_compare(one: Handle<Group>, other: Handle<Group>, result: Out<Comparison>) -> Result {
    result.give(Group::compare(one.get()?, other.get()?))
}

pub fn group_translate_ranks(
    from: Handle<Group>,
    n: Int,
    ranks: Array<Int>,
    to: Handle<Group>,
    out: Array<Int>,
) -> Result {
    let (from, to) = (from.get()?, to.get()?);
    let translated = ranks.read_with(n.length()?, |rank| match rank.is_proc_null() {
        true => Ok(Some(rank.int())),
        false => Ok(to.rank_of(from.peer(rank.rank(from.size())?)).map(|rank| rank as i32)),
    })?;
    out.write(translated.into_iter())
}

pub fn group_union(one: Handle<Group>, other: Handle<Group>, out: Slot<Group>) -> Result {
    give(one.get()?.peers().chain(filtered(other.get()?, one.get()?, false)), out)
}

pub fn group_intersection(one: Handle<Group>, other: Handle<Group>, out: Slot<Group>) -> Result {
    give(filtered(one.get()?, other.get()?, true), out)
}

pub fn group_difference(one: Handle<Group>, other: Handle<Group>, out: Slot<Group>) -> Result {
    give(filtered(one.get()?, other.get()?, false), out)
}

/// Distinct ranks of a group, in the order given.
struct Selection {
    group: Ref<Group>,
    ranks: Vec<u32>,
    chosen: Vec<bool>,
}

impl Selection {
    fn new(group: Handle<Group>) -> Result<Selection> {
        group.get().map(|group| Selection {
            group,
            ranks: Vec::new(),
            chosen: vec![false; group.size() as usize],
        })
    }

    fn add(&mut self, rank: Int) -> Result {
        let checked = rank.rank(self.group.size())?;
        if std::mem::replace(&mut self.chosen[checked as usize], true) {
            fail!(Rank, "{} names rank {checked} twice", rank.parameter);
        }
        self.ranks.push(checked);
        Ok(())
    }

    fn listed(group: Handle<Group>, n: Int, ranks: Array<Int>) -> Result<Selection> {
        let mut selection = Selection::new(group)?;
        ranks.read_with(n.length()?, |rank| selection.add(rank))?;
        Ok(selection)
    }

    fn ranged(group: Handle<Group>, n: Int, ranges: Array<Int>) -> Result<Selection> {
        let mut selection = Selection::new(group)?;
        for &[first, last, stride] in ranges.read(3 * n.length()?)?.as_chunks().0 {
            let (span, step) = (last.value - first.value, stride.value);
            if step == 0 || span * step < 0 {
                fail!(
                    Arg,
                    "ranges has a stride of {step}, which does not lead from {} to {}",
                    first.value,
                    last.value
                );
            }
            (0..=span / step)
                .try_for_each(|i| selection.add(Int { value: first.value + i * step, ..first }))?;
        }
        Ok(selection)
    }

    fn include(self, out: Slot<Group>) -> Result {
        give(self.ranks.iter().map(|&rank| self.group.peer(rank)), out)
    }

    fn exclude(self, out: Slot<Group>) -> Result {
        give(self.group.peers().zip(self.chosen).filter_map(|(peer, chosen)| (!chosen).then_some(peer)), out)
    }
}

pub fn group_incl(group: Handle<Group>, n: Int, ranks: Array<Int>, out: Slot<Group>) -> Result {
    Selection::listed(group, n, ranks)?.include(out)
}

pub fn group_excl(group: Handle<Group>, n: Int, ranks: Array<Int>, out: Slot<Group>) -> Result {
    Selection::listed(group, n, ranks)?.exclude(out)
}

pub fn group_range_incl(group: Handle<Group>, n: Int, ranges: Array<Int>, out: Slot<Group>) -> Result {
    Selection::ranged(group, n, ranges)?.include(out)
}

pub fn group_range_excl(group: Handle<Group>, n: Int, ranges: Array<Int>, out: Slot<Group>) -> Result {
    Selection::ranged(group, n, ranges)?.exclude(out)
}

/// `MPI_GROUP_EMPTY` may be freed too, since the constructors return it.
pub fn group_free(group: Slot<Group>) -> Result {
    group.release(group.get()?.get()?.id())
}
