//! From handles to objects, with no lock and without ever following a value that the program gave.
//!
//! A handle made at run time is an [`Id`], the same 32 bits in every ABI and in Fortran. A predefined
//! one is whatever the ABI says, an address in Open MPI's case, and a hash table gives its `Id`. The standard
//! ABI's are small numbers, which index a plain table.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::{mem, ptr};

use weft_host::lock::BiasedLock;

use crate::abi::{Abi, Kind, Named, PREDEFINED};

const SLOT_BITS: u32 = 22;
const KIND_SHIFT: u32 = 27;
const GENERATIONS: u32 = (1 << KIND_SHIFT) - (1 << SLOT_BITS);
const DYNAMIC: u32 = 1 << 31;
const CHUNK: usize = 1024;

/// How many objects can exist at once.
pub const CAPACITY: usize = 1 << SLOT_BITS;

/// From the top: a bit set unless predefined, four bits of kind, five that count the reuses of the
/// slot, and the slot. With the top bit set it is no ABI's constant, nor the address of a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Id(pub u32);

impl Id {
    #[inline(always)]
    pub fn named<N: Named>(name: N) -> Id {
        Id::predefined(N::KIND, name.index())
    }

    #[inline(always)]
    pub fn predefined(kind: Kind, index: usize) -> Id {
        Id((kind as u32) << KIND_SHIFT | index as u32)
    }

    #[inline(always)]
    pub const fn dynamic(kind: Kind, payload: u32) -> Id {
        Id(DYNAMIC | (kind as u32) << KIND_SHIFT | payload)
    }

    /// The bits below the kind, if `word` is a run-time handle of that kind.
    #[inline(always)]
    pub fn payload(kind: Kind, word: usize) -> Option<u32> {
        let payload = word ^ Id::dynamic(kind, 0).0 as usize;
        (payload < 1 << KIND_SHIFT).then_some(payload as u32)
    }

    #[inline(always)]
    pub fn from_word(abi: Abi, kind: Kind, word: usize) -> Option<Id> {
        match Id::payload(kind, word) {
            Some(_) => Some(Id(word as u32)),
            None => position(abi, kind, word).map(|index| Id::predefined(kind, index.into())),
        }
    }

    #[inline(always)]
    pub fn word(self, abi: Abi) -> usize {
        match self.index() {
            Some(index) => WORDS[abi as usize][index].load(Relaxed),
            None => self.0 as usize,
        }
    }

    /// The handle in Fortran.
    #[inline]
    pub fn integer(self, abi: Abi) -> u32 {
        self.index().and_then(|index| PREDEFINED[index].integers[abi as usize]).unwrap_or(self.0)
    }

    /// The C handle for a Fortran one. They differ only for Open MPI's predefined handles.
    #[inline(always)]
    pub fn word_of_integer(abi: Abi, kind: Kind, integer: u32) -> usize {
        match OPEN_MPI_INTEGERS[kind as usize].get(integer as usize) {
            Some(&Some(index)) if abi == Abi::OpenMpi => Id::predefined(kind, index.into()).word(abi),
            _ => integer as usize,
        }
    }

    /// The position in `PREDEFINED`, if it is predefined.
    #[inline(always)]
    pub fn index(self) -> Option<usize> {
        (self.0 & DYNAMIC == 0).then_some(self.slot())
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        (self.0 >> KIND_SHIFT) & 15 == kind as u32
    }

    #[inline(always)]
    fn slot(self) -> usize {
        self.0 as usize % CAPACITY
    }
}

/// For each kind and each of Open MPI's Fortran handles, the position in `PREDEFINED`.
static OPEN_MPI_INTEGERS: [[Option<u8>; 80]; 16] = {
    let (mut table, mut index) = ([[None; 80]; 16], 0);
    while index < PREDEFINED.len() {
        if let Some(integer) = PREDEFINED[index].integers[Abi::OpenMpi as usize] {
            table[PREDEFINED[index].kind as usize][integer as usize] = Some(index as u8);
        }
        index += 1;
    }
    table
};

