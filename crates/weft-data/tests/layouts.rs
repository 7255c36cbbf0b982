//! Layouts against a model that lists every element.

use fastrand::Rng;
use weft_data::{Distribution, Element, Layout, LayoutError, MAX_DEPTH, Order, Slice, Spread};

const INT: Layout = Layout::of(Element::I32);
const DOUBLE: Layout = Layout::of(Element::F64);

/// A type map, spelt out.
#[derive(Clone, Default)]
struct Model {
    elements: Vec<(isize, Element)>,
    bounds: Option<(isize, isize)>,
    resized: bool,
}

impl Model {
    fn of(element: Element) -> Model {
        let elements = match element.pair() {
            Some((value, index)) => vec![(0, value), (value.size().max(index.size()) as isize, index)],
            None => vec![(0, element)],
        };
        Model { elements, bounds: Some((0, element.extent() as isize)), resized: false }
    }

    fn extent(&self) -> isize {
        self.bounds.map_or(0, |(low, high)| high - low)
    }

    fn structure<'a>(fields: impl IntoIterator<Item = (usize, isize, &'a Model)>) -> Model {
        let copies: Vec<(isize, &Model)> = fields
            .into_iter()
            .flat_map(|(count, at, item)| (0..count as isize).map(move |i| (at + i * item.extent(), item)))
            .collect();
        let elements: Vec<_> = copies
            .iter()
            .flat_map(|&(at, item)| item.elements.iter().map(move |&(offset, kind)| (at + offset, kind)))
            .collect();
        let resized = copies.iter().any(|(_, item)| item.resized);
        let alignment = elements.iter().filter(|_| !resized).map(|e| e.1.alignment()).max().unwrap_or(1);
        let bounds = copies
            .iter()
            .filter(|(_, item)| item.resized == resized)
            .filter_map(|(at, item)| item.bounds.map(|(low, high)| (at + low, at + high)))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .map(|(low, high)| (low, high + (low - high).rem_euclid(alignment as isize)));
        Model { elements, bounds, resized }
    }

    /// The offset of each packed byte of `count` items.
    fn bytes(&self, count: usize) -> Vec<isize> {
        let all = Model::structure([(count, 0, self)]).elements;
        all.into_iter().flat_map(|(at, kind)| at..at + kind.size() as isize).collect()
    }
}

fn random(rng: &mut Rng, depth: u32) -> (Layout, Model) {
    if depth == 0 {
        let element = rng.choice(Element::ALL).unwrap();
        return (Layout::of(element), Model::of(element));
    }
    let (item, model) = random(rng, depth - 1);
    let count = |rng: &mut Rng| if depth == 1 && rng.u8(..4) == 0 { rng.usize(..20) } else { rng.usize(..4) };
    let distance =
        |rng: &mut Rng| if rng.bool() { model.extent() * rng.isize(-2..9) } else { rng.isize(-99..300) };
    match rng.u8(..6) {
        0 => {
            let count = count(rng);
            (item.contiguous(count).unwrap(), Model::structure([(count, 0, &model)]))
        }
        1 | 2 => {
            let (count, block, stride) = (count(rng), count(rng).max(rng.usize(..2)), distance(rng));
            let blocks = (0..count as isize).map(|i| (block, i * stride, &model));
            (item.strided(count, block, stride).unwrap(), Model::structure(blocks))
        }
        3 => {
            let equal = rng.bool().then(|| rng.usize(1..3));
            let blocks: Vec<_> =
                (0..count(rng) + 1).map(|_| (equal.unwrap_or(rng.usize(..4)), distance(rng))).collect();
            let expected = Model::structure(blocks.iter().map(|&(count, at)| (count, at, &model)));
            (item.indexed(blocks).unwrap(), expected)
        }
        4 => {
            let mut fields = vec![(1, distance(rng), (item, model.clone()))];
            for _ in 0..rng.usize(..4) {
                let below = rng.u32(..depth);
                fields.push((rng.usize(..3), distance(rng), random(rng, below)));
            }
            let layout = Layout::structure(fields.iter().map(|(count, at, both)| (*count, *at, &both.0)));
            (layout.unwrap(), Model::structure(fields.iter().map(|(count, at, both)| (*count, *at, &both.1))))
        }
        _ => {
            let (low, extent) = (rng.isize(-20..20), distance(rng));
            let expected = Model { bounds: Some((low, low + extent)), resized: true, ..model.clone() };
            (item.resized(low, extent).unwrap(), expected)
        }
    }
}

