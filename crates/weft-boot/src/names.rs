//! Published names. Each is a socket that tells its value to the same user's processes on this node,
//! so it needs no server and goes when its publisher does.

use std::io::{self, Read};
use std::sync::Arc;
use std::thread::JoinHandle;

use weft_host::process::spawn_unsignalled;

use crate::client::connect;
use crate::door::Door;
use crate::talk::send_all;

/// A name that is published until this is dropped.
pub struct Published {
    door: Arc<Door>,
    server: Option<JoinHandle<()>>,
}

fn socket(service: &[u8]) -> String {
    format!("weft-name-{}-{}", rustix::process::geteuid().as_raw(), blake3::hash(service))
}

/// Fails with `AddrInUse` if the name is taken.
pub fn publish(service: &[u8], value: Vec<u8>) -> io::Result<Published> {
    let door = Arc::new(Door::at(&socket(service))?);
    let served = door.clone();
    let server = spawn_unsignalled("weft-name", move || {
        while let Ok(caller) = served.accept(None) {
            // A caller that has gone wants no answer.
            let _ = send_all(caller, &value);
        }
    })?;
    Ok(Published { door, server: Some(server) })
}

/// Fails with `ConnectionRefused` if the name is not published.
pub fn look_up(service: &[u8]) -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    connect(&socket(service))?.read_to_end(&mut value).map(|_| value)
}

impl Drop for Published {
    fn drop(&mut self) {
        // The name is free again once the server has let go of the socket.
        if self.door.close().is_ok() {
            let _ = self.server.take().map(JoinHandle::join);
        }
    }
}
