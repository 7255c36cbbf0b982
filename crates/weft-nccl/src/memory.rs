//! Allocating and registering buffers.

use weft_engine::stream;
use weft_gpu::ordered;

use crate::comm::Handle;
use crate::error::{Out, entries, given};

entries! {
    /// The memory counts as registered with every communicator.
    fn ncclMemAlloc(memory: Out<u64>, bytes: usize) {
        let memory = given(memory, "memory")?.write(0);
        if bytes != 0 {
            *memory = ordered::allocate(bytes)?;
            stream::register(*memory..*memory + bytes as u64);
        }
        Ok(())
    }

    fn ncclMemFree(memory: u64) {
        stream::deregister(memory);
        // SAFETY: the program has finished with it.
        if memory == 0 { Ok(()) } else { unsafe { ordered::free(memory) }.map_err(Into::into) }
    }

    /// Peers map the buffer when a collective first uses it. The handle is its address.
    fn ncclCommRegister(comm: Handle, buffer: u64, bytes: u64, handle: Out<u64>) {
        let (comm, handle) = (comm.get()?, given(handle, "handle")?);
        comm.register(buffer, bytes);
        handle.write(buffer);
        Ok(())
    }

    fn ncclCommDeregister(comm: Handle, handle: u64) {
        let comm = comm.get()?;
        if handle == 0 { Ok(()) } else { comm.deregister(handle) }
    }
}
