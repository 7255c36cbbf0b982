//! Regions and the cache of imports, on the stand-in driver.

use weft_data::{Element, Layout};
use weft_gpu::stand_in::{self, Machine, Process};
use weft_gpu::{Error, Export, Gpus, Region};

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + seed).wrapping_mul(0x9e37_79b9) >> 13) as u8).collect()
}

fn region(gpus: &Gpus, base: *mut u8, count: usize, layout: &Layout) -> Result<Option<Region>, Error> {
    // SAFETY: the stand-in checks every access to its memory, and host memory yields no region.
    unsafe { gpus.region(base, count, layout) }
}

fn bytes(process: &Process, gpus: &Gpus, len: usize) -> Region {
    region(gpus, process.alloc(&vec![0; len], true), len, &Layout::BYTE).unwrap().unwrap()
}

#[test]
fn uploads_and_downloads_agree_with_the_hosts_packing() {
    let word = Layout::of(Element::U32);
    let shapes =
        [1, 2, 3, 7, 4096, 32767, 32768, 700_001].map(|len| (Layout::BYTE, len)).into_iter().chain([
            (word.strided(3, 2, 20).unwrap(), 5),
            (word.strided(50_000, 1, 12).unwrap(), 2),
            (word.strided(9, 20_001, 100_000).unwrap(), 1),
            (word.strided(4, 1, -8).unwrap(), 1),
        ]);
    let process = Machine::default().process(0);
    let gpus = stand_in::gpus();
    for (layout, count) in shapes {
        let (margin, len) = (33, layout.size() * count);
        let mut expected = pattern(2 * margin + layout.extent() as usize * count, 1);
        let memory = process.alloc(&expected, true);
        let region = region(&gpus, memory.wrapping_add(margin), count, &layout).unwrap().unwrap();
        let (data, cut, mut back) = (pattern(len, 2), len / 3, vec![0; len]);
        region.upload(cut, &data[cut..]).unwrap();
        region.upload(0, &data[..cut]).unwrap();
        // SAFETY: `expected` spans the layout, and `data` and `back` hold `len` bytes.
        unsafe {
            layout.unpack(expected.as_mut_ptr().add(margin), 0, data.as_ptr(), len);
            region.download(0, back.as_mut_ptr(), cut).unwrap();
            region.download(cut, back.as_mut_ptr().add(cut), len - cut).unwrap();
        }
        assert!(process.read(memory, expected.len()) == expected, "upload of {len} bytes");
        assert!(back == data, "download of {len} bytes");
    }
}

#[test]
fn host_memory_is_no_region_and_an_overrun_is_refused() {
    let process = Machine::default().process(0);
    let gpus = stand_in::gpus();
    assert!(region(&gpus, [0u8; 8].as_mut_ptr(), 8, &Layout::BYTE).unwrap().is_none());
    let memory = process.alloc(&[0; 100], true);
    let too_long = region(&gpus, memory.wrapping_add(90), 13, &Layout::BYTE).unwrap().unwrap();
    assert_eq!(too_long.upload(0, &[1; 13]), Err(Error::Overrun(3)));
    assert_eq!(too_long.upload(0, &[1; 10]), Ok(()));
    assert!(too_long.export().is_none() && too_long.slice(0, 10).export().is_some());
}

#[test]
fn looking_for_a_driver_finds_no_gpu_in_host_memory() {
    let (stack, heap) = ([0], Box::new([0]));
    let is_on_gpu = |gpus: Gpus| [stack.as_ptr(), heap.as_ptr()].map(|host| gpus.holds(host, &Layout::BYTE));
    assert_eq!(Gpus::load().map(is_on_gpu).unwrap_or_default(), [false; 2]);
}

/// A process that exports, and one that imports.
struct Pair {
    machine: Machine,
    owner: (Process, Gpus),
    importer: Region,
}

impl Pair {
    fn new(importers_card: u64) -> Self {
        let machine = Machine::default();
        let (owner, importer) = (machine.process(0), machine.process(importers_card));
        let gpus = stand_in::gpus();
        Self { importer: bytes(&importer, &stand_in::gpus(), 1), owner: (owner, gpus), machine }
    }

    fn export(&self, len: u64) -> Option<Export> {
        bytes(&self.owner.0, &self.owner.1, len as usize).export()
    }

    fn touch(&self, export: &Export) -> bool {
        self.importer.gpu().import(export).is_some()
    }
}

#[test]
fn a_buffer_is_mapped_once_and_a_refusal_is_remembered() {
    for (card, reachable) in [(0, true), (1, false)] {
        let pair = Pair::new(card);
        let export = pair.export(1000).unwrap();
        assert_eq!([pair.touch(&export), pair.touch(&export.skip(10))], [reachable; 2]);
        assert_eq!(pair.machine.counts().imports, 1);
    }
}

#[test]
fn a_freed_buffer_is_unmapped_when_its_owner_offers_another() {
    let pair = Pair::new(0);
    assert!(pair.touch(&pair.export(7).unwrap()));
    for round in 0..6 {
        let memory = pair.owner.0.alloc(&[0; 1000], true);
        let buffer = region(&pair.owner.1, memory, 1000, &Layout::BYTE).unwrap().unwrap();
        assert!(pair.touch(&buffer.export().unwrap()));
        assert_eq!(pair.machine.counts().imported_bytes, 1007);
        pair.owner.0.free(memory);
        if round % 2 == 0 {
            // The next buffer gets another address.
            pair.owner.0.alloc(&[0; 1000], true);
        }
    }
    assert_eq!(pair.machine.counts().imports, 7);
}

#[test]
fn mappings_keep_to_their_budget_and_the_least_recent_goes() {
    let (pair, budget) = (Pair::new(0), Machine::MEMORY / 8);
    assert!(pair.export(budget + 1).is_none());
    let buffers = [(); 3].map(|()| bytes(&pair.owner.0, &pair.owner.1, budget as usize / 2));
    for index in [0, 1, 0, 2, 0] {
        assert!(pair.touch(&buffers[index].export().unwrap()));
    }
    let counts = pair.machine.counts();
    assert_eq!((counts.imports, counts.imported_bytes), (3, budget));
}

#[test]
fn idle_buffers_are_unmapped_but_staging_and_buffers_in_use_are_not() {
    let machine = Machine::default();
    let (owner, importer) = (machine.process(0), machine.process(0));
    let (theirs, gpus) = (stand_in::gpus(), stand_in::gpus());
    let gpu = bytes(&importer, &gpus, 1).gpu().clone();
    let (idle, busy) = (bytes(&owner, &theirs, 100), bytes(&owner, &theirs, 20));
    gpu.import(&idle.gpu().lease(1).unwrap().export()).unwrap();
    let staging = machine.counts().imported_bytes;
    gpu.import(&idle.export().unwrap()).unwrap();
    let held = gpu.import(&busy.export().unwrap());

    let left = || {
        gpus.unmap_idle();
        machine.counts().imported_bytes - staging
    };
    assert_eq!(left(), 20);
    drop(held);
    assert_eq!(left(), 0);
}
