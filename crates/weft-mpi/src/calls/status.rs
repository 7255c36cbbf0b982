//! Reading and writing statuses.

use super::prelude::*;

#[inline(always)]
pub fn get_count(status: Status, datatype: Handle<Datatype>, count: Out<Int>) -> Result {
    let (bytes, size) = (status.required()?.progress().0, datatype.get()?.layout.size());
    count.give(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
}

pub fn get_elements(status: Status, datatype: Handle<Datatype>, count: Out<Int>) -> Result {
    count.give(datatype.get()?.layout.elements_in(status.required()?.progress().0))
}

pub fn status_set_elements(status: Status, datatype: Handle<Datatype>, count: Int) -> Result {
    status.set_progress(datatype.get()?.layout.bytes_of(count.count()?), status.required()?.progress().1);
    Ok(())
}

pub fn test_cancelled(status: Status, flag: Out<bool>) -> Result {
    flag.give(status.required()?.progress().1)
}

pub fn status_set_cancelled(status: Status, flag: bool) -> Result {
    status.required().map(|status| status.set_progress(status.progress().0, flag))
}

pub fn status_get_source(status: Status, source: Out<Int>) -> Result {
    source.give(status.required()?.get(Field::Source))
}

pub fn status_get_tag(status: Status, tag: Out<Int>) -> Result {
    tag.give(status.required()?.get(Field::Tag))
}

pub fn status_get_error(status: Status, error: Out<Int>) -> Result {
    error.give(status.required()?.get(Field::Error))
}

pub fn status_set_source(status: Status, source: Int) -> Result {
    status.required().map(|status| status.set(Field::Source, source.int()))
}

pub fn status_set_tag(status: Status, tag: Int) -> Result {
    status.required().map(|status| status.set(Field::Tag, tag.int()))
}

pub fn status_set_error(status: Status, error: Int) -> Result {
    status.required().map(|status| status.set(Field::Error, error.int()))
}
