//! The elements of a datatype, with their sizes in memory and in a file.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;

/// How an element's bits are to be understood.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer in two's complement.
    Signed,
    /// An unsigned integer, or anything else whose bytes only change their order.
    Plain,
    /// C's `long double`.
    LongDouble,
}

/// One element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar {
    /// What it holds.
    pub number: Number,
    /// Its packed bytes in memory.
    pub native: usize,
    /// Its bytes in the file, which are not zero.
    pub file: usize,
}

/// A place between two elements, measured in three ways.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Boundary {
    /// The packed bytes before it in memory.
    pub native: usize,
    /// The bytes before it in the file.
    pub file: usize,
    /// The elements before it.
    pub elements: usize,
}

impl Boundary {
    fn after(self, times: usize, period: Boundary) -> Boundary {
        let add = |measure: fn(Boundary) -> usize| {
            measure(self).saturating_add(measure(period).saturating_mul(times))
        };
        Boundary { native: add(|at| at.native), file: add(|at| at.file), elements: add(|at| at.elements) }
    }
}

/// A sequence of elements that repeats for ever, so that any number of items has the encoding of one.
#[derive(Clone, Debug)]
pub struct Encoding {
    period: Boundary,
    body: Body,
}

#[derive(Clone, Debug)]
enum Body {
    Scalar(Scalar),
    /// Each field fills the room from its boundary to the next.
    Fields(Arc<[(Boundary, Encoding)]>),
}

impl From<Scalar> for Encoding {
    fn from(scalar: Scalar) -> Encoding {
        Encoding {
            period: Boundary { native: scalar.native, file: scalar.file, elements: 1 },
            body: Body::Scalar(scalar),
        }
    }
}

impl Encoding {
    /// Fields that follow each other, each with its packed bytes in memory.
    pub fn sequence(fields: impl IntoIterator<Item = (Encoding, usize)>) -> Encoding {
        let (mut period, mut kept) = (Boundary::default(), Vec::<(Boundary, Encoding)>::new());
        for (field, bytes) in fields.into_iter().filter(|field| field.1 > 0) {
            let start = period;
            period = period.after(bytes / field.period.native, field.period);
            let last = kept.last().map(|(_, last)| &last.body);
            if !matches!((last, &field.body), (Some(Body::Scalar(a)), Body::Scalar(b)) if a == b) {
                kept.push((start, field));
            }
        }
        match &kept[..] {
            [] => Scalar { number: Number::Plain, native: 1, file: 1 }.into(),
            [(_, only)] => only.clone(),
            _ => Encoding { period, body: Body::Fields(kept.into()) },
        }
    }

    /// The last boundary whose `measure` is at most `target`. The other measures saturate.
    pub fn seek(&self, target: usize, measure: fn(Boundary) -> usize) -> Boundary {
        let (mut at, mut encoding) = (Boundary::default(), self);
        loop {
            at = at.after((target - measure(at)) / measure(encoding.period), encoding.period);
            let Body::Fields(fields) = &encoding.body else { return at };
            let (start, field) =
                &fields[fields.partition_point(|field| measure(field.0) <= target - measure(at)) - 1];
            (at, encoding) = (at.after(1, *start), field);
        }
    }

    /// Visits a range of elements as stretches of equal ones, each with its number.
    pub(crate) fn stretches(
        &self,
        elements: Range<usize>,
        visit: &mut impl FnMut(Scalar, usize) -> Result,
    ) -> Result {
        let fields = match &self.body {
            Body::Scalar(scalar) => return visit(*scalar, elements.len()),
            Body::Fields(fields) => fields,
        };
        let (mut at, mut left) = (elements.start % self.period.elements, elements.len());
        let mut index = fields.partition_point(|field| field.0.elements <= at) - 1;
        while left > 0 {
            let (start, field) = &fields[index];
            let end = fields.get(index + 1).map_or(self.period, |next| next.0).elements;
            let count = left.min(end - at);
            field.stretches(at - start.elements..at - start.elements + count, visit)?;
            left -= count;
            (index, at) = if index + 1 < fields.len() { (index + 1, end) } else { (0, 0) };
        }
        Ok(())
    }
}
