//! Works out what each record asks for, and in which table.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_lib_common::values::Members;
use ferrule_lib_sql::{Client, SqlError, SqlResult};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;
use ferrule_sdk::subscription::partition_count;
use foldhash::HashMap;

use super::creation::TableCreator;
use super::fields::RowRequest;
use super::layout::RowLayout;
use super::names::NameRegistry;
use super::settings::{JdbcSettings, KeyMode, Removal};
use crate::dialect::{Dialect, Renderer};
use crate::model::{Flavour, Operation, Write};
use crate::tables::{RequiredColumn, Table};
use crate::writer::{Action, Change, Mapping};

const MAX_LAYOUTS: usize = 10_000;
/// A column that someone has narrowed raises no error, so tables are read again after this long.
const LAYOUT_LIFETIME: Duration = Duration::from_secs(1);
/// This is added for each layout, so that the reading stays a small share of the time.
const LIFETIME_PER_LAYOUT: Duration = Duration::from_millis(200);

/// All that decides a layout. Schemas are compared by their addresses.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct LayoutKey {
    topic: String,
    /// This is empty if the topic alone decides the table.
    distinct_name: String,
    is_keyless: bool,
    schemas: [usize; 3],
    headers: Vec<(Vec<u8>, usize)>,
}

pub struct RowMapping {
    settings: JdbcSettings,
    renderer: Renderer,
    names: NameRegistry,
    is_named_by_source: bool,
    /// Each layout holds its schemas, so that no other schema gets one of their addresses.
    layouts: HashMap<LayoutKey, (RowLayout, Vec<SchemaRef>)>,
    layouts_since: Duration,
    /// The schema of the last change event, which spares the next one a look at its name.
    last_envelope: Option<SchemaRef>,
    /// The present record's key into `layouts`. It is kept so that the next record reuses its memory.
    layout_key: LayoutKey,
}

impl RowMapping {
    pub fn new(settings: JdbcSettings, config: &Config, dialect: &'static dyn Dialect) -> Result<Self, Problem> {
        settings.check()?;
        Ok(Self {
            renderer: Renderer::new(dialect, settings.flavour, settings.zone.clone(), settings.is_strict),
            names: NameRegistry::new(config, dialect),
            is_named_by_source: settings.table_format.contains("${source."),
            settings,
            layouts: HashMap::default(),
            layouts_since: Duration::ZERO,
            last_envelope: None,
            layout_key: LayoutKey::default(),
        })
    }

    fn is_envelope(&mut self, record: SinkRecord<'_>) -> SqlResult<bool> {
        let Some(schema) = record.value().schema.filter(|_| self.settings.flavour == Flavour::Debezium) else {
            return Ok(false);
        };
        if self.last_envelope.as_ref().is_some_and(|last| Arc::ptr_eq(last, schema)) {
            return Ok(true);
        }
        let name = schema.name().unwrap_or_default();
        if name.contains("SchemaChangeValue") {
            let topic = record.topic();
            return Err(SqlError::fatal(format!("{topic} holds schema changes, which are no rows. Do not read it")));
        }
        self.last_envelope = name.contains("Envelope").then(|| schema.clone());
        Ok(self.last_envelope.is_some())
    }

    /// Returns the record's table, or `None` if the record lacks a field that the table's name needs.
    fn claim_table(
        &mut self,
        client: &mut dyn Client,
        topic: &str,
        envelope: Option<&Members<'_>>,
    ) -> SqlResult<Option<Table>> {
        let Self { settings, renderer: Renderer { dialect, .. }, .. } = self;
        let Some((mut name, distinct_name)) =
            settings.table_name(topic, envelope)?.zip(settings.distinct_name(topic, envelope)?)
        else {
            return Ok(None);
        };
        if !settings.quotes_names && dialect.lowercases_unquoted_names() {
            name = name.to_lowercase();
        }
        let table = Table::new(*dialect, &name);
        if settings.table_format.contains("${") {
            self.names.claim(client, &table, "", &distinct_name)?;
        }
        Ok(Some(table))
    }

    fn without_table(&self, record: SinkRecord<'_>) -> SqlResult<Action> {
        // A tombstone has no `source`, and the delete before it has done its work.
        if record.value().is_null() || !self.settings.is_strict {
            return Ok(Action::Skip("records_without_table"));
        }
        Err(SqlError::bad_row(format!(
            "the record lacks a field of 'source' that the table's name {} needs",
            self.settings.table_format
        )))
    }

