//! The exports with which a source's rows are compared with a sink's.

use super::convert::{Pairs, WitResult, convert_all, receive, send};
use super::registry::{Component, Kind, Plugins, unknown_class};
use super::tasks::{Slot, with_task};
use crate::bindings::exports::{row_checker, row_reader, sink};
use crate::bindings::imports::{records, row_keys};
use crate::verification::{RowChecker, RowReader, Sample};
use crate::{SinkBatch, SourceBatch};

thread_local! {
    static READER: Slot<dyn RowReader> = Slot::default();
    static CHECKER: Slot<dyn RowChecker> = Slot::default();
}

impl<P: Plugins> row_reader::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<Option<Vec<String>>> {
        let entry = Self::entry(&class)?;
        let Kind::Source { start_row_reader, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        let Some(mut reader) = start_row_reader(&entry.config(config)?)? else { return Ok(None) };
        let collections = reader.collections()?;
        READER.set(Some(reader));
        Ok(Some(collections))
    }

    fn take_sample(collection: String) -> WitResult<row_reader::Sample> {
        let mut as_read = SourceBatch::new(u32::MAX);
        let mut as_changed = SourceBatch::new(u32::MAX);
        let Sample { is_empty, estimated_rows, has_secret_cursors } =
            with_task(&READER, |reader| reader.sample(&collection, &mut as_read, &mut as_changed))?;
        let as_read = send(as_read.batch);
        let as_changed = send(as_changed.batch);
        Ok(row_reader::Sample { as_read, as_changed, is_empty, estimated_rows, has_secret_cursors })
    }

    fn read(collection: String, cursor: Option<String>, max_rows: u32) -> WitResult<(records::Batch, Option<String>)> {
        let mut out = SourceBatch::new(max_rows);
        let next = with_task(&READER, |reader| reader.read(&collection, cursor.as_deref(), max_rows, &mut out))?;
        Ok((send(out.batch), next))
    }

    fn unknown_keys(collection: String, keys: row_keys::Keys) -> WitResult<Vec<u32>> {
        Ok(with_task(&READER, |reader| reader.unknown_keys(&collection, &keys.into()))?)
    }

    fn look_up(collection: String, keys: row_keys::Keys) -> WitResult<records::Batch> {
        let mut out = SourceBatch::new(u32::MAX);
        with_task(&READER, |reader| reader.look_up(&collection, &keys.into(), &mut out))?;
        Ok(send(out.batch))
    }

    fn resend_signal(collection: String, keys: row_keys::Keys) -> WitResult<String> {
        Ok(with_task(&READER, |reader| reader.resend_signal(&collection, &keys.into()))?.to_string())
    }

    fn catch_up_signal(id: String) -> String {
        with_task(&READER, |reader| Ok(reader.catch_up_signal(&id))).unwrap_or_default().to_string()
    }
}

impl<P: Plugins> row_checker::Guest for Component<P> {
    fn start(class: String, config: Pairs) -> WitResult<bool> {
        let entry = Self::entry(&class)?;
        let Kind::Sink { start_row_checker, .. } = entry.kind else { return Err(unknown_class(&class).into()) };
        let checker = start_row_checker(&entry.config(config)?)?;
        let is_supported = checker.is_some();
        CHECKER.set(checker);
        Ok(is_supported)
    }

    fn learn(batch: records::Batch, origins: sink::Origins) -> WitResult<Option<row_checker::Destination>> {
        let batch = SinkBatch::new(receive(batch)?, origins.into());
        Ok(with_task(&CHECKER, |checker| checker.learn(&batch))?.map(Into::into))
    }

    fn compare(batch: records::Batch, origins: sink::Origins, all: bool) -> WitResult<Vec<row_checker::Finding>> {
        let batch = SinkBatch::new(receive(batch)?, origins.into());
        Ok(convert_all(with_task(&CHECKER, |checker| checker.compare(&batch, all))?))
    }

    fn list_keys(table: String, after: Vec<String>, max_keys: u32) -> WitResult<row_keys::Keys> {
        Ok(with_task(&CHECKER, |checker| checker.list_keys(&table, &after, max_keys))?.into())
    }
}
