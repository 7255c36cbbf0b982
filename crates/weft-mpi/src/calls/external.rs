//! Packing in external32, and the program's own representations (sections 5.3 and 14.5.3).

use weft_io::{Direction, External32};

use super::datatype::packed_part;
use super::prelude::*;

/// The conversion for `count` items, and how many bytes they become, which saturates.
fn measure(datarep: Text, count: usize, datatype: Ref<Datatype>) -> Result<(External32, usize)> {
    let Datarep::External32 = Datarep::find(datarep)? else {
        return Err(datarep.parameter().is(Class::UnsupportedDatarep, "not \"external32\""));
    };
    let encoding = Representation::new(Datarep::External32, datarep.parameter().abi).encoding(datatype)?;
    let item = encoding.seek(datatype.layout.size(), |at| at.native).file;
    Ok((External32(encoding), item.saturating_mul(count)))
}

pub fn pack_external_size(datarep: Text, count: Int, datatype: Handle<Datatype>, size: Out<Int>) -> Result {
    size.give(isize::try_from(measure(datarep, count.count()?, datatype.get()?)?.1).ok())
}

fn copy(
    direction: Direction,
    datarep: Text,
    data: Data,
    buffer: Address,
    size: Int,
    position: Out<Int>,
) -> Result {
    let region = data.region()?;
    let (conversion, bytes) = measure(datarep, region.count, region.datatype)?;
    let (packed, end) = packed_part(buffer, size, position.get()?, bytes)?;
    conversion.copy(direction, &region.memory(), &packed.memory())?;
    position.give(end)
}

pub fn pack_external(datarep: Text, data: Data, buffer: Address, size: Int, position: Out<Int>) -> Result {
    copy(Direction::Write, datarep, data, buffer, size, position)
}

pub fn unpack_external(datarep: Text, buffer: Address, size: Int, position: Out<Int>, data: Data) -> Result {
    copy(Direction::Read, datarep, data, buffer, size, position)
}

pub fn register_datarep(
    datarep: Text,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
) -> Result {
    let name = datarep.within(extent.abi().max_datarep_string() - 1, Class::Arg)?.to_vec();
    Datarep::register(Registered { name, read, write, extent: extent.required()?, state: state.kept()? })
}