    fn is_yet_to_be_created(&self, client: &mut dyn Client, table: &Table) -> SqlResult<bool> {
        Ok(self.settings.creates_tables && table.columns(client)?.is_none())
    }

    fn truncate(
        &mut self,
        client: &mut dyn Client,
        record: SinkRecord<'_>,
        envelope: Option<&Members<'_>>,
    ) -> SqlResult<Action> {
        let removal = self.settings.truncate_removal(record);
        if removal == Removal::Skipped {
            return Ok(Action::Skip("truncates_skipped"));
        }
        let Some(table) = self.claim_table(client, record.topic(), envelope)? else {
            return self.without_table(record);
        };
        if self.is_yet_to_be_created(client, &table)? {
            return Ok(Action::Skip("truncates_skipped"));
        }
        if removal == Removal::Undecided {
            return Err(SqlError::bad_row(format!(
                "the record is a truncate. Set truncate.enabled to true to empty {table}, or to false to keep its rows"
            )));
        }
        let has_several_partitions = partition_count(record.original_topic()).is_some_and(|count| count > 1);
        if has_several_partitions && self.settings.truncates == Removal::Undecided {
            return Err(SqlError::bad_row(format!(
                "the record is a truncate, and its topic has several partitions, so {table} may already have newer rows. \
                 Set truncate.enabled to true to empty the table, and then snapshot it again. Or set it to false to keep its rows"
            )));
        }
        Ok(Action::Write(Write::Table(table.dialect.empty_table(&table.name))))
    }

    /// Whether a delete or a tombstone is to be written.
    fn applies_delete(&self, record: SinkRecord<'_>) -> SqlResult<bool> {
        let has_key = !matches!(self.settings.key_mode, KeyMode::None | KeyMode::Kafka);
        match self.settings.deletes {
            // Rows that are not stored by their key have no use for a tombstone.
            _ if record.value().is_null() && !has_key => Ok(false),
            Removal::Undecided => Err(SqlError::bad_row(
                "the record is a delete. Set delete.enabled to true to delete such rows by the record's key, \
                 or to false to keep them",
            )),
            decided => Ok(decided == Removal::Applied),
        }
    }

    fn request<'a>(
        &self,
        record: SinkRecord<'a>,
        envelope: Option<&Members<'a>>,
        row: Option<Datum<'a>>,
    ) -> SqlResult<RowRequest<'a>> {
        let operation = if row.is_some() { self.settings.insert_mode } else { Operation::Delete };
        let is_keyless = record.key().is_null()
            && self.settings.key_mode == KeyMode::RecordKey
            && self.settings.insert_mode != Operation::Update;
        let Some(envelope) = envelope.filter(|_| is_keyless) else {
            return Ok(RowRequest { record, operation, is_keyless: false, row, before: None });
        };
        let operation = match envelope.text("op") {
            Some("d") => Operation::DeleteOne,
            Some("u") => Operation::UpdateOne,
            _ => Operation::Insert,
        };
        let before = operation.finds_row_by_values().then(|| envelope.get("before"));
        if before.is_some_and(|before| before.is_null()) {
            return Err(SqlError::bad_row(
                "the change has neither a key nor the row as it was. Give the source's table a primary key, \
                 or REPLICA IDENTITY FULL",
            ));
        }
        Ok(RowRequest { record, operation, is_keyless, row, before })
    }

    /// Returns false if the record does not name its table.
    fn set_layout_key(&mut self, request: RowRequest<'_>, envelope: Option<&Members<'_>>) -> SqlResult<bool> {
        let record = request.record;
        let address = |datum: Datum<'_>| datum.schema.map_or(0, |schema| Arc::as_ptr(schema).addr());
        let headers = record.headers().filter(|_| self.settings.key_mode == KeyMode::RecordHeader);
        let layout_key = &mut self.layout_key;
        if self.is_named_by_source {
            let Some(distinct_name) = self.settings.distinct_name(record.topic(), envelope)? else { return Ok(false) };
            layout_key.distinct_name = distinct_name;
        }
        record.topic().clone_into(&mut layout_key.topic);
        layout_key.is_keyless = request.is_keyless;
        layout_key.schemas =
            [Some(record.key()), request.row, request.before].map(|datum| datum.map_or(usize::MAX, address));
        layout_key.headers = headers.map(|(name, value)| (name.into(), address(value))).collect();
        Ok(true)
    }

    /// Makes the layout for `layout_key`. Returns false if there is nothing to write to.
    fn add_layout(
        &mut self,
        client: &mut dyn Client,
        request: RowRequest<'_>,
        envelope: Option<&Members<'_>>,
    ) -> SqlResult<bool> {
        let RowRequest { record, row, before, .. } = request;
        let Some(table) = self.claim_table(client, record.topic(), envelope)? else { return Ok(false) };
        // Nothing can be deleted from a table that is yet to be created, and a key alone must not shape it.
        if request.operation == Operation::Delete && self.is_yet_to_be_created(client, &table)? {
            return Ok(false);
        }
        let creator = TableCreator { settings: &self.settings, renderer: &self.renderer, table: &table };
        let layout = RowLayout::new(client, creator, &mut self.names, request)?;
        let data = [record.key()].into_iter().chain(row).chain(before).chain(record.headers().map(|(_, value)| value));
        if self.layouts.len() >= MAX_LAYOUTS {
            self.layouts.clear();
        }
        self.layouts
            .insert(self.layout_key.clone(), (layout, data.filter_map(|datum| datum.schema.cloned()).collect()));
        Ok(true)
    }
}

