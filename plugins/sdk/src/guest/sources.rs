//! The exports of a source and of its readers.

use ferrule_model::Error;

use super::exports::{reader, signals, source, transactions};
use super::{Component, Pairs, Plugins, Role, TASK, Task, WitResult, each_into, records, send, unknown, with_task};
use crate::source::{Running, parse};
use crate::{OffsetChange, Result, Source, SourceBatch};

pub(super) trait SourceTask {
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()>;
    fn durable(&mut self, partition: &str, offset: &str) -> Result<()>;
    fn signal(&mut self, signal: &str) -> Result<()>;
    fn keep_alive(&mut self) -> Result<()>;
    fn stop(self: Box<Self>);
}

impl<S: Source> SourceTask for Running<S> {
    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        Running::poll(self, out)
    }
    fn durable(&mut self, partition: &str, offset: &str) -> Result<()> {
        self.source.durable(&parse(partition)?, &parse(offset)?)
    }
    fn keep_alive(&mut self) -> Result<()> {
        self.source.keep_alive()
    }
    fn signal(&mut self, signal: &str) -> Result<()> {
        self.source.signal(&parse(signal)?)
    }
    fn stop(self: Box<Self>) {
        self.source.stop();
    }
}

impl<P: Plugins> source::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let Role::Source { start, .. } = Self::entry(&class)?.role else { return Err(unknown(&class)) };
        TASK.set(start(config.into_iter().collect())?);
        Ok(())
    }

    fn poll(max_records: u32) -> WitResult<source::Polled> {
        let mut out = SourceBatch::new(max_records);
        with_task!(Source(task) => task.poll(&mut out))?;
        Ok(source::Polled { batch: send(out.batch), checkpoints: each_into(out.checkpoints) })
    }

    fn durable(offsets: Vec<source::PartitionOffset>) -> WitResult<()> {
        Ok(with_task!(Source(task) => offsets.iter().try_for_each(|at| task.durable(&at.partition, &at.offset)))?)
    }

    fn keep_alive() -> WitResult<()> {
        Ok(with_task!(Source(task) => task.keep_alive())?)
    }

    fn stop() {
        if let Task::Source(task) = TASK.take() {
            task.stop();
        }
    }

    fn alter_offsets(class: String, config: Pairs, changes: Vec<source::OffsetChange>) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Role::Source { alter, .. } = entry.role else { return Err(unknown(&class)) };
        let parse = |json: Option<String>| json.as_deref().map(parse).transpose();
        let changes = (changes.into_iter())
            .map(|change| Ok(OffsetChange { partition: parse(change.partition)?, offset: parse(change.offset)? }));
        Ok(alter(&entry.config(config)?, &changes.collect::<Result<Vec<_>>>()?)?)
    }
}

impl<P: Plugins> reader::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Role::Source { start_reader, .. } = entry.role else { return Err(unknown(&class)) };
        TASK.set(Task::Reader(start_reader(&entry.config(config)?)?));
        Ok(())
    }

    fn read(order: Vec<u8>, max_records: u32) -> WitResult<(records::Batch, Vec<u8>)> {
        let mut out = SourceBatch::new(max_records);
        let note = with_task!(Reader(reader) => reader.read(&order, &mut out))?;
        if !out.checkpoints.is_empty() {
            return Err(Error::fatal("a reader made a checkpoint, which only its task may").into());
        }
        Ok((send(out.batch), note))
    }
}

impl<P: Plugins> signals::Guest for Component<P> {
    fn signal(signal: String) -> WitResult<()> {
        Ok(with_task!(Source(task) => task.signal(&signal))?)
    }
}

impl<P: Plugins> transactions::Guest for Component<P> {
    fn supported(class: String, config: Pairs) -> WitResult<transactions::Support> {
        let entry = Self::entry(&class)?;
        let Role::Source { support, .. } = entry.role else { return Err(unknown(&class)) };
        Ok(support(&entry.config(config)?).into())
    }
}
