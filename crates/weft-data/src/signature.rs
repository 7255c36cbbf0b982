//! Which elements a layout's packed bytes hold.

use std::sync::Arc;

use crate::Element;

/// A pattern of elements that repeats without end, so that repeating a layout leaves it as it is.
#[derive(Clone, Debug)]
pub(crate) enum Signature {
    Uniform(Element),
    Mixed(Arc<Period>),
}

#[derive(Debug)]
pub(crate) struct Period {
    stretches: Vec<Stretch>,
    length: Position,
    depth: usize,
}

/// A whole number of periods of `signature`, from `start` to the next stretch.
#[derive(Debug)]
struct Stretch {
    signature: Signature,
    start: Position,
}

/// A boundary between elements. A pair counts as two, as it does for `MPI_Get_elements`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub bytes: usize,
    pub elements: usize,
}

impl Position {
    fn plus(self, other: Position, times: usize) -> Position {
        Position {
            bytes: self.bytes.saturating_add(other.bytes.saturating_mul(times)),
            elements: self.elements.saturating_add(other.elements.saturating_mul(times)),
        }
    }
}

impl Signature {
    /// The signature of parts that follow each other, each with its packed bytes.
    pub fn sequence(parts: impl Iterator<Item = (Signature, usize)>) -> Signature {
        let (mut stretches, mut length, mut first) = (Vec::<Stretch>::new(), Position::default(), None);
        for (signature, bytes) in parts {
            if bytes == 0 {
                first = first.or(Some(signature));
                continue;
            }
            let period = signature.period();
            if !stretches.last().is_some_and(|last| last.signature.same(&signature)) {
                stretches.push(Stretch { signature, start: length });
            }
            length = length.plus(period, bytes / period.bytes);
        }
        match &stretches[..] {
            // A rank whose share of an array is empty still has to know which reduction the others apply.
            [] => first.unwrap_or(Signature::Uniform(Element::Byte)),
            [only] => only.signature.clone(),
            all => {
                let depth = all.iter().fold(0, |depth, stretch| stretch.signature.depth().max(depth)) + 1;
                Signature::Mixed(Arc::new(Period { stretches, length, depth }))
            }
        }
    }

    fn same(&self, other: &Signature) -> bool {
        match (self, other) {
            (Signature::Uniform(a), Signature::Uniform(b)) => a == b,
            (Signature::Mixed(a), Signature::Mixed(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Signature::Uniform(_) => 0,
            Signature::Mixed(period) => period.depth,
        }
    }

    fn period(&self) -> Position {
        match self {
            Signature::Uniform(element) => {
                Position { bytes: element.size(), elements: 1 + usize::from(element.pair().is_some()) }
            }
            Signature::Mixed(period) => period.length,
        }
    }

    /// The last boundary whose `measure` is at most `target`.
    pub fn seek(&self, target: usize, measure: fn(Position) -> usize) -> Position {
        let period = self.period();
        let rest = target % measure(period);
        let within = match self {
            Signature::Uniform(element) => element
                .pair()
                .map(|(value, _)| Position { bytes: value.size(), elements: 1 })
                .filter(|&middle| measure(middle) <= rest)
                .unwrap_or_default(),
            Signature::Mixed(period) => {
                let after = period.stretches.partition_point(|stretch| measure(stretch.start) <= rest);
                let Stretch { signature, start } = &period.stretches[after - 1];
                start.plus(signature.seek(rest - measure(*start), measure), 1)
            }
        };
        within.plus(period, target / measure(period))
    }
}