impl Mapping for RowMapping {
    fn map(&mut self, client: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Action> {
        let value = record.value();
        let envelope = if self.is_envelope(record)? && !value.is_null() { Some(Members::of(value)?) } else { None };
        let envelope = envelope.as_ref();
        let row = match envelope.map(|envelope| (envelope.text("op"), envelope.get("after"))) {
            Some((Some("t"), _)) => return self.truncate(client, record, envelope),
            Some((Some("d"), _)) => None,
            Some((_, after)) if after.is_null() => return Err(SqlError::bad_row("the envelope has no 'after'")),
            Some((_, after)) => Some(after),
            None => Some(value).filter(|value| !value.is_null()),
        };
        if value.is_null() && record.key().is_null() {
            return Ok(Action::Skip("tombstones_without_key"));
        }
        if row.is_none() && !self.applies_delete(record)? {
            return Ok(Action::Skip("deletes_skipped"));
        }
        let request = self.request(record, envelope, row)?;
        if !self.set_layout_key(request, envelope)? {
            return self.without_table(record);
        }
        // Each further round follows a new layout, or a column that has become wider.
        loop {
            if let Some((layout, _)) = self.layouts.get_mut(&self.layout_key) {
                match layout.row(&self.settings, &self.renderer, request) {
                    Ok(write) => return Ok(Action::Write(write)),
                    Err(error) => layout.widen_or_reject(client, &self.settings, error)?,
                }
                self.layouts.clear();
            }
            if !self.add_layout(client, request, envelope)? {
                return Ok(Action::Skip("deletes_skipped"));
            }
        }
    }

    fn begin_batch(&mut self) {
        let now = runtime::monotonic();
        if now - self.layouts_since > LAYOUT_LIFETIME + LIFETIME_PER_LAYOUT * self.layouts.len() as u32 {
            self.layouts.clear();
            self.layouts_since = now;
        }
    }

    fn required_columns(
        &self,
        client: &mut dyn Client,
        changes: &[Change],
        message: &str,
    ) -> SqlResult<Vec<RequiredColumn>> {
        let mut by_table = BTreeMap::<&str, Vec<_>>::new();
        for row @ (target, _) in changes.iter().filter_map(Change::row) {
            by_table.entry(&target.table).or_default().push(row);
        }
        let mut found = Vec::new();
        for (name, rows) in by_table {
            let mut tables = self.layouts.values().map(|(layout, _)| &layout.table);
            if let Some(table) = tables.find(|table| table.name.quoted == name) {
                found.extend(table.required_column(client, &rows, message)?);
            }
        }
        Ok(found)
    }

    fn alters_tables(&self) -> bool {
        self.settings.alters_tables && self.settings.is_strict
    }

    fn make_read_only(&mut self) -> bool {
        self.settings.is_read_only = true;
        self.settings.alters_tables = false;
        self.names.make_read_only();
        true
    }

    fn forget_tables(&mut self) {
        self.layouts.clear();
    }

    fn may_be_keyless(&self) -> bool {
        self.settings.flavour == Flavour::Debezium && self.settings.key_mode == KeyMode::RecordKey
    }
}
