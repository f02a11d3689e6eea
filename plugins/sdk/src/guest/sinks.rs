//! The exports of a sink.

use ferrule_model::plugin::{Offsets, Origins, Rejection, TopicPartition};
use ferrule_model::{Batch, Error};

use super::exports::sink;
use super::{Component, Pairs, Plugins, Role, TASK, Task, WitResult, each_into, receive, records, unknown, with_task};
use crate::{Result, Sink, SinkBatch};

pub(super) trait SinkTask {
    fn keeps_positions(&self) -> bool;
    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets>;
    fn put(&mut self, batch: Batch, origins: Origins) -> Result<Vec<Rejection>>;
    fn flush(&mut self, current: Offsets) -> Result<Offsets>;
    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()>;
    fn keep_alive(&mut self) -> Result<()>;
    fn stop(self: Box<Self>);
}

impl<S: Sink> SinkTask for S {
    fn keeps_positions(&self) -> bool {
        Sink::keeps_positions(self)
    }
    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        Sink::open(self, partitions)
    }
    fn put(&mut self, batch: Batch, origins: Origins) -> Result<Vec<Rejection>> {
        SinkBatch::put_into(self, batch, origins)
    }
    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Sink::flush(self, current)
    }
    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        Sink::close(self, partitions)
    }
    fn keep_alive(&mut self) -> Result<()> {
        Sink::keep_alive(self)
    }
    fn stop(self: Box<Self>) {
        Sink::stop(*self);
    }
}

impl<P: Plugins> sink::Guest for Component<P> {
    fn start(class: String, config: Pairs, group: String) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Role::Sink { start, .. } = entry.role else { return Err(unknown(&class)) };
        TASK.set(start(&entry.config(config)?, &group)?);
        Ok(())
    }

    fn keeps_positions() -> bool {
        TASK.with_borrow(|task| matches!(task, Task::Sink(task) if task.keeps_positions()))
    }

    fn open(partitions: Vec<sink::TopicPartition>) -> WitResult<Vec<sink::PartitionOffset>> {
        let partitions: Vec<_> = each_into(partitions);
        Ok(each_into(with_task!(Sink(task) => task.open(&partitions))?))
    }

    fn put(batch: records::Batch, origins: sink::Origins) -> WitResult<Vec<records::Rejection>> {
        let batch = receive(batch)?;
        Ok(each_into(with_task!(Sink(task) => task.put(batch, origins.into()))?))
    }

    fn flush(current: Vec<sink::PartitionOffset>) -> WitResult<Vec<sink::PartitionOffset>> {
        Ok(each_into(with_task!(Sink(task) => task.flush(each_into(current)))?))
    }

    fn close(partitions: Vec<sink::TopicPartition>) -> WitResult<()> {
        let partitions: Vec<_> = each_into(partitions);
        Ok(with_task!(Sink(task) => task.close(&partitions))?)
    }

    fn keep_alive() -> WitResult<()> {
        Ok(with_task!(Sink(task) => task.keep_alive())?)
    }

    fn stop() {
        if let Task::Sink(task) = TASK.take() {
            task.stop();
        }
    }

    fn alter_offsets(class: String, config: Pairs, changes: Vec<sink::OffsetChange>) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Role::Sink { alter, .. } = entry.role else { return Err(unknown(&class)) };
        let changes = (changes.into_iter())
            .map(|sink::OffsetChange { topic, partition, offset }| (TopicPartition { topic, partition }, offset));
        Ok(alter(&entry.config(config)?, &changes.collect())?)
    }
}
