//! Keeping count of the accesses that kernels make, so that flushes wait for them.

use crate::request::Owner;
use crate::{Core, Error, PeerId, RequestId};

impl Core {
    /// Counts an access that a kernel makes, and returns its request.
    pub(crate) fn start_copy(&mut self, peer: PeerId, cookie: Option<u64>) -> Result<RequestId, Error> {
        self.open_access(peer, cookie).inspect(|_| self.list_unflushed(peer).copying += 1)
    }

    pub(crate) fn end_copy(&mut self, peer: PeerId, request: RequestId, result: Result<(), Error>) {
        self.peers[peer].traffic.copying -= 1;
        match result {
            Ok(()) => {}
            Err(error) if request != RequestId::DONE && self.requests[request].owner == Owner::Front => {
                self.requests[request].note(error);
            }
            // It stays unflushed, so that a flush reports it.
            Err(error) => {
                self.count_access(peer);
                self.peers[peer].traffic.fault.get_or_insert(error);
            }
        }
        self.end_access(request);
    }
}
