//! Allocating and registering buffers.

use weft_gpu::ordered;

use crate::comm::Handle;
use crate::error::{Out, entries, given};

entries! {
    fn ncclMemAlloc(memory: Out<u64>, bytes: usize) {
        given(memory, "memory")?.write(if bytes == 0 { 0 } else { ordered::allocate(bytes)? });
        Ok(())
    }

    fn ncclMemFree(memory: u64) {
        // SAFETY: the program has finished with it.
        if memory == 0 { Ok(()) } else { unsafe { ordered::free(memory) }.map_err(Into::into) }
    }

    /// Registration is a hint. Every buffer goes through staging, so there is nothing to keep.
    fn ncclCommRegister(comm: Handle, buffer: u64, _bytes: usize, handle: Out<u64>) {
        comm.get()?;
        given(handle, "handle")?.write(buffer);
        Ok(())
    }

    fn ncclCommDeregister(comm: Handle, _handle: u64) {
        comm.get().map(drop)
    }
}
