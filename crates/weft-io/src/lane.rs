//! Threads that carry out nonblocking accesses, one after another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_engine::Engine;
use weft_host::process::spawn_unsignalled;

use crate::access::{Job, Open};
use crate::{Error, Result};

/// A nonblocking access. Threads that wait in the engine are woken when it ends.
#[derive(Clone, Default)]
pub struct Task(Arc<OnceLock<Result<usize>>>);

impl Task {
    pub(crate) fn ended(result: Result<usize>) -> Task {
        Task(Arc::new(result.into()))
    }

    /// Once it has ended, how many of the memory's packed bytes it moved.
    pub fn result(&self) -> Option<&Result<usize>> {
        self.0.get()
    }
}

type Order = (Job, Arc<Open>, Task);

/// Its thread starts with the first access, and ends when the lane is dropped.
#[derive(Default)]
pub(crate) struct Lane(Mutex<Option<(Sender<Order>, Task)>>);

fn system(what: String) -> Error {
    weft_engine::Error::System(what.into()).into()
}

fn serve((job, open, task): Order) {
    let engine = open.team.engine;
    let result = catch_unwind(AssertUnwindSafe(|| job.run(&open)));
    // Whoever sees the result may close the file.
    drop((job, open));
    task.0.get_or_init(|| result.unwrap_or_else(|_| Err(system("a bug in Weft ended the access".into()))));
    engine.wake();
}

impl Lane {
    pub fn start(&self, job: Job, open: &Arc<Open>) -> Result<Task> {
        let (mut lane, task) = (self.0.lock(), Task::default());
        let sender = match lane.take() {
            Some((sender, _)) => sender,
            None => {
                let (sender, orders) = mpsc::channel();
                spawn_unsignalled("weft-io", move || orders.into_iter().for_each(serve))
                    .map_err(|cause| system(format!("cannot start a thread: {cause}")))?;
                sender
            }
        };
        sender.send((job, open.clone(), task.clone())).expect("the thread lives as long as the sender");
        *lane = Some((sender, task.clone()));
        Ok(task)
    }

    /// Waits for all accesses so far.
    pub fn drain(&self, engine: &Engine) {
        let last = self.0.lock().as_ref().map(|(_, last)| last.clone());
        last.inspect(|last| engine.wait(|_| last.result().map(drop)));
    }
}
