//! Compares records with the rows of a mirror, for `ferrule verify`.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use ferrule_lib_common::values::json;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::{Decimal, ErrorKind};
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::{Destination, Finding, Keys, RowChecker, Verdict};
use roaring::RoaringBitmap;

use super::catalog::{Table, TableName};
use super::changes::{ChangeReader, Operation};
use super::commit::{Contents, Context};
use super::format::manifest::ContentFile;
use super::keys::{KeyDigest, KeyIndex, KeyList};
use super::layout::Layout;
use super::storage::StoredFile;
use crate::io::jobs::Slice;
use crate::parquet_file::ParquetReader;
use crate::rows::columns::ColumnType;
use crate::rows::{self, NULL, UNCHANGED};

/// A call must leave within its limit of CPU time. The keys that it has read are kept for the next.
const CALL_TIME: Duration = Duration::from_secs(7);

struct KnownTable {
    table: Table,
    layout: Layout,
    contents: Contents,
    index: KeyIndex,
    unrepeatable_columns: Vec<String>,
    listing: Option<Listing>,
}

/// How far the keys are listed. They are those of one snapshot, in the order of its files.
struct Listing {
    files: VecDeque<(Rc<ContentFile>, RoaringBitmap)>,
    reader: Option<ParquetReader<StoredFile>>,
    last_key: Vec<String>,
}

/// What the sink would write for a record. A delete has no row.
struct Expected {
    index: u32,
    key: Vec<u8>,
    row: Option<Vec<u8>>,
}

pub struct Checker {
    context: Context,
    reader: ChangeReader,
    tables: BTreeMap<String, KnownTable>,
}

fn within_a_call<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    Slice::waiting(CALL_TIME).run(work).unwrap_or_else(|| Err(Error::retriable("the table is still being read")))
}

fn key_text(ty: &ColumnType, cell: &[u8]) -> Result<String> {
    let instant = |micros| jiff::Timestamp::from_microsecond(micros).map_err(Error::bad_record);
    Ok(match (rows::item(cell)?, ty) {
        (Item::Boolean(flag), _) => u8::from(flag).to_string(),
        (Item::Int64(days), ColumnType::Date) => {
            instant(days.saturating_mul(rows::times::DAY_MICROS))?.strftime("%F").to_string()
        }
        (Item::Int64(micros), ColumnType::Time) => instant(micros)?.strftime("%T%.f").to_string(),
        (Item::Int64(micros), ColumnType::Timestamp { .. }) => instant(micros)?.strftime("%F %T%.f").to_string(),
        (Item::Bytes(text), ColumnType::String) => String::from_utf8_lossy(text).into(),
        (Item::Bytes(bytes), ColumnType::Uuid) => uuid::Uuid::from_slice(bytes).map_err(Error::bad_record)?.to_string(),
        (Item::Bytes(bytes), ColumnType::Decimal { scale, .. }) => {
            Decimal { unscaled: bytes.into(), scale: *scale }.to_string()
        }
        (Item::Bytes(bytes), _) => format!("\\x{}", hex::encode(bytes)),
        (other, _) => other.integer().map(|number| number.to_string()).unwrap_or_default(),
    })
}

impl KnownTable {
    fn key_texts(&self, key: &[u8]) -> Result<Vec<String>> {
        self.layout.key_columns().zip(rows::cells(key)?).map(|(column, cell)| key_text(&column.ty, cell)).collect()
    }

    fn differing_columns(&self, expected: &[u8], stored: &[u8]) -> Result<Vec<String>> {
        let (expected, stored) = (rows::cells(expected)?, rows::cells(stored)?);
        let differs = |position: usize| {
            let [expected, stored] = [&expected, &stored].map(|cells| *cells.get(position).unwrap_or(&NULL));
            expected != UNCHANGED && expected != stored
        };
        let columns = self.layout.schema.columns.iter().enumerate().filter(|(position, _)| differs(*position));
        Ok(columns
            .map(|(_, column)| column.name.clone())
            .filter(|name| !self.unrepeatable_columns.contains(name))
            .collect())
    }