fn cases(mut check: impl FnMut(&mut Rng, &Layout, &Model)) {
    for seed in 0..4000 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (layout, model) = random(&mut rng, seed as u32 % 5);
        check(&mut rng, &layout, &model);
    }
}

fn offsets(layout: &Layout, offset: usize, len: usize) -> Vec<isize> {
    let mut all = Vec::new();
    layout.runs(offset, len, |at, len| {
        assert!(len > 0 && all.last() != Some(&(at - 1)), "runs are as long as they can be");
        all.extend(at..at + len as isize);
    });
    all
}

#[test]
fn bounds_match_the_model() {
    cases(|_, layout, model| {
        let bytes = model.bytes(1);
        let low = bytes.iter().copied().min().unwrap_or(0);
        let high = bytes.iter().max().map_or(0, |last| last + 1);
        assert_eq!(layout.size(), bytes.len());
        assert_eq!(
            (layout.lower_bound(), layout.extent()),
            (model.bounds.unwrap_or((0, 0)).0, model.extent())
        );
        assert_eq!((layout.true_lower_bound(), layout.true_extent()), (low, high - low));
        for count in 1..3 {
            let bytes = model.bytes(count);
            let is_run = bytes.windows(2).all(|pair| pair[1] == pair[0] + 1);
            assert_eq!(layout.dense(count), is_run.then(|| bytes.first().copied().unwrap_or(0)));
        }
    });
}

#[test]
fn any_range_is_packed_and_unpacked_as_in_the_model() {
    cases(|rng, layout, model| {
        let bytes = model.bytes(rng.usize(1..3 + 8000 / (layout.size() + 40)));
        let (Some(&low), Some(&high)) = (bytes.iter().min(), bytes.iter().max()) else { return };
        let mut memory = vec![0; (high - low) as usize + 1];
        rng.fill(&mut memory);
        for round in 0..4 {
            let offset = if round == 0 { 0 } else { rng.usize(..bytes.len()) };
            let len = if round == 0 { bytes.len() } else { rng.usize(..=bytes.len() - offset) };
            let range = &bytes[offset..offset + len];
            assert_eq!(offsets(layout, offset, len), range);

            let mut expected: Vec<u8> = range.iter().map(|at| memory[(at - low) as usize]).collect();
            expected.push(0xee);
            let mut packed = vec![0xee; len + 1];
            // SAFETY: `memory` spans every byte of the items, and `packed` has room.
            unsafe { layout.pack(memory.as_ptr().wrapping_offset(-low), offset, packed.as_mut_ptr(), len) };
            assert_eq!(packed, expected);

            let (mut target, mut expected) = (vec![0xee; memory.len()], vec![0xee; memory.len()]);
            range.iter().map(|at| (at - low) as usize).for_each(|at| expected[at] = memory[at]);
            // SAFETY: as above.
            unsafe { layout.unpack(target.as_mut_ptr().wrapping_offset(-low), offset, packed.as_ptr(), len) };
            assert!(target == expected);
        }
    });
}

#[test]
fn fragments_far_into_a_large_message_are_copied_alike() {
    let mut memory = vec![0; 7 << 20];
    Rng::with_seed(1).fill(&mut memory);
    for (block, stride) in [(8, 16), (3, 9), (88, 176), (700, 1024), (2000, 2001)] {
        let layout = Layout::BYTE.strided(memory.len() / stride, block, stride as isize).unwrap();
        let (offset, len) = (layout.size() - 50_001, 50_000);
        let places = (offset..offset + len).map(|byte| byte / block * stride + byte % block);
        let (mut packed, mut target, mut expected) =
            (vec![0; len], vec![0; memory.len()], vec![0; memory.len()]);
        // SAFETY: both arrays span the layout, and `packed` has `len` bytes.
        unsafe {
            layout.pack(memory.as_ptr(), offset, packed.as_mut_ptr(), len);
            layout.unpack(target.as_mut_ptr(), offset, packed.as_ptr(), len);
        }
        assert!(places.clone().map(|at| memory[at]).eq(packed));
        places.for_each(|at| expected[at] = memory[at]);
        assert!(target == expected);
    }
}

