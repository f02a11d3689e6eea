//! The task, which polls its share of the tables in turn.

use std::collections::BTreeMap;

use ferrule_lib_common::counters;
use ferrule_lib_common::shares::Share;
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::{Level, Part, Progress};

use crate::cursor::Position;
use crate::database::{self, Database};
use crate::reading::Reading;
use crate::settings::{SourceSettings, WAITS};
use crate::tables::{self, Rows, Table};
use crate::waiting::Wait;

/// The tables that existed when the tasks were made. They go to the tasks in turn, and later ones by their names.
const KNOWN_TABLES: &str = "task.tables";
/// MySQL renews its list of transactions only after a tenth of a second in which no task has read it.
const RECHECK_PAUSE: Duration = Duration::from_millis(150);
const LONG_WAIT: Duration = Duration::from_secs(60);

struct Polled {
    table: Table,
    partition: Json,
    position: Position,
    due_at: Duration,
    /// The highest cursor that was seen, up to which the table is read once the wait is over.
    pending: Option<(Position, Wait)>,
    /// The last position of a limited query. Its rows are read again without the limit.
    unfinished: Option<Position>,
    rows: u64,
}

pub struct JdbcSource {
    settings: SourceSettings,
    share: Share,
    known_tables: Vec<String>,
    database: Option<Box<dyn Database>>,
    tables: BTreeMap<String, Polled>,
    list_at: Duration,
    /// The query that is under way, and its table's name.
    reading: Option<(String, Reading)>,
}

impl Polled {
    fn load(table: Table, settings: &SourceSettings) -> Result<Self> {
        let stored = table
            .partitions
            .iter()
            .find_map(|partition| position(partition).transpose().map(|stored| (partition, stored)));
        let initial = settings
            .initial_ms
            .map(|millis| if millis == -1 { runtime::now_ms() } else { millis }.saturating_mul(1000));
        let (partition, position) = match stored {
            Some((partition, stored)) => (partition.clone(), Position::from_offset(&stored?.offset)?),
            None => (
                table.partitions[0].clone(),
                Position { micros: initial.filter(|_| !settings.time_columns.is_empty()), id: None },
            ),
        };
        Ok(Self { table, partition, position, due_at: Duration::ZERO, pending: None, unfinished: None, rows: 0 })
    }

    fn report(&self, state: &str) {
        runtime::report_part(Part { name: self.table.name.clone(), state: state.into(), done: self.rows, total: None });
    }

    /// Starts the query, if there are rows that may be read now.
    fn begin(&mut self, settings: &SourceSettings, database: &mut dyn Database) -> Result<Option<Reading>> {
        if let Some(position) = self.unfinished.take() {
            let layout = self.table.layout(settings, database)?;
            let sql = self.table.select(settings, database, &layout, Rows::At(position))?;
            database.start(&sql)?;
            return Ok(Some(Reading::new(layout, false)));
        }
        if self.pending.is_none() && !settings.is_bulk() {
            let cursor = self.table.layout(settings, database)?.cursor;
            let highest = self.table.highest(settings, database, &cursor, self.position)?;
            self.pending = highest.map(|highest| (highest, Wait::new(!settings.time_columns.is_empty())));
            if self.pending.is_none() {
                self.due_at = runtime::monotonic() + settings.poll_interval;
                self.report("waiting");
                return Ok(None);
            }
        }
        if let Some((_, wait)) = self.pending.as_mut().filter(|_| settings.waits)
            && !wait.is_over(database)?
        {
            let waited = runtime::monotonic() - wait.since;
            if waited > LONG_WAIT {
                let what = format_args!(
                    "{} waits for a transaction that has been open for over a minute. End it, or set {WAITS}=false",
                    self.table.name
                );
                counters::add("long_waits", 1, Level::Warn, what);
            }
            // Tasks that all asked at the same pace could keep MySQL's list stale for ever.
            let jitter = Duration::from_nanos(runtime::monotonic().subsec_nanos() as u64 % 1000 * 300_000);
            self.due_at = runtime::monotonic() + RECHECK_PAUSE + jitter + (waited / 10).min(settings.poll_interval);
            self.report("waiting_for_transactions");
            return Ok(None);
        }
        let layout = self.table.layout(settings, database)?;
        let rows = match self.pending.take() {
            Some((highest, _)) => Rows::Between { after: self.position, up_to: highest },
            None => Rows::All,
        };
        let sql = self.table.select(settings, database, &layout, rows)?;
        database.start(&sql)?;
        Ok(Some(Reading::new(layout, settings.is_limited())))
    }
}

impl JdbcSource {
    fn list_tables(&mut self, database: &mut dyn Database, out: &mut SourceBatch) -> Result<()> {
        let mut listed = tables::list(&self.settings, database)?;
        listed.retain(|table| match self.known_tables.iter().position(|known| *known == table.name) {
            Some(index) => self.share.has_number(index as u32),
            None => self.share.has(&table.name, 0),
        });
        self.tables.retain(|name, _| listed.iter().any(|table| table.name == *name));
        for table in listed {
            if !self.tables.contains_key(&table.name) {
                let polled = Polled::load(table, &self.settings)?;
                // Otherwise each restart before the first row would move "now".
                if self.settings.initial_ms == Some(-1) {
                    out.checkpoint(&polled.partition, &polled.position.to_offset());
                }
                self.tables.insert(polled.table.name.clone(), polled);
            }
        }
        self.list_at = runtime::monotonic() + self.settings.table_interval;
        Ok(())
    }