const BUCKET_COUNT: usize = 512;

/// A predefined handle, or no handle if `kind` is zero. The kind is part of the key because MPICH's null
/// request and null message are equal.
struct Bucket {
    word: AtomicUsize,
    kind: AtomicU8,
    index: AtomicU8,
}

impl Bucket {
    const fn empty() -> Bucket {
        const { assert!(PREDEFINED.len() <= 256) };
        Bucket { word: AtomicUsize::new(0), kind: AtomicU8::new(0), index: AtomicU8::new(0) }
    }
}

// Written while a facade loads, before any call through it, so relaxed loads suffice.
static BUCKETS: [[Bucket; BUCKET_COUNT]; 3] = [const { [const { Bucket::empty() }; BUCKET_COUNT] }; 3];
static WORDS: [[AtomicUsize; PREDEFINED.len()]; 3] =
    [const { [const { AtomicUsize::new(0) }; PREDEFINED.len()] }; 3];

/// The bucket that holds a handle, or else the empty one where it would go.
#[inline(always)]
fn bucket(abi: Abi, kind: Kind, word: usize) -> Result<&'static Bucket, &'static Bucket> {
    let mut at = word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_COUNT.ilog2());
    loop {
        let bucket = &BUCKETS[abi as usize][at];
        if bucket.word.load(Relaxed) == word && bucket.kind.load(Relaxed) == kind as u8 {
            return Ok(bucket);
        }
        collided();
        if bucket.kind.load(Relaxed) == 0 {
            return Err(bucket);
        }
        at = (at + 1) % BUCKET_COUNT;
    }
}

/// Marks a path as rare.
#[cold]
#[inline(always)]
fn collided() {}

/// For each of the standard ABI's handles, its kind and its position in `PREDEFINED`.
static STANDARD: [[u8; 2]; 1024] = {
    let (mut table, mut index) = ([[0; 2]; 1024], 0);
    while index < PREDEFINED.len() {
        if let Some(integer) = PREDEFINED[index].integers[Abi::Standard as usize] {
            table[integer as usize] = [PREDEFINED[index].kind as u8, index as u8];
        }
        index += 1;
    }
    table
};

/// Where a handle is in `PREDEFINED`.
#[inline(always)]
fn position(abi: Abi, kind: Kind, word: usize) -> Option<u8> {
    if abi == Abi::Standard {
        return STANDARD.get(word).filter(|found| found[0] == kind as u8).map(|found| found[1]);
    }
    bucket(abi, kind, word).ok().map(|bucket| bucket.index.load(Relaxed))
}

/// Records an ABI's predefined handles, given in the order of `PREDEFINED`.
pub fn bind(abi: Abi, words: &[usize; PREDEFINED.len()]) {
    for (index, (handle, &word)) in PREDEFINED.iter().zip(words).enumerate() {
        if let (Some(_), Err(bucket)) = (handle.integers[abi as usize], bucket(abi, handle.kind, word)) {
            bucket.word.store(word, Relaxed);
            bucket.kind.store(handle.kind as u8, Relaxed);
            bucket.index.store(index as u8, Relaxed);
            WORDS[abi as usize][index].store(word, Relaxed);
        }
    }
}

/// Something that a handle can refer to.
pub trait Object: Send + Sync + Sized + 'static {
    const KIND: Kind;
}

/// The start of every entry, whatever its kind.
struct Header {
    id: Id,
    /// How many times the program has yet to free the handle. Together they hold one strong count.
    users: AtomicU32,
}

/// An object and its handle. It keeps its slot while anything holds it, so that it can be handed out again.
#[repr(C)]
pub struct Entry<T> {
    header: Header,
    value: T,
}

/// An entry for the length of one MPI call, during which the program must not free its last handle.
/// Whatever outlives the call takes [`Entry::hold`].
pub type Ref<T> = &'static Entry<T>;