    async fn compare(&mut self, branch: &str, expected: &[Expected]) -> Result<Vec<Finding>> {
        self.contents.update(&self.table, branch, true).await?;
        self.index.update(&self.table, &self.contents, &self.layout).await?;
        let mut keys = KeyList::default();
        expected.iter().for_each(|one| _ = keys.push(KeyDigest::of(&one.key)));
        let keys = keys.into_set();
        let mut places = BTreeMap::<Rc<str>, Vec<_>>::new();
        self.index
            .find(&keys, &self.contents, |path, position, hash| {
                places.entry(path.clone()).or_default().push((position, *hash))
            })
            .await?;
        let mut differences = vec![None; expected.len()];
        // Other readers see a column's initial value only once the file is rewritten.
        let mut columns = self.layout.schema.columns.clone();
        columns.iter_mut().for_each(|column| column.initial_value = None);
        for (path, places) in places {
            let mut reader = self.table.read_rows(&self.contents.data_files[&path], &columns).await?;
            for (position, hash) in places {
                let stored = reader.row_at(position.into()).await?.unwrap_or(NULL);
                for number in keys.numbers(&hash).map(|number| number as usize) {
                    differences[number] = Some(match &differences[number] {
                        Some(_) => vec!["the key has several rows".into()],
                        None => self.differing_columns(expected[number].row.as_deref().unwrap_or(stored), stored)?,
                    });
                }
            }
        }
        let finding = |(one, details): (&Expected, Option<Vec<String>>)| {
            let verdict = match (&one.row, &details) {
                (None, None) => Verdict::Absent,
                (None, Some(_)) => Verdict::Extra,
                (Some(_), None) => Verdict::Missing,
                (Some(_), Some(columns)) if columns.is_empty() => Verdict::Same,
                (Some(_), Some(_)) => Verdict::Different,
            };
            let key =
                self.layout.key_columns().map(|column| column.name.clone()).zip(self.key_texts(&one.key)?).collect();
            Ok(Finding {
                index: one.index,
                verdict,
                table: self.table.name.to_string(),
                key,
                details: details.unwrap_or_default(),
            })
        };
        expected.iter().zip(differences).map(finding).collect()
    }

    async fn list_keys(&mut self, branch: &str, after: &[String], max_keys: u32) -> Result<Keys> {
        // A listing that was interrupted, or that another instance has begun, starts again.
        let mut listing = match self.listing.take().filter(|listing| !after.is_empty() && listing.last_key == after) {
            Some(listing) => listing,
            None => {
                self.contents.update(&self.table, branch, true).await?;
                let files = self
                    .contents
                    .data_files
                    .values()
                    .map(|file| (file.clone(), self.contents.deleted_rows(&file.path)));
                Listing { files: files.collect(), reader: None, last_key: Vec::new() }
            }
        };
        let columns = Vec::from_iter(self.layout.key_columns().cloned());
        let mut values = Vec::new();
        while let Some((file, deleted)) =
            listing.files.front().filter(|_| values.len() < max_keys as usize * columns.len())
        {
            let reader = match &mut listing.reader {
                Some(reader) => reader,
                none => none.insert(self.table.read_rows(file, &columns).await?),
            };
            match reader.next_row().await? {
                Some((position, _)) if deleted.contains(position as u32) => {}
                Some((_, key)) => values.extend(self.key_texts(key)?),
                None => {
                    listing.reader = None;
                    listing.files.pop_front();
                }
            }
        }
        listing.last_key = values[values.len().saturating_sub(columns.len())..].into();
        self.listing = Some(listing);
        Ok(Keys { columns: columns.into_iter().map(|column| column.name).collect(), values })
    }
}

impl Checker {
    pub fn new(context: Context) -> Result<Self> {
        Ok(Self { reader: ChangeReader::new(&context.settings)?, context, tables: BTreeMap::new() })
    }

    /// Loads the table again, and keeps what was read of its files.
    fn refresh(&mut self, name: &TableName, key: Datum<'_>) -> Result<()> {
        let table = within_a_call(self.context.catalog.load(name))?;
        let table = table.ok_or_else(|| Error::bad_record(format!("the table {name} does not exist")))?;
        let layout = Layout::new(&table, &self.context.settings, key)?;
        let earlier = self
            .tables
            .remove(&name.to_string())
            .map(|known| (known.contents, known.index, known.unrepeatable_columns, known.listing));
        let (contents, index, unrepeatable_columns, listing) = earlier.unwrap_or_default();
        self.tables
            .insert(name.to_string(), KnownTable { table, layout, contents, index, unrepeatable_columns, listing });
        Ok(())
    }