    fn read(
        &mut self,
        database: &mut dyn Database,
        name: String,
        mut reading: Reading,
        out: &mut SourceBatch,
    ) -> Result<()> {
        let Some(polled) = self.tables.get_mut(&name) else { return Ok(()) };
        let has_ended = reading.poll(&self.settings, database, &polled.table, out);
        if let Some(position) = reading.sent.take() {
            polled.position = position;
            out.checkpoint(&polled.partition, &position.to_offset());
        }
        polled.rows += out.len() as u64;
        polled.report("running");
        if has_ended? {
            // A limit may have left rows unread.
            let pause = if self.settings.is_limited() { Duration::ZERO } else { self.settings.poll_interval };
            polled.due_at = runtime::monotonic() + pause;
            polled.unfinished = reading.unfinished();
            polled.report("waiting");
        } else {
            self.reading = Some((name, reading));
        }
        Ok(())
    }

    fn advance(&mut self, database: &mut dyn Database, out: &mut SourceBatch) -> Result<()> {
        if let Some((name, reading)) = self.reading.take() {
            return self.read(database, name, reading, out);
        }
        if runtime::monotonic() >= self.list_at {
            self.list_tables(database, out)?;
        }
        let next_at = self.tables.values().map(|polled| polled.due_at).fold(self.list_at, Duration::min);
        runtime::wait(next_at.saturating_sub(runtime::monotonic()));
        let due = self.tables.values_mut().filter(|polled| polled.due_at <= runtime::monotonic());
        let Some(polled) = due.min_by_key(|polled| polled.due_at) else { return Ok(()) };
        match polled.begin(&self.settings, database)? {
            Some(reading) => {
                let name = polled.table.name.clone();
                self.read(database, name, reading, out)
            }
            None => Ok(()),
        }
    }

    /// A table that has just been dropped is no reason to fail.
    fn has_lost_a_table(&self) -> bool {
        let listed =
            database::connect(&self.settings.endpoint).map(|mut database| tables::list(&self.settings, &mut *database));
        matches!(listed, Ok(Ok(listed)) if self.tables.keys().any(|name| listed.iter().all(|table| table.name != *name)))
    }

    fn report(&self) {
        let waits = self.tables.values().filter_map(|polled| polled.pending.as_ref());
        let longest = waits.map(|(_, wait)| runtime::monotonic() - wait.since).max().unwrap_or_default();
        let phase = if longest > self.settings.poll_interval.max(10 * RECHECK_PAUSE) {
            "waiting_for_transactions"
        } else {
            "polling"
        };
        let behind = self.reading.as_ref().and_then(|(name, _)| self.tables.get(name)?.position.micros);
        let behind_ms = behind.map_or(0, |micros| (runtime::now_ms() - micros / 1000).max(0) as u64);
        let done = Some(self.tables.values().map(|polled| polled.rows).sum());
        runtime::report(Progress {
            phase: phase.into(),
            done,
            total: None,
            lag_ms: Some(behind_ms.max(longest.as_millis() as u64)),
        });
    }
}

impl Source for JdbcSource {
    fn task_configs(mut config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        let settings = SourceSettings::new(&Config::new(&Self::keys(), config.clone())?)?;
        if settings.query.is_some() || max_tasks == 1 {
            return Ok(vec![config]);
        }
        let tables = tables::list(&settings, &mut *database::connect(&settings.endpoint)?)?;
        config.insert(KNOWN_TABLES.into(), Json::from_iter(tables.iter().map(|table| &table.name[..])).to_string());
        Ok(Share::task_configs(&config, max_tasks.min(tables.len().max(1) as u32)))
    }

    fn start(config: &Config) -> Result<Self> {
        let known: Json = config.text(KNOWN_TABLES).and_then(|list| list.parse().ok()).unwrap_or_default();
        Ok(Self {
            settings: SourceSettings::new(config)?,
            share: Share::read(config)?,
            known_tables: known.as_array().into_iter().flatten().filter_map(Json::as_str).map(Into::into).collect(),
            database: None,
            tables: BTreeMap::new(),
            list_at: Duration::ZERO,
            reading: None,
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        // After an error the connection is dropped, and with it the query that was under way.
        let mut database = self.database.take().map_or_else(|| database::connect(&self.settings.endpoint), Ok)?;
        if let Err(error) = self.advance(&mut *database, out) {
            self.list_at = Duration::ZERO;
            return Err(if error.kind != ErrorKind::Retriable && self.has_lost_a_table() {
                Error::retriable(error)
            } else {
                error
            });
        }
        self.database = Some(database);
        self.report();
        Ok(())
    }

    fn transaction_support(config: &Config) -> TransactionSupport {
        match SourceSettings::new(config) {
            Ok(settings) if !settings.is_bulk() => TransactionSupport::EXACTLY_ONCE,
            _ => TransactionSupport::default(),
        }
    }

    fn alter_offsets(_: &Config, changes: &[OffsetChange]) -> Result<bool> {
        changes
            .iter()
            .filter_map(|change| change.offset.as_ref())
            .try_for_each(|offset| Position::from_offset(offset).map(drop))?;
        Ok(true)
    }
}