#[test]
fn elements_are_counted_as_in_the_model() {
    cases(|_, layout, model| {
        let mut bytes = 0;
        for (index, (_, kind)) in model.elements.iter().chain(&model.elements).enumerate() {
            assert_eq!((layout.elements_in(bytes), layout.bytes_of(index)), (Some(index), bytes));
            assert!(kind.size() == 1 || layout.elements_in(bytes + kind.size() - 1).is_none());
            bytes += kind.size();
        }
        if let Some(element) = layout.element() {
            let (value, index) = element.pair().unwrap_or((element, element));
            assert!(model.elements.iter().all(|(_, kind)| [value, index].contains(kind)));
        }
    });
}

/// Checks that `layout` holds exactly the integers of an array whose coordinates `holds` accepts.
fn check_array(layout: &Layout, sizes: &[usize], order: Order, holds: impl Fn(usize, usize) -> bool) {
    let mut fastest_first: Vec<usize> = (0..sizes.len()).collect();
    if order == Order::C {
        fastest_first.reverse();
    }
    let total: usize = sizes.iter().product();
    let held = (0..total).filter(|&index| {
        let mut rest = index;
        fastest_first.iter().all(|&axis| {
            let coordinate = rest % sizes[axis];
            rest /= sizes[axis];
            holds(axis, coordinate)
        })
    });
    let expected: Vec<isize> = held.flat_map(|index| 4 * index as isize..4 * index as isize + 4).collect();
    assert_eq!(offsets(layout, 0, layout.size()), expected);
    assert_eq!((layout.lower_bound(), layout.extent()), (0, 4 * total as isize));
    assert_eq!(layout.element(), Some(Element::I32));
}

#[test]
fn subarrays_and_distributed_arrays_hold_their_indices() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let order = if rng.bool() { Order::C } else { Order::Fortran };
        let sizes: Vec<usize> = (0..rng.usize(1..4)).map(|_| rng.usize(1..12)).collect();

        let slice = |&size: &usize| {
            let length = rng.usize(..=size);
            Slice { size, length, start: rng.usize(..=size - length) }
        };
        let slices: Vec<Slice> = sizes.iter().map(slice).collect();
        check_array(&INT.subarray(&slices, order).unwrap(), &sizes, order, |axis, index| {
            (slices[axis].start..slices[axis].start + slices[axis].length).contains(&index)
        });

        let spread = |&size: &usize| {
            let (processes, extra) = (rng.usize(1..4), rng.usize(1..5));
            let even = size.div_ceil(processes);
            let (distribution, block) = [
                (Distribution::None, size),
                (Distribution::Block(None), even),
                (Distribution::Block(Some(even + extra)), even + extra),
                (Distribution::Cyclic(None), 1),
                (Distribution::Cyclic(Some(extra)), extra),
            ][rng.usize(..5)];
            (Spread { size, distribution, processes }, (block, rng.usize(..processes)))
        };
        let (spreads, places): (Vec<_>, Vec<_>) = sizes.iter().map(spread).unzip();
        let rank =
            spreads.iter().zip(&places).fold(0, |rank, (spread, place)| rank * spread.processes + place.1);
        check_array(&INT.darray(rank, &spreads, order).unwrap(), &sizes, order, |axis, index| {
            index / places[axis].0 % spreads[axis].processes == places[axis].1
        });
    }
}

#[test]
fn pairs_and_structures_are_padded_as_in_c() {
    let measures = |layout: Layout| (layout.size(), layout.true_extent(), layout.extent());
    assert_eq!(measures(Layout::of(Element::DoubleInt)), (12, 12, 16));
    assert_eq!(measures(Layout::of(Element::ShortInt)), (6, 8, 8));
    assert_eq!(measures(Layout::of(Element::LongDoubleInt)), (20, 20, 32));
    assert_eq!(measures(Layout::structure([(1, 0, &DOUBLE), (1, 8, &Layout::BYTE)]).unwrap()), (9, 9, 16));
}

