//! The calls into a source's readers.

use async_trait::async_trait;
use ferrule_model::wire;

use super::convert::receive_batch;
use crate::bindings::guest::reader;
use crate::fault::Fault;
use crate::imports::readers::{ReadRequest, ReadResult, Reader, ReaderFactory};
use crate::sandbox::{Sandbox, SandboxSpec};

/// Starts readers from a source task's component, with its config and its grants.
pub struct ReaderStarter {
    spec: SandboxSpec,
    config: Vec<(String, String)>,
}

impl ReaderStarter {
    pub fn new(task: &SandboxSpec, config: Vec<(String, String)>) -> Self {
        Self { spec: SandboxSpec { account: task.account.for_reader(), ..task.clone() }, config }
    }
}

#[async_trait]
impl ReaderFactory for ReaderStarter {
    async fn start_reader(&self) -> Result<Box<dyn Reader>, Fault> {
        let mut sandbox = Sandbox::new(self.spec.clone()).await?;
        let exports: reader::Guest = sandbox.exports()?;
        let Sandbox { store, caller, spec, .. } = &mut sandbox;
        caller.try_call("a reader's start", exports.call_start(store, &spec.class, &self.config)).await?;
        Ok(Box::new(ReaderGuest { sandbox, exports, receiver: wire::Receiver::default() }))
    }
}

struct ReaderGuest {
    sandbox: Sandbox,
    exports: reader::Guest,
    receiver: wire::Receiver,
}

#[async_trait]
impl Reader for ReaderGuest {
    async fn read(&mut self, request: ReadRequest) -> Result<ReadResult, Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let call = self.exports.call_read(store, &request.order, request.max_records);
        let (batch, note) = caller.try_call("a reader", call).await?;
        Ok(ReadResult { batch: receive_batch(&mut self.receiver, batch)?, note })
    }
}
