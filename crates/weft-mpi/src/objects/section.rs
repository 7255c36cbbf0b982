//! Calls whose buffers are Fortran array sections with gaps.
//!
//! Where a buffer has one count and datatype, it gets a datatype that skips the gaps, and nothing is
//! copied. The other calls work on copies, which a request keeps until it completes.

use std::cell::RefCell;

use parking_lot::Mutex;
use weft_engine::Engine;

use super::{Datatype, Pending, Recipe, Region, Request};
use crate::abi::{Class, Combiner};
use crate::args::{Address, Parameter, Section, Stage, Status};
use crate::error::Result;
use crate::registry::{Entry, Id};

/// The sections of the call that this thread is in, by the parameter's name, and the datatypes made for them.
#[derive(Default)]
struct Current {
    sections: Vec<(u16, Section)>,
    datatypes: Vec<Id>,
}

thread_local! {
    static CURRENT: RefCell<Current> = RefCell::default();
}

/// Runs a call in `Language::Sections`. Its operations keep the layouts that they need.
pub fn with_sections<T>(sections: Vec<(u16, Section)>, call: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(Current { sections, datatypes: Vec::new() });
    let result = call();
    CURRENT.replace(outer).datatypes.into_iter().for_each(Entry::<Datatype>::release);
    result
}

impl Current {
    fn find(&self, parameter: Parameter) -> Option<&Section> {
        self.sections.iter().find(|(name, _)| *name == parameter.name).map(|(_, section)| section)
    }
}

impl Address {
    /// Refuses a section with gaps, for memory that must be one piece.
    pub fn whole(self) -> Result<Address> {
        if self.parameter.has_sections()
            && CURRENT.with_borrow(|current| current.find(self.parameter).is_some())
        {
            return Err(self.parameter.is(Class::Base, "an array section with gaps"));
        }
        Ok(self)
    }
}

impl Region {
    /// The items where they really lie, if the buffer is a section.
    #[cold]
    #[inline(never)]
    pub(super) fn in_section(mut self, parameter: Parameter) -> Result<Region> {
        CURRENT.with_borrow_mut(|current| {
            let Some(section) = current.find(parameter).filter(|_| self.bytes() > 0) else { return Ok(self) };
            let hull = self.datatype.layout.contiguous(self.count)?;
            let (start, end) = (hull.true_lower_bound(), hull.true_lower_bound() + hull.true_extent());
            if start < 0 || end as usize > section.bytes() {
                let what =
                    format!("a section of {} bytes, but the data spans {start} to {end}", section.bytes());
                return Err(parameter.is(Class::Buffer, what));
            }
            let layout = section.map(&self.datatype.layout, self.count)?;
            self.datatype = Entry::register(Datatype::new(layout, Recipe::new(Combiner::Hindexed), true))?;
            self.count = 1;
            current.datatypes.push(self.datatype.id());
            Ok(self)
        })
    }
}

/// A request, and the copies that it works on.
pub struct Staged {
    pub inner: Pending,
    pub stages: Mutex<Vec<Stage>>,
}

impl Staged {
    /// The persistent request, if that is what it is.
    pub fn persistent(&self) -> Option<&super::Persistent> {
        let Pending::Object(request) = self.inner else { return None };
        if let Request::Persistent(persistent) = &**request { Some(persistent) } else { None }
    }

    pub(super) fn finish(&self, engine: &Engine, status: Status, consume: bool) -> Result {
        if self.persistent().is_none_or(|persistent| persistent.is_active()) {
            self.stages.lock().iter_mut().for_each(Stage::store);
        }
        self.inner.finish(engine, status, consume)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Pending::Object(request) = self.inner {
            Entry::<Request>::release(request.id());
        }
    }
}
