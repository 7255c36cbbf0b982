//! Process topologies (chapter 8). Ranks are never reordered.

use weft_engine::Neighbours;

pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    /// This rank's edges only.
    Distributed {
        sources: Edges,
        destinations: Edges,
        weighted: bool,
    },
}

impl Topology {
    /// A rank's edges in the order of a neighbourhood collective's blocks (section 8.6).
    pub fn neighbours(&self, rank: u32) -> Neighbours {
        let both_ways =
            |ranks: Vec<_>, opposed| Neighbours { sources: ranks.clone(), destinations: ranks, opposed };
        let ends = |edges: &Edges| edges.iter().map(|&(rank, _)| Some(rank)).collect();
        match self {
            Topology::Cartesian(grid) => {
                let steps =
                    (0..grid.0.len()).flat_map(|axis| [-1, 1].map(|step| grid.shifted(rank, axis, step)));
                both_ways(steps.collect(), true)
            }
            Topology::Graph(graph) => {
                both_ways(graph.neighbours(rank).iter().copied().map(Some).collect(), false)
            }
            Topology::Distributed { sources, destinations, .. } => {
                Neighbours { sources: ends(sources), destinations: ends(destinations), opposed: false }
            }
        }
    }
}

/// Each neighbour's rank, and the edge's weight.
pub type Edges = Vec<(u32, i32)>;

pub struct Graph {
    /// Where each node's edges end.
    pub index: Vec<u32>,
    pub edges: Vec<u32>,
}

impl Graph {
    pub fn neighbours(&self, node: u32) -> &[u32] {
        let start = node.checked_sub(1).map_or(0, |previous| self.index[previous as usize]);
        &self.edges[start as usize..self.index[node as usize] as usize]
    }
}

/// A grid in row-major order: each dimension's length, and whether it wraps round.
pub struct Cartesian(pub Vec<(u32, bool)>);

impl Cartesian {
    pub fn coordinates(&self, mut rank: u32) -> Vec<u32> {
        let mut coordinates = vec![0; self.0.len()];
        for (coordinate, (length, _)) in coordinates.iter_mut().zip(&self.0).rev() {
            (*coordinate, rank) = (rank % length, rank / length);
        }
        coordinates
    }

    /// The rank at some coordinates, unless they are past an edge that does not wrap.
    pub fn rank(&self, coordinates: impl Iterator<Item = isize>) -> Option<u32> {
        self.0.iter().zip(coordinates).try_fold(0, |rank, (&(length, periodic), coordinate)| {
            let wrapped = coordinate.rem_euclid(length as isize);
            (periodic || wrapped == coordinate).then_some(rank * length + wrapped as u32)
        })
    }

    /// The rank that is `step` from `rank` along an axis.
    pub fn shifted(&self, rank: u32, axis: usize, step: isize) -> Option<u32> {
        let coordinates = self.coordinates(rank).into_iter().enumerate();
        self.rank(coordinates.map(|(index, at)| at as isize + if index == axis { step } else { 0 }))
    }

    /// The `count` factors of `product` whose largest and smallest are closest, largest first.
    pub fn balance(product: u32, count: usize) -> Vec<u32> {
        let mut primes = prime_factors(product);
        if primes.len() <= count {
            primes.reverse();
            primes.resize(count, 1);
            return primes;
        }
        let mut divisors = vec![1];
        for prime in primes {
            divisors.extend(divisors.clone().into_iter().map(|divisor| divisor * prime));
            divisors.sort_unstable();
            divisors.dedup();
        }
        let mut search = Search { divisors, chosen: Vec::new(), best: Vec::new(), spread: u32::MAX };
        search.descend(product, count as u32);
        search.best
    }
}

/// Smallest first.
fn prime_factors(mut rest: u32) -> Vec<u32> {
    let (mut primes, mut trial) = (Vec::new(), 2);
    while rest > 1 {
        if rest.is_multiple_of(trial) {
            primes.push(trial);
            rest /= trial;
        } else {
            trial = if trial > rest / trial { rest } else { trial + 1 };
        }
    }
    primes
}

struct Search {
    divisors: Vec<u32>,
    chosen: Vec<u32>,
    best: Vec<u32>,
    spread: u32,
}

impl Search {
    /// Tries each way to extend `chosen` with `count` more factors of `rest`, none above the last.
    fn descend(&mut self, rest: u32, count: u32) {
        let power = |factor: u32| factor.saturating_pow(count);
        if let Some((&first, &last)) = self.chosen.first().zip(self.chosen.last()) {
            // To equal the best, every factor must be at least `least`.
            let least = first.saturating_sub(self.spread);
            if last < least || power(least) > rest {
                return;
            }
            // Of equal spreads, the one whose smallest factors are larger wins, as in MPICH.
            if count == 0
                && (first - last < self.spread || self.chosen.iter().rev().gt(self.best.iter().rev()))
            {
                (self.best, self.spread) = (self.chosen.clone(), first - last);
            }
        }
        let most = self.chosen.last().map_or(rest, |&last| last.min(rest));
        let smallest = self.divisors.partition_point(|&factor| power(factor) < rest);
        for position in smallest..self.divisors.partition_point(|&factor| factor <= most) {
            let factor = self.divisors[position];
            if count > 0 && rest.is_multiple_of(factor) {
                self.chosen.push(factor);
                self.descend(rest / factor, count - 1);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_factors_are_as_close_as_any() {
        for product in 1..=400u32 {
            let divisors = || (1..=product).filter(|&divisor| product.is_multiple_of(divisor));
            let pairs = divisors().flat_map(|a| divisors().map(move |b| (a, b)));
            let triples =
                pairs.filter(|(a, b)| product.is_multiple_of(a * b)).map(|(a, b)| [a, b, product / (a * b)]);
            let best = triples.filter(|triple| triple.is_sorted()).map(|[low, _, high]| high - low).min();
            let found = Cartesian::balance(product, 3);
            assert_eq!((found.iter().product::<u32>(), Some(found[0] - found[2])), (product, best));
        }
    }

    #[test]
    fn extreme_shapes_are_balanced() {
        assert_eq!(Cartesian::balance(i32::MAX as u32, 2), [i32::MAX as u32, 1]);
        assert_eq!(Cartesian::balance(1 << 30, 40), [vec![2; 30], vec![1; 10]].concat());
        assert_eq!(Cartesian::balance(2_095_133_040, 9).iter().product::<u32>(), 2_095_133_040);
        assert_eq!(Cartesian::balance(5040, 3), [21, 16, 15]);
        assert_eq!(Cartesian::balance(98784, 5), [14, 14, 9, 8, 7]);
        assert!(Cartesian::balance(1, 0).is_empty());
    }

    #[test]
    fn only_periodic_dimensions_wrap() {
        let grid = Cartesian(vec![(2, false), (3, true)]);
        assert_eq!(grid.coordinates(5), [1, 2]);
        assert_eq!(grid.rank([1, -1].into_iter()), Some(5));
        assert_eq!(grid.rank([2, 0].into_iter()), None);
    }
}
