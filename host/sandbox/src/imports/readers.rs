//! The `readers` import: further instances of a source, each on a tokio task of its own.
//!
//! Their records leave only through the source task's `poll`, so its pauses and rate limit apply to them too.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::{Batch, Error};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::io::Trappable;
use super::view::View;
use crate::bindings::host::readers::{Answer, Host};
use crate::bindings::host::types;
use crate::fault::Fault;

const MAX_READERS: u32 = 32;

#[async_trait]
pub trait ReaderFactory: Send + Sync {
    async fn start_reader(&self) -> Result<Box<dyn Reader>, Fault>;
}

#[async_trait]
pub trait Reader: Send {
    async fn read(&mut self, request: ReadRequest) -> Result<ReadResult, Fault>;
}

pub struct ReadRequest {
    /// Only the plugin knows what these bytes mean.
    pub order: Vec<u8>,
    pub max_records: u32,
}

pub struct ReadResult {
    pub batch: Batch,
    /// The reader's message to its task.
    pub note: Vec<u8>,
}

struct Response {
    reader: u32,
    result: Result<ReadResult, Fault>,
}

#[derive(Default)]
pub struct Readers {
    /// Only a source task has a factory.
    pub factory: Option<Arc<dyn ReaderFactory>>,
    /// The records of the answer that the guest last took. They go in front of those that its `poll` returns.
    pub pending_records: Option<Batch>,
    pool: Option<Pool>,
}

struct Pool {
    readers: Vec<ReaderHandle>,
    responses: mpsc::Receiver<Response>,
    tasks: JoinSet<()>,
}

struct ReaderHandle {
    requests: mpsc::Sender<ReadRequest>,
    /// This is true from a request until the guest has taken its answer.
    is_busy: bool,
}

impl Pool {
    fn start(factory: &Arc<dyn ReaderFactory>, count: u32) -> Self {
        let (response_sender, responses) = mpsc::channel(count as usize);
        let mut pool = Self { readers: Vec::new(), responses, tasks: JoinSet::new() };
        for number in 0..count {
            let (requests, request_receiver) = mpsc::channel(1);
            pool.readers.push(ReaderHandle { requests, is_busy: false });
            pool.tasks.spawn(serve(number, factory.clone(), request_receiver, response_sender.clone()));
        }
        pool
    }

    /// Returns `None` if a reader's tokio task has ended, which only a panic can cause.
    async fn next_response(&mut self) -> Option<Response> {
        tokio::select! {
            response = self.responses.recv() => response,
            _ = self.tasks.join_next() => None,
        }
    }
}

/// A reader that could not start, has trapped or has broken the contract answers every request with that fault.
async fn serve(
    number: u32,
    factory: Arc<dyn ReaderFactory>,
    mut requests: mpsc::Receiver<ReadRequest>,
    responses: mpsc::Sender<Response>,
) {
    let mut reader = factory.start_reader().await;
    while let Some(request) = requests.recv().await {
        let result = match &mut reader {
            Ok(reader) => reader.read(request).await,
            Err(fault) => Err(fault.clone()),
        };
        if let Err(fault @ (Fault::Trap(_) | Fault::Breach(_))) = &result {
            reader = Err(fault.clone());
        }
        let _ = responses.send(Response { reader: number, result }).await;
    }
}

fn breach(reason: impl ToString) -> types::Error {
    Error::fatal(Fault::Breach(reason.to_string())).into()
}

impl Host for View<'_, Readers> {
    fn open(&mut self, count: u32) -> Result<(), types::Error> {
        let factory = self.state.factory.as_ref().ok_or_else(|| breach("only a source task may open readers"))?;
        if self.state.pool.is_some() || !(1..=MAX_READERS).contains(&count) {
            return Err(breach(format!("a task may have from 1 to {MAX_READERS} readers, opened together")));
        }
        self.state.pool = Some(Pool::start(factory, count));
        Ok(())
    }

    fn ask(&mut self, reader: u32, order: Vec<u8>, max_records: u32) -> Result<(), types::Error> {
        let handle = self.state.pool.as_mut().and_then(|pool| pool.readers.get_mut(reader as usize));
        let Some(handle) = handle.filter(|handle| !handle.is_busy) else {
            return Err(breach(format!("reader {reader} is not open, or its last answer was not taken")));
        };
        handle.is_busy = true;
        // This fails only if the reader's tokio task has ended, which `take` reports.
        let _ = handle.requests.try_send(ReadRequest { order, max_records });
        Ok(())
    }

    async fn take(&mut self, timeout_ms: u32) -> Trappable<Option<Answer>, types::Error> {
        let Readers { pool: Some(pool), pending_records: None, .. } = &mut *self.state else {
            return Ok(Err(breach("it took an answer with no readers open, or before poll had returned the last")));
        };
        let Ok(response) = self.interruptible.wait("the readers", timeout_ms, pool.next_response().map(Ok)).await
        else {
            return Ok(Ok(None));
        };
        let Some(Response { reader, result }) = response else {
            wasmtime::bail!("a reader met an internal error in the worker, whose log has the details");
        };
        pool.readers[reader as usize].is_busy = false;
        match result {
            Ok(ReadResult { batch, note }) => {
                let records = batch.len() as u32;
                if records > 0 {
                    self.state.pending_records = Some(batch);
                }
                Ok(Ok(Some(Answer { reader, records, note })))
            }
            Err(Fault::Plugin(error)) => Ok(Err(error.into())),
            Err(Fault::Breach(reason)) => Ok(Err(breach(reason))),
            // A reader's trap is a trap of its task.
            Err(Fault::Trap(trace)) => wasmtime::bail!("{trace}"),
        }
    }

    async fn close(&mut self) {
        if let Some(mut pool) = self.state.pool.take() {
            pool.tasks.shutdown().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::{TIMEOUT_MS, view};

    /// It answers with its order, and traps on an empty one.
    struct Echo;

    #[async_trait]
    impl ReaderFactory for Echo {
        async fn start_reader(&self) -> Result<Box<dyn Reader>, Fault> {
            Ok(Box::new(Self))
        }
    }

    #[async_trait]
    impl Reader for Echo {
        async fn read(&mut self, request: ReadRequest) -> Result<ReadResult, Fault> {
            if request.order.is_empty() {
                return Err(Fault::Trap("trapped".into()));
            }
            Ok(ReadResult { batch: Batch::default(), note: request.order })
        }
    }

    #[tokio::test]
    async fn only_a_source_has_readers_and_each_takes_one_request_at_a_time() {
        let mut readers = view(Readers::default());
        assert!(readers.open(1).unwrap_err().message.contains("only a source"));
        readers.state.factory = Some(Arc::new(Echo));
        assert!(readers.open(MAX_READERS + 1).is_err());
        readers.open(2).unwrap();
        assert!(readers.take(1).await.unwrap().unwrap().is_none());

        readers.ask(1, vec![7], 1).unwrap();
        assert!(readers.ask(1, vec![8], 1).is_err());
        assert!(readers.ask(2, vec![8], 1).is_err());
        assert_eq!(readers.take(TIMEOUT_MS).await.unwrap().unwrap().unwrap().note, [7]);

        readers.ask(1, Vec::new(), 1).unwrap();
        assert_eq!(readers.take(TIMEOUT_MS).await.unwrap_err().to_string(), "trapped");
    }
}
