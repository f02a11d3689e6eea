//! The calls into a sink task.

use ferrule_model::config::Settings;
use ferrule_model::plugin::{OffsetChanges, Offsets, Origins, Rejection, TopicPartition};
use ferrule_model::{Batch, wire};

use super::convert::{pairs, receive_rejections};
use super::instance::Instance;
use crate::bindings::convert_all;
use crate::bindings::guest::sink;
use crate::bindings::host::records;
use crate::fault::Fault;
use crate::imports::sink_control::SinkControl;
use crate::imports::subscription::Subscription;
use crate::sandbox::Sandbox;

pub struct SinkGuest {
    sandbox: Sandbox,
    exports: sink::Guest,
    sender: wire::Sender,
}

impl SinkGuest {
    pub fn new(Instance { mut sandbox }: Instance) -> Result<Self, Fault> {
        let exports = sandbox.exports()?;
        Ok(Self { sandbox, exports, sender: wire::Sender::default() })
    }

    pub fn subscription(&self) -> &Subscription {
        &self.sandbox.store.data().subscription
    }

    pub fn control(&mut self) -> &mut SinkControl {
        &mut self.sandbox.store.data_mut().sink_control
    }

    pub async fn start(&mut self, config: &Settings, group: &str) -> Result<(), Fault> {
        self.subscription().set_group(group);
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        caller.try_call("start", self.exports.call_start(store, &spec.class, &pairs(config), group)).await
    }

    pub async fn keeps_positions(&mut self) -> Result<bool, Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.call("keeps-positions", self.exports.call_keeps_positions(store)).await
    }

    /// Returns the offsets that the sink wants to read from.
    pub async fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets, Fault> {
        let opened = convert_all(partitions.iter().cloned());
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let seeks = caller.try_call("open", self.exports.call_open(store, &opened)).await?;
        let seeks: Offsets = seeks.into_iter().map(Into::into).collect();
        for (partition, offset) in &seeks {
            if *offset < 0 || !partitions.contains(partition) {
                return Err(Fault::Breach(format!("it cannot seek to offset {offset} of {partition:.300}")));
            }
        }
        Ok(seeks)
    }

    /// The batch is unchanged when this returns, also with an error. If the call is cancelled, it has lost its data.
    pub async fn put(&mut self, batch: &mut Batch, origins: Origins) -> Result<Vec<Rejection>, Fault> {
        let origins = origins.into();
        let lent = records::Batch::from(self.sender.lend(batch));
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let rejections = caller.try_call("put", self.exports.call_put(store, &lent, &origins)).await;
        batch.data = lent.data;
        receive_rejections(rejections?, batch.len())
    }

    /// Returns the offsets that the sink has made durable. None is past its offset in `current`.
    pub async fn flush(&mut self, current: &Offsets) -> Result<Offsets, Fault> {
        let offsets = convert_all(current.clone());
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let reported = caller.try_call("flush", self.exports.call_flush(store, &offsets)).await?;
        let mut durable = Offsets::new();
        for (partition, offset) in reported.into_iter().map(<(TopicPartition, i64)>::from) {
            if offset >= 0
                && let Some(&limit) = current.get(&partition)
            {
                durable.insert(partition, offset.min(limit));
            }
        }
        Ok(durable)
    }

    pub async fn close(&mut self, partitions: &[TopicPartition]) -> Result<(), Fault> {
        let partitions = convert_all(partitions.iter().cloned());
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("close", self.exports.call_close(store, &partitions)).await
    }

    pub async fn keep_alive(&mut self) -> Result<(), Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.try_call("keep-alive", self.exports.call_keep_alive(store)).await
    }

    pub async fn stop(mut self) -> Result<(), Fault> {
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        caller.call("stop", self.exports.call_stop(store)).await
    }

    pub async fn alter_offsets(mut self, config: &Settings, changes: &OffsetChanges) -> Result<bool, Fault> {
        let to_wit = |(TopicPartition { topic, partition }, offset)| sink::OffsetChange { topic, partition, offset };
        let changes: Vec<_> = changes.clone().into_iter().map(to_wit).collect();
        let config = pairs(config);
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        caller.try_call("alter-offsets", self.exports.call_alter_offsets(store, &spec.class, &config, &changes)).await
    }
}