type Chunk = [AtomicPtr<Header>; CHUNK];

/// The first chunk is at a fixed address, which saves most look-ups a load.
static FIRST: Chunk = [const { AtomicPtr::new(ptr::null_mut()) }; CHUNK];
static CHUNKS: [AtomicPtr<Chunk>; CAPACITY / CHUNK] =
    [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY / CHUNK];

struct Vacancies {
    /// Oldest first, so that a stale handle stays recognisable for long.
    freed: VecDeque<Id>,
    unused: usize,
}

static VACANCIES: LazyLock<BiasedLock<Vacancies>> =
    LazyLock::new(|| BiasedLock::new(Vacancies { freed: VecDeque::new(), unused: PREDEFINED.len() }));

#[inline(always)]
fn slot(number: usize) -> Option<&'static AtomicPtr<Header>> {
    if number < CHUNK {
        return Some(&FIRST[number]);
    }
    // SAFETY: a chunk is published only once it is initialised, and is never freed.
    unsafe { CHUNKS[number / CHUNK].load(Acquire).as_ref() }.map(|chunk| &chunk[number % CHUNK])
}

fn vacancy(kind: Kind) -> Option<Id> {
    let mut vacancies = VACANCIES.lock();
    let number = vacancies.unused;
    if vacancies.freed.len() > CHUNK / 2 || number == CAPACITY {
        let old = vacancies.freed.pop_front()?;
        let generation = old.0.wrapping_add(1 << SLOT_BITS) & GENERATIONS;
        return Some(Id::dynamic(kind, generation | old.slot() as u32));
    }
    if number.is_multiple_of(CHUNK) {
        let chunk = Box::new([const { AtomicPtr::new(ptr::null_mut()) }; CHUNK]);
        CHUNKS[number / CHUNK].store(Box::into_raw(chunk), Release);
    }
    vacancies.unused += 1;
    Some(Id::dynamic(kind, number as u32))
}

impl<T: Object> Entry<T> {
    /// Gives `value` a new handle with one user, unless the registry is full.
    #[inline(always)]
    pub fn create(value: T) -> Option<Ref<T>> {
        Some(Entry::place(vacancy(T::KIND)?, value))
    }

    /// Gives `value` a predefined handle.
    pub fn predefine(name: impl Named, value: T) -> Ref<T> {
        Entry::place(Id::named(name), value)
    }

    #[inline(always)]
    fn place(id: Id, value: T) -> Ref<T> {
        assert!(id.is(T::KIND));
        let header = Header { id, users: AtomicU32::new(1) };
        let entry = Arc::into_raw(Arc::new(Entry { header, value }));
        entry.expose_provenance();
        slot(id.slot()).expect("its chunk exists").store(entry.cast_mut().cast(), Release);
        // SAFETY: the one user's strong count keeps it alive.
        unsafe { &*entry }
    }

    /// The entry that a handle of the program's refers to.
    #[inline(always)]
    pub fn from_word(abi: Abi, word: usize) -> Option<Ref<T>> {
        let is_made =
            if abi == Abi::Standard { word >= STANDARD.len() } else { Id::payload(T::KIND, word).is_some() };
        if is_made {
            return Id::payload(T::KIND, word).and_then(|_| Entry::find(Id(word as u32)));
        }
        let header = FIRST[usize::from(position(abi, T::KIND, word)?)].load(Acquire);
        // SAFETY: a predefined slot is empty or holds, for ever, an entry of the slot's kind.
        unsafe { header.cast::<Entry<T>>().as_ref() }
    }

    /// The entry, if the program has not freed it.
    #[inline(always)]
    pub fn find(id: Id) -> Option<Ref<T>> {
        Entry::find_held(id).filter(|entry| entry.header.users.load(Relaxed) > 0)
    }