#[test]
fn displacements_may_be_addresses() {
    let (first, second) = (Box::new(7i32), [1i32, 2]);
    let fields = [(1, &raw const *first), (2, second.as_ptr())];
    let layout = INT.indexed(fields.map(|(count, at)| (count, at.expose_provenance() as isize))).unwrap();
    let mut packed = [0i32; 3];
    // SAFETY: the layout names the two live objects, and `packed` has room.
    unsafe { layout.pack(std::ptr::null(), 0, packed.as_mut_ptr().cast(), 12) };
    assert_eq!(packed, [7, 1, 2]);
}

#[test]
fn a_vast_layout_is_described_and_sought_without_expanding_it() {
    let layout = DOUBLE.strided(1 << 25, 1, 16).unwrap().strided(1 << 25, 1, 1 << 30).unwrap();
    assert_eq!(layout.size(), 1 << 53);
    assert_eq!(offsets(&layout, (1 << 53) - 1, 1), [layout.extent() - 1]);
}

#[test]
fn impossible_layouts_are_refused() {
    let error = |result: Result<Layout, LayoutError>| result.unwrap_err();
    assert_eq!(error(DOUBLE.contiguous(1 << 61)), LayoutError::Overflow);
    assert_eq!(error(DOUBLE.strided(usize::MAX, usize::MAX, isize::MIN)), LayoutError::Overflow);
    assert_eq!(error(DOUBLE.indexed([(1, isize::MIN), (1, 8)])), LayoutError::Overflow);
    assert_eq!(error(DOUBLE.resized(isize::MAX, 1)), LayoutError::Overflow);
    let outside = Slice { size: 4, length: 3, start: 2 };
    assert!(matches!(error(INT.subarray(&[outside], Order::C)), LayoutError::Invalid(_)));
    let short = Spread { size: 9, distribution: Distribution::Block(Some(4)), processes: 2 };
    assert!(matches!(error(INT.darray(0, &[short], Order::C)), LayoutError::Invalid(_)));

    let deepen = |item: Layout, _| Layout::structure([(1, 0, &item), (1, 0, &INT), (1, 0, &DOUBLE)]);
    assert!((0..MAX_DEPTH).try_fold(Layout::BYTE, deepen).is_ok());
    assert_eq!(error((0..=MAX_DEPTH).try_fold(Layout::BYTE, deepen)), LayoutError::TooDeep);
    assert!((0..10 * MAX_DEPTH).try_fold(INT, |item, _| item.contiguous(1)).is_ok());
}

#[test]
fn finely_divided_layouts_are_copied_from_any_offset_and_alignment() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let (mut end, widest, runs) = (0, rng.usize(1..100), rng.usize(1..4).pow(rng.u32(..6)));
        let mut draw = |_| {
            let (len, at) = (rng.usize(1..=widest), end + rng.usize(1..=widest));
            end = at + len;
            (len, at as isize)
        };
        let blocks: Vec<_> = (0..runs).map(&mut draw).collect();
        let (item, count) = (Layout::BYTE.indexed(blocks.clone()).unwrap(), rng.usize(1..2 + 9000 / end));
        let item = item.resized(0, end as isize).unwrap();
        let layout = if rng.bool() { item.contiguous(count).unwrap() } else { item };
        let within = blocks.iter().flat_map(|&(len, at)| at as usize..at as usize + len);
        let skew = rng.usize(..64);
        let places: Vec<_> =
            (0..count).flat_map(|i| within.clone().map(move |at| skew + i * end + at)).collect();
        let offset = rng.usize(..places.len());
        let places = &places[offset..rng.usize(offset..=places.len())];

        let (mut memory, mut packed) = (vec![0; skew + count * end], vec![0xee; places.len() + 64]);
        rng.fill(&mut memory);
        let (mut target, mut expected) = (vec![0; memory.len()], vec![0; memory.len()]);
        // SAFETY: both arrays span the items, and `packed` has room.
        unsafe {
            layout.pack(memory[skew..].as_ptr(), offset, packed.as_mut_ptr(), places.len());
            layout.unpack(target[skew..].as_mut_ptr(), offset, packed.as_ptr(), places.len());
        }
        assert!(places.iter().map(|&at| memory[at]).chain([0xee; 64]).eq(packed), "seed {seed}");
        places.iter().for_each(|&at| expected[at] = memory[at]);
        assert!(target == expected, "seed {seed}");
    }
}
