//! Calls that a thread has put off until `ncclGroupEnd`.

use std::cell::RefCell;
use std::sync::Arc;

use weft_engine::stream::{Call, submit};
use weft_gpu::ordered::Stream;

use crate::comm::Communicator;
use crate::error::{Code, Failure, Result, entries};

/// Something that waits for other ranks, which the same group may hold.
pub type Task = Box<dyn FnOnce() -> Result + Send>;

type Calls = (Arc<Communicator>, Vec<(Call, Stream)>);

#[derive(Default)]
struct Group {
    depth: u32,
    tasks: Vec<Task>,
    calls: Vec<Calls>,
    /// A group with a refused call starts none.
    refusal: Option<Failure>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
}

impl Group {
    fn run(mut self) -> Result {
        self.refusal.map_or(Ok(()), Err)?;
        std::thread::scope(|scope| {
            let own = self.tasks.pop();
            let threads: Vec<_> = self.tasks.into_iter().map(|task| scope.spawn(task)).collect();
            let result = own.map_or(Ok(()), |task| task());
            threads.into_iter().try_for_each(|thread| thread.join().expect("a task panicked")).and(result)
        })?;
        while let Some(id) = self.calls.first().map(|(comm, _)| comm.id) {
            let ranks: Vec<_> = self.calls.extract_if(.., |(comm, _)| comm.id == id).collect();
            let batches: Vec<_> = ranks.iter().map(|(comm, calls)| (&comm.streams, &calls[..])).collect();
            // SAFETY: the calls were checked, and NCCL's contract keeps their streams and buffers valid.
            unsafe { submit(&batches)? };
        }
        Ok(())
    }
}

/// Changes this thread's group, and runs it unless it is still open.
fn change(how: impl FnOnce(&mut Group) -> Result) -> Result {
    let closed = GROUP.with_borrow_mut(|group| {
        how(group).inspect_err(|failure| {
            if group.depth != 0 {
                group.refusal.get_or_insert_with(|| failure.clone());
            }
        })?;
        Ok::<_, Failure>((group.depth == 0).then(|| std::mem::take(group)))
    })?;
    closed.map_or(Ok(()), Group::run)
}

/// Runs the tasks together, now or at the end of the group.
pub fn defer(tasks: impl IntoIterator<Item = Task>) -> Result {
    change(|group| {
        group.tasks.extend(tasks);
        Ok(())
    })
}

/// Queues a call that has been checked, now or at the end of the group.
pub fn enqueue(checked: Result<(Arc<Communicator>, Call)>, stream: Stream) -> Result {
    change(|group| {
        let (comm, call) = checked?;
        match group.calls.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &comm)) {
            Some((_, calls)) => calls.push((call, stream)),
            None => group.calls.push((comm, vec![(call, stream)])),
        }
        Ok(())
    })
}

entries! {
    fn ncclGroupStart() {
        GROUP.with_borrow_mut(|group| group.depth += 1);
        Ok(())
    }

    fn ncclGroupEnd() {
        change(|group| {
            group.depth = group.depth.checked_sub(1).ok_or_else(|| Code::Usage.because("no group is open"))?;
            Ok(())
        })
    }
}
