//! The exports of a sink.

use ferrule_model::plugin::TopicPartition;

use super::convert::{Pairs, WitResult, convert_all, receive};
use super::registry::{Component, Kind, Plugins, unknown_class};
use super::tasks::{SinkTask, Slot, with_task};
use crate::bindings::exports::sink;
use crate::bindings::imports::records;

thread_local!(static SINK: Slot<dyn SinkTask> = Slot::default());

impl<P: Plugins> sink::Guest for Component<P> {
    fn start(class: String, config: Pairs, group: String) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Kind::Sink { start, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        SINK.set(Some(start(&entry.config(config)?, &group)?));
        Ok(())
    }

    fn keeps_positions() -> bool {
        SINK.with_borrow(|sink| sink.as_ref().is_some_and(|sink| sink.keeps_positions()))
    }

    fn open(partitions: Vec<sink::TopicPartition>) -> WitResult<Vec<sink::PartitionOffset>> {
        let partitions: Vec<_> = convert_all(partitions);
        Ok(convert_all(with_task(&SINK, |sink| sink.open(&partitions))?))
    }

    fn put(batch: records::Batch, origins: sink::Origins) -> WitResult<Vec<records::Rejection>> {
        let batch = receive(batch)?;
        Ok(convert_all(with_task(&SINK, |sink| sink.put(batch, origins.into()))?))
    }

    fn flush(current: Vec<sink::PartitionOffset>) -> WitResult<Vec<sink::PartitionOffset>> {
        Ok(convert_all(with_task(&SINK, |sink| sink.flush(convert_all(current)))?))
    }

    fn close(partitions: Vec<sink::TopicPartition>) -> WitResult<()> {
        let partitions: Vec<_> = convert_all(partitions);
        Ok(with_task(&SINK, |sink| sink.close(&partitions))?)
    }

    fn keep_alive() -> WitResult<()> {
        Ok(with_task(&SINK, |sink| sink.keep_alive())?)
    }

    fn stop() {
        if let Some(sink) = SINK.take() {
            sink.stop();
        }
    }

    fn alter_offsets(class: String, config: Pairs, changes: Vec<sink::OffsetChange>) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Kind::Sink { alter_offsets, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        let from_wit = |sink::OffsetChange { topic, partition, offset }| (TopicPartition { topic, partition }, offset);
        Ok(alter_offsets(&entry.config(config)?, &changes.into_iter().map(from_wit).collect())?)
    }
}
