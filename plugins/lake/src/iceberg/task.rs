//! The Iceberg sink's task.

use std::marker::PhantomData;

use ferrule_sdk::prelude::*;
use ferrule_sdk::subscription::{group, topic_identity};
use ferrule_sdk::verification::RowChecker;

use super::Vendor;
use super::catalog::{Catalog, TableName};
use super::changes::ChangeReader;
use super::checker::Checker;
use super::commit::{self, Contents, Context, MAX_ATTEMPTS, SnapshotChange, Target};
use super::offsets::{StoredOffsets, TopicIds};
use super::settings::{self, SinkSettings};
use super::writer::IcebergWriter;
use crate::io::jobs::block_on;
use crate::task::{Task, is_retriable};

pub struct IcebergSink<V>(Task<IcebergWriter>, PhantomData<V>);

fn connect(config: &Config, group: &str) -> Result<Context> {
    let settings = SinkSettings::new(config, group)?;
    Ok(Context { catalog: Catalog::connect(settings.catalog.clone())?, settings })
}

/// Commits a snapshot that changes only the offsets, if the table has any of them.
async fn store_offsets(
    Context { settings, catalog }: &Context,
    name: &TableName,
    changes: &OffsetChanges,
) -> Result<()> {
    let ids = TopicIds::from_iter(
        changes.keys().map(|partition| (partition.topic.clone(), topic_identity(&partition.topic))),
    );
    for _ in 0..MAX_ATTEMPTS {
        let table = match catalog.load(name).await {
            Ok(Some(table)) => table,
            Err(error) if is_retriable(&error) => return Err(error),
            // The sink cannot have written a table that it cannot load.
            _ => return Ok(()),
        };
        let target = Target { table: &table, settings };
        let mut offsets = StoredOffsets::of(&table, &settings.group, target.branch())?;
        let stored = Vec::from_iter(changes.iter().filter(|(partition, _)| offsets.get(partition, &ids).is_some()));
        if stored.is_empty() {
            return Ok(());
        }
        stored.into_iter().for_each(|(partition, offset)| offsets.set(partition, *offset, &ids));
        let mut contents = Contents::default();
        contents.update(&table, target.branch(), false).await?;
        if commit::commit(
            catalog,
            target,
            &mut contents,
            commit::new_snapshot_id(),
            SnapshotChange::default(),
            &offsets,
        )
        .await?
        .is_ok()
        {
            return Ok(());
        }
    }
    Err(Error::retriable(format!("other writers keep committing to {name}")))
}

impl<V: Vendor> Plugin for IcebergSink<V> {
    const CLASS: &str = V::SINK;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let settings =
            match SinkSettings::new(config, "").and_then(|settings| ChangeReader::new(&settings).map(|_| settings)) {
                Ok(settings) => settings,
                Err(problem) => return vec![problem],
            };
        let key = if settings.catalog["type"] == "rest" { settings::URI } else { "iceberg.catalog.warehouse" };
        // An outage is no fault of the config.
        let refusal = Catalog::connect(settings.catalog).err().filter(|error| !is_retriable(error));
        Vec::from_iter(refusal.map(|error| Problem::new(key, error.message)))
    }
}

impl<V: Vendor> Sink for IcebergSink<V> {
    fn start(config: &Config, group: &str) -> Result<Self> {
        Ok(Self(Task::new(IcebergWriter::new(connect(config, group)?)?), PhantomData))
    }

    /// The group's offsets are never ahead of a table's, and what lies between is skipped.
    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.0.writer.open(partitions);
        Ok(Offsets::new())
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.0.put(batch)
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        self.0.flush(current)
    }

    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.0.staged.forget(partitions);
        self.0.writer.close(partitions)
    }

    fn start_row_checker(config: &Config) -> Result<Option<Box<dyn RowChecker>>> {
        Ok(Some(Box::new(Checker::new(connect(config, "")?)?)))
    }

    fn alter_offsets(config: &Config, changes: &OffsetChanges) -> Result<bool> {
        let context = connect(config, &group().unwrap_or_default())?;
        let listed = ChangeReader::new(&context.settings)?.listed_tables();
        for name in listed.map_or_else(|| block_on(context.catalog.all_tables()), Ok)? {
            block_on(store_offsets(&context, &name, changes))?;
        }
        Ok(true)
    }
}
