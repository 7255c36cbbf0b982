//! How the holders of a unique id find rank 0 on another node. Rank 0 need not be the process that drew the id, so
//! that process keeps a list: rank 0 puts its address there, and the others ask for it.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use weft_host::lock::lock;
use weft_host::process::{random, spawn_unsignalled};

use crate::address::Address;
use crate::door::Door;
use crate::talk::{for_at_most, receive, send};

/// How long either side waits for the other's one message.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a meeting is listed under.
pub(crate) type Name = [u8; 16];

/// The address of this process's directory, which is started on first use.
pub(crate) fn own() -> io::Result<Address> {
    /// With the process that started it, since a fork has no such thread.
    static OWN: Mutex<Option<(u32, Address)>> = Mutex::new(None);
    let mut own = lock(&OWN);
    if let Some((_, address)) = own.as_ref().filter(|(process, _)| *process == std::process::id()) {
        return Ok(address.clone());
    }
    let mut door = Door::at(&format!("weft-directory-{:032x}", u128::from_ne_bytes(random()?)))?;
    door.listen()?;
    let address = door.address().expect("it listens").clone();
    spawn_unsignalled("weft-directory", move || serve(&door))?;
    *own = Some((std::process::id(), address.clone()));
    Ok(address)
}

/// A request is a name, then what to list under it, if anything. The answer is what is listed.
fn serve(door: &Door) {
    let mut listed: HashMap<Name, Vec<u8>> = HashMap::new();
    loop {
        let caller = match door.accept(None) {
            Ok(caller) => caller,
            // The caller stays in the queue until the program has closed something.
            Err(error) if weft_host::process::is_shortage(&error) => {
                std::thread::sleep(PATIENCE / 100);
                continue;
            }
            Err(_) => return,
        };
        let request = receive(&caller, &mut for_at_most(PATIENCE)).unwrap_or_default();
        let Some((name, entry)) = request.split_first_chunk() else { continue };
        listed.extend((!entry.is_empty()).then(|| (*name, entry.to_vec())));
        // A caller that has gone wants no answer.
        let _ = send(&caller, listed.get(name).map_or(&[], Vec::as_slice));
    }
}

/// Lists `entry` under `name`, if there is one, and gives what is listed there.
pub(crate) fn consult(
    directory: &Address,
    name: &Name,
    entry: Option<&Address>,
) -> io::Result<Option<Address>> {
    let idle = &mut for_at_most(PATIENCE);
    let socket = directory.call(idle)?;
    send(
        &socket,
        &name.iter().copied().chain(entry.into_iter().flat_map(Address::to_bytes)).collect::<Vec<_>>(),
    )?;
    Ok(Address::from_bytes(&receive(&socket, idle)?))
}
