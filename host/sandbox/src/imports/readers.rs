//! A source task's readers, each on a tokio task of its own.
//!
//! Their records leave only through the task's `poll`, so whatever holds the task back holds them back too.

use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_model::{Batch, Error};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Waiting;
use crate::bindings::host::readers::{Answer, Host};
use crate::bindings::host::types;
use crate::compiler::Code;
use crate::guests::ReaderGuest;
use crate::instance::{Shares, State};
use crate::{Fault, Instance};

const MAX_READERS: u32 = 32;

type Order = (Vec<u8>, u32);
type Outcome = (u32, Result<(Batch, Vec<u8>), Fault>);

/// What a task's readers are made from.
pub struct Origin {
    pub code: Arc<Code>,
    pub class: String,
    pub config: Settings,
}

#[derive(Default)]
pub struct Readers {
    /// Only a source task has it.
    pub origin: Option<Arc<Origin>>,
    /// Records for the next poll to hand over.
    pub taken: Option<Batch>,
    pool: Option<Pool>,
}

struct Pool {
    /// Each with whether its answer is still to be taken.
    orders: Vec<(mpsc::Sender<Order>, bool)>,
    outcomes: mpsc::Receiver<Outcome>,
    running: JoinSet<()>,
}

/// A reader that could not start, or that has trapped, gives that as its answer to every order.
async fn serve(
    number: u32,
    mut guest: Result<ReaderGuest, Fault>,
    mut orders: mpsc::Receiver<Order>,
    outcomes: mpsc::Sender<Outcome>,
) {
    while let Some((order, max_records)) = orders.recv().await {
        let outcome = match &mut guest {
            Ok(guest) => guest.read(&order, max_records).await,
            Err(fault) => Err(fault.clone()),
        };
        if let Err(fault @ (Fault::Trap(_) | Fault::Breach(_))) = &outcome {
            guest = Err(fault.clone());
        }
        let _ = outcomes.send((number, outcome)).await;
    }
}

fn misuse(what: impl std::fmt::Display) -> types::Error {
    Error::fatal(Fault::Breach(what.to_string())).into()
}

impl Host for State {
    fn open(&mut self, count: u32) -> Result<(), types::Error> {
        let origin = self.readers.origin.as_ref().ok_or_else(|| misuse("only a source task may open readers"))?;
        if self.readers.pool.is_some() || !(1..=MAX_READERS).contains(&count) {
            return Err(misuse(format!("a task may have from 1 to {MAX_READERS} readers, opened together")));
        }
        let (to_task, outcomes) = mpsc::channel(count as usize);
        let mut pool = Pool { orders: Vec::new(), outcomes, running: JoinSet::new() };
        for number in 0..count {
            let (runtime, environment, origin) = (self.runtime.clone(), self.environment.clone(), origin.clone());
            let (shares, to_task) = (Shares { is_reader: true, ..self.shares.clone() }, to_task.clone());
            let (to_reader, orders) = mpsc::channel(1);
            pool.orders.push((to_reader, false));
            pool.running.spawn(async move {
                let start = async {
                    let instance =
                        Instance::sharing(&runtime, &origin.code, &origin.class, environment, shares).await?;
                    ReaderGuest::start(instance, &origin.config).await
                };
                serve(number, start.await, orders, to_task).await;
            });
        }
        self.readers.pool = Some(pool);
        Ok(())
    }

    fn ask(&mut self, reader: u32, order: Vec<u8>, max_records: u32) -> Result<(), types::Error> {
        let found = self.readers.pool.as_mut().and_then(|pool| pool.orders.get_mut(reader as usize));
        let Some((to_reader, is_asked @ false)) = found else {
            return Err(misuse(format!("reader {reader} is not open, or its last answer was not taken")));
        };
        *is_asked = true;
        // If its tokio task has ended, `take` says so.
        let _ = to_reader.try_send((order, max_records));
        Ok(())
    }

    async fn take(&mut self, timeout_ms: u32) -> wasmtime::Result<Result<Option<Answer>, types::Error>> {
        let patience = self.patience(timeout_ms, Waiting::Idle);
        let Readers { pool: Some(pool), taken: taken @ None, .. } = &mut self.readers else {
            return Ok(Err(misuse("it took an answer with no readers open, or before poll had returned the last")));
        };
        let next = async {
            Ok(tokio::select! {
                outcome = pool.outcomes.recv() => outcome,
                _ = pool.running.join_next() => None,
            })
        };
        let Ok(next) = patience.run("the readers", next).await else { return Ok(Ok(None)) };
        let Some((reader, outcome)) = next else {
            wasmtime::bail!("a reader met an internal error in the worker, whose log has the details");
        };
        pool.orders[reader as usize].1 = false;
        Ok(match outcome {
            Ok((batch, note)) => {
                let records = batch.len() as u32;
                *taken = Some(batch).filter(|_| records > 0);
                Ok(Some(Answer { reader, records, note }))
            }
            Err(Fault::Plugin(error)) => Err(error.into()),
            Err(Fault::Breach(what)) => Err(misuse(what)),
            Err(Fault::Trap(trace)) => wasmtime::bail!("{trace}"),
        })
    }

    async fn close(&mut self) {
        if let Some(mut pool) = self.readers.pool.take() {
            pool.running.shutdown().await;
        }
    }
}
