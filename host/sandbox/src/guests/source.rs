//! The calls into a source task.

use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_model::plugin::Checkpoint;
use ferrule_model::{Batch, Error, wire};

use super::convert::{malformed_batch, pairs, receive_batch};
use super::instance::Instance;
use super::reader::ReaderStarter;
use crate::bindings::convert_all;
use crate::bindings::guest::{signals, source};
use crate::fault::Fault;
use crate::imports::deliveries::Deliveries;
use crate::imports::waiting::Interruptible;
use crate::interrupt::Interrupt;
use crate::sandbox::Sandbox;

pub struct SourceGuest {
    sandbox: Sandbox,
    exports: source::Guest,
    receiver: wire::Receiver,
}

/// The result of one poll. The checkpoints are in order and within the batch, but their content is not yet checked.
pub struct Polled {
    pub batch: Batch,
    pub checkpoints: Vec<Checkpoint>,
}

impl Polled {
    fn prepend(&mut self, mut records: Batch) {
        for checkpoint in &mut self.checkpoints {
            checkpoint.records += records.len() as u32;
        }
        for record in self.batch.iter() {
            records.push_copy(record);
        }
        self.batch = records;
    }
}

impl SourceGuest {
    pub fn new(Instance { mut sandbox }: Instance) -> Result<Self, Fault> {
        let exports = sandbox.exports()?;
        Ok(Self { sandbox, exports, receiver: wire::Receiver::default() })
    }

    pub fn with_deliveries(mut self, deliveries: Deliveries) -> Self {
        self.sandbox.store.data_mut().deliveries = deliveries;
        self
    }

    pub async fn start(&mut self, config: &Settings, interrupt: &Arc<Interrupt>) -> Result<(), Fault> {
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        let config = pairs(config);
        store.data_mut().readers.factory = Some(Arc::new(ReaderStarter::new(spec, config.clone())));
        store.data_mut().interruptible = Interruptible::ByStop(interrupt.clone());
        let started = caller.try_call("start", self.exports.call_start(&mut *store, &spec.class, &config)).await;
        store.data_mut().interruptible = Interruptible::Never;
        started
    }

    pub async fn poll(&mut self, max_records: u32, interrupt: &Arc<Interrupt>) -> Result<Polled, Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        store.data_mut().interruptible = Interruptible::ByWakeOrStop(interrupt.clone());
        let polled = caller.try_call("poll", self.exports.call_poll(&mut *store, max_records)).await;
        store.data_mut().interruptible = Interruptible::Never;

        let source::Polled { batch, checkpoints } = polled?;
        let batch = receive_batch(&mut self.receiver, batch)?;
        let record_counts = checkpoints.iter().map(|checkpoint| checkpoint.records as usize);
        if !record_counts.chain([batch.len()]).is_sorted() {
            return Err(malformed_batch("a checkpoint is out of order, or past the last record"));
        }
        let mut polled = Polled { batch, checkpoints: convert_all(checkpoints) };
        if let Some(from_reader) = store.data_mut().readers.pending_records.take() {
            polled.prepend(from_reader);
        }
        Ok(polled)
    }

    /// Tells the source that these pairs of a partition and an offset are stored.
    pub async fn durable(&mut self, offsets: impl IntoIterator<Item = (String, String)>) -> Result<(), Fault> {
        let offsets: Vec<_> =
            offsets.into_iter().map(|(partition, offset)| source::PartitionOffset { partition, offset }).collect();
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("durable", self.exports.call_durable(store, &offsets)).await
    }

    pub async fn keep_alive(&mut self) -> Result<(), Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("keep-alive", self.exports.call_keep_alive(store)).await
    }

    pub async fn signal(&mut self, signal: &str) -> Result<(), Fault> {
        let Some(exports) = self.sandbox.optional_exports::<signals::Guest>()? else {
            return Err(Error::bad_config("this connector takes no signals").into());
        };
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("signal", exports.call_signal(store, signal)).await
    }

    pub async fn stop(mut self) -> Result<(), Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.call("stop", self.exports.call_stop(store)).await
    }

    /// Each change is a partition and its new offset.
    pub async fn alter_offsets(
        mut self,
        config: &Settings,
        changes: Vec<(Option<String>, Option<String>)>,
    ) -> Result<bool, Fault> {
        let changes: Vec<_> =
            changes.into_iter().map(|(partition, offset)| source::OffsetChange { partition, offset }).collect();
        let config = pairs(config);
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        caller.try_call("alter-offsets", self.exports.call_alter_offsets(store, &spec.class, &config, &changes)).await
    }
}