    /// Sorts the records by their tables. One that the sink would reject becomes a finding.
    fn expected(&mut self, batch: &SinkBatch, refusals: &mut Vec<Finding>) -> Result<BTreeMap<String, Vec<Expected>>> {
        if !self.context.settings.is_mirror {
            return Err(Error::bad_record("the sink only appends. Set iceberg.tables.upsert-mode-enabled=true"));
        }
        let mut tables = BTreeMap::<String, Vec<Expected>>::new();
        for (index, record) in (0..).zip(batch.iter()) {
            let names = match self.reader.change(*record) {
                Ok(None) => Ok(Vec::new()),
                change => change.and_then(|_| self.reader.tables(*record, &self.context.settings).map(Vec::from)),
            };
            for name in names.iter().flatten() {
                if !tables.contains_key(&name.to_string()) {
                    self.refresh(name, record.key())?;
                }
                let expected = tables.entry(name.to_string()).or_default();
                match self.convert(&self.tables[&name.to_string()].layout, index, record) {
                    Err(error) if error.kind == ErrorKind::BadRecord => refusals.push(refusal(index, record, error)),
                    converted => expected.extend(converted?),
                }
            }
            refusals.extend(names.err().map(|error| refusal(index, record, error)));
        }
        Ok(tables)
    }

    fn convert(&self, layout: &Layout, index: u32, record: SinkRecord<'_>) -> Result<Option<Expected>> {
        let settings = &self.context.settings;
        let Some(change) = self.reader.change(*record)? else { return Ok(None) };
        let mut expected = Expected { index, key: Vec::new(), row: None };
        match &change.operation {
            Operation::Upsert { after, .. } => {
                let row = expected.row.insert(Vec::new());
                settings.converter.row(&layout.schema.columns, after, row)?;
                layout.key_of_row(row, &mut expected.key)?;
            }
            Operation::Delete(old) => layout.key_of_delete(settings, &change, old.as_ref(), &mut expected.key)?,
            Operation::Append(_) | Operation::Truncate => return Ok(None),
        }
        Ok(Some(expected))
    }
}

/// A record that makes no row is named by its own key.
fn refusal(index: u32, record: SinkRecord<'_>, error: Error) -> Finding {
    let key = vec![("key".into(), json(record.key()).unwrap_or_default())];
    Finding { index, verdict: Verdict::Refused, table: String::new(), key, details: vec![error.message] }
}

impl RowChecker for Checker {
    fn learn(&mut self, batch: &SinkBatch) -> Result<Option<Destination>> {
        let mut refusals = Vec::new();
        let tables = self.expected(batch, &mut refusals)?;
        if let Some(refusal) = refusals.first() {
            return Err(Error::bad_record(refusal.details.concat()));
        }
        let Some((name, expected)) = tables.first_key_value().filter(|(_, expected)| !expected.is_empty()) else {
            return Ok(None);
        };
        if tables.len() > 1 || expected.iter().any(|other| other.key != expected[0].key) {
            return Err(Error::bad_record("the same row does not always get one table and one key"));
        }
        let known = self.tables.get_mut(name).expect("it was just loaded");
        let mut unrepeatable_columns = Vec::new();
        for (first, other) in expected.iter().filter_map(|other| expected[0].row.as_ref().zip(other.row.as_ref())) {
            let columns = known.differing_columns(first, other)?;
            known.unrepeatable_columns.extend(columns.iter().cloned());
            unrepeatable_columns.extend(columns);
        }
        Ok(Some(Destination { table: name.clone(), unrepeatable_columns }))
    }

    fn compare(&mut self, batch: &SinkBatch, all: bool) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for (name, expected) in self.expected(batch, &mut findings)? {
            let known = self.tables.get_mut(&name).expect("it was just loaded");
            findings.extend(within_a_call(known.compare(self.context.settings.branch(&known.table.name), &expected))?);
        }
        findings.retain(|finding| all || !matches!(finding.verdict, Verdict::Same | Verdict::Absent));
        Ok(findings)
    }

    fn list_keys(&mut self, table: &str, after: &[String], max_keys: u32) -> Result<Keys> {
        let known = self.tables.get_mut(table).ok_or_else(|| Error::bad_record("no record has named this table"))?;
        known.table = within_a_call(self.context.catalog.load_existing(&known.table.name))?;
        within_a_call(known.list_keys(self.context.settings.branch(&known.table.name), after, max_keys))
    }
}