    /// The entry, even if only other objects still hold it.
    #[inline(always)]
    pub fn find_held(id: Id) -> Option<Ref<T>> {
        let header = slot(id.slot())?.load(Acquire);
        // SAFETY: an entry clears its slot before its memory is freed. Equal ids mean equal kinds,
        // and each kind has one type.
        unsafe { (header.as_ref()?.id == id && id.is(T::KIND)).then(|| &*header.cast::<Entry<T>>()) }
    }

    #[inline(always)]
    pub fn id(&self) -> Id {
        self.header.id
    }

    pub fn is_predefined(&self) -> bool {
        self.id().index().is_some()
    }

    pub fn is_last_user(&self) -> bool {
        self.header.users.load(Relaxed) == 1
    }

    /// Keeps the object alive, though the program may free its handle.
    pub fn hold(&self) -> Arc<Entry<T>> {
        // SAFETY: every entry is in an `Arc`, which is alive while a reference to the entry is.
        unsafe {
            Arc::increment_strong_count(self.as_raw());
            Arc::from_raw(self.as_raw())
        }
    }

    /// What `Arc::into_raw` gave for it.
    fn as_raw(&self) -> *const Entry<T> {
        ptr::with_exposed_provenance(ptr::from_ref(self).addr())
    }

    /// Adds a user, who will free the handle.
    pub fn share(&self) -> Id {
        if !self.is_predefined() && self.header.users.fetch_add(1, Relaxed) == 0 {
            mem::forget(self.hold());
        }
        self.id()
    }

    /// Removes a user of handle `id`. Predefined handles are not counted.
    pub fn release(id: Id) {
        let Some(entry) = Entry::<T>::find(id).filter(|entry| !entry.is_predefined()) else { return };
        let raw = entry.as_raw();
        if entry.header.users.fetch_update(AcqRel, Acquire, |users| users.checked_sub(1)) == Ok(1) {
            // SAFETY: that was the last of the users, who held a strong count.
            unsafe { Arc::decrement_strong_count(raw) }
        }
    }

    /// Makes the handle invalid without ever dropping the object.
    pub fn retire(&self) {
        slot(self.id().slot()).expect("its chunk exists").store(ptr::null_mut(), Release);
    }

    /// Every entry of this kind. No other thread may be freeing handles.
    pub fn all() -> impl Iterator<Item = Ref<T>> {
        let used = VACANCIES.lock().unused;
        // SAFETY: as in `find_held`.
        (0..used).filter_map(|number| Entry::find(unsafe { slot(number)?.load(Acquire).as_ref() }?.id))
    }
}

impl<T> Deref for Entry<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        slot(self.id.slot()).expect("its chunk exists").store(ptr::null_mut(), Release);
        VACANCIES.lock().freed.push_back(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Probe(usize);

    impl Object for Probe {
        const KIND: Kind = Kind::Win;
    }

    #[test]
    fn a_freed_handle_stays_invalid_while_its_slot_is_reused() {
        let stale = Entry::create(Probe(0)).unwrap().id();
        Entry::<Probe>::release(stale);
        for round in 1..10_000 {
            let id = Entry::create(Probe(round)).unwrap().id();
            assert!(Entry::<Probe>::find(stale).is_none());
            assert_eq!(Entry::<Probe>::find(id).unwrap().0, round);
            Entry::<Probe>::release(id);
        }
    }

    #[test]
    fn a_held_object_can_be_handed_out_again() {
        let held = Entry::create(Probe(7)).unwrap().hold();
        Entry::<Probe>::release(held.id());
        assert!(Entry::<Probe>::find(held.id()).is_none());
        assert_eq!(Entry::<Probe>::find(held.share()).unwrap().0, 7);
    }

    #[test]
    fn no_constant_looks_like_a_run_time_handle() {
        for word in PREDEFINED.iter().flat_map(|handle| handle.integers).flatten() {
            assert!(word < Id::dynamic(Kind::Comm, 0).0, "{word:#x}");
        }
    }
}
