//! The exports of a source and of its readers.

use ferrule_model::Error;

use super::convert::{Pairs, WitResult, convert_all, send};
use super::registry::{Component, Kind, Plugins, unknown_class};
use super::tasks::{Slot, SourceTask, with_task};
use crate::bindings::exports::{reader, signals, source, transactions};
use crate::bindings::imports::records;
use crate::host::parse_json;
use crate::{OffsetChange, Reader, Result, SourceBatch};

thread_local! {
    static SOURCE: Slot<dyn SourceTask> = Slot::default();
    static READER: Slot<dyn Reader> = Slot::default();
}

impl<P: Plugins> source::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let Kind::Source { start, .. } = Self::entry(&class)?.kind else { return Err(unknown_class(&class).into()) };
        SOURCE.set(Some(start(config.into_iter().collect())?));
        Ok(())
    }

    fn poll(max_records: u32) -> WitResult<source::Polled> {
        let mut out = SourceBatch::new(max_records);
        with_task(&SOURCE, |source| source.poll(&mut out))?;
        Ok(source::Polled { batch: send(out.batch), checkpoints: convert_all(out.checkpoints) })
    }

    fn durable(offsets: Vec<source::PartitionOffset>) -> WitResult<()> {
        for stored in offsets {
            with_task(&SOURCE, |source| source.durable(&stored.partition, &stored.offset))?;
        }
        Ok(())
    }

    fn keep_alive() -> WitResult<()> {
        Ok(with_task(&SOURCE, |source| source.keep_alive())?)
    }

    fn stop() {
        if let Some(source) = SOURCE.take() {
            source.stop();
        }
    }

    fn alter_offsets(class: String, config: Pairs, changes: Vec<source::OffsetChange>) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Kind::Source { alter_offsets, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        let config = entry.config(config)?;
        let changes = changes.into_iter().map(parse_change).collect::<Result<Vec<_>>>()?;
        Ok(alter_offsets(&config, &changes)?)
    }
}

fn parse_change(change: source::OffsetChange) -> Result<OffsetChange> {
    let parse = |json: Option<String>| json.as_deref().map(parse_json).transpose();
    Ok(OffsetChange { partition: parse(change.partition)?, offset: parse(change.offset)? })
}

impl<P: Plugins> reader::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let Kind::Source { start_reader, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        READER.set(Some(start_reader(&entry.config(config)?)?));
        Ok(())
    }

    fn read(order: Vec<u8>, max_records: u32) -> WitResult<(records::Batch, Vec<u8>)> {
        let mut out = SourceBatch::new(max_records);
        let note = with_task(&READER, |reader| reader.read(&order, &mut out))?;
        if !out.checkpoints.is_empty() {
            return Err(Error::fatal("a reader made a checkpoint, which only its task may").into());
        }
        Ok((send(out.batch), note))
    }
}

impl<P: Plugins> signals::Guest for Component<P> {
    fn signal(signal: String) -> WitResult<()> {
        Ok(with_task(&SOURCE, |source| source.signal(&signal))?)
    }
}

impl<P: Plugins> transactions::Guest for Component<P> {
    fn supported(class: String, config: Pairs) -> WitResult<transactions::Support> {
        let entry = Self::entry(&class)?;
        let Kind::Source { transaction_support, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        Ok(transaction_support(&entry.config(config)?).into())
    }
}
