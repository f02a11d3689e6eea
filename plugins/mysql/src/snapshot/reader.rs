//! One of several connections that read a snapshot in parallel.

use std::rc::Rc;

use ferrule_lib_capture_relational::parallel::{RowSelection, Scanner};
use ferrule_lib_capture_relational::{Events, Marker, Row, Scanned};
use ferrule_lib_capture_sql::ranges;
use ferrule_lib_sql::{Client, MySqlQuoting, Quoting};
use ferrule_sdk::prelude::*;

use super::plan::DefinedTable;
use super::scan::{Scan, ScanQuery, retry_if_altered};
use super::view::begin_transaction;
use crate::capture::Capture;
use crate::capture::source_block::SourceInfo;
use crate::columns::definition::{Definition, Family, TableId};
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::Settings;

const MIN_RANGE_KEYS: i128 = 10_000;

pub struct SnapshotReader {
    capture: Capture,
    server: Server,
    offset: Offset,
    scan: Option<Scan>,
}

impl SnapshotReader {
    pub fn connect(settings: Settings) -> Result<Self> {
        let mut server = Server::connect(&settings)?;
        // DDL that waits for another reader would block this one, and that reader ends only with the whole snapshot.
        server.limit_lock_wait(&settings)?;
        Ok(Self { capture: Capture::new(settings), server, offset: Offset::default(), scan: None })
    }

    /// Splits the table by the primary key's first column, in whose order InnoDB keeps the rows.
    fn split(&mut self, id: &TableId, definition: &Definition, max: u32) -> Result<Vec<String>> {
        let leading = definition.key.first().filter(|_| definition.has_primary_key && max > 1);
        let leading = leading.and_then(|name| definition.position(name)).map(|at| &definition.columns[at]);
        let Some(column) = leading.filter(|column| matches!(column.family, Family::Integer(_))) else {
            return Ok(Vec::new());
        };
        let name = MySqlQuoting.identifier(&column.name);
        let bounds = self.server.client.rows(&format!("SELECT MIN({name}), MAX({name}) FROM {}", id.quoted()));
        let bounds: [String; 2] = bounds.map_err(|error| retry_if_altered(id, error))?.pop().unwrap_or_default();
        let [low, high] = bounds.map(|bound| bound.parse::<i128>().unwrap_or(0));
        Ok(ranges(&name, low..high + 1, MIN_RANGE_KEYS, max, |key| key.to_string()))
    }
}

impl Scanner for SnapshotReader {
    /// The view is the task's offset. The task holds its lock while the readers begin their transactions.
    type View = Json;
    type Table = DefinedTable;

    fn events(&mut self) -> &mut Events {
        &mut self.capture.events
    }

    fn enter(&mut self, offset: Json) -> Result<()> {
        self.offset = Offset::parse(&offset)?;
        self.server.check_is(self.offset.identity.server.as_deref().unwrap_or_default())?;
        Ok(begin_transaction(&mut self.server)?)
    }

    fn begin(&mut self, (id, definition): &Self::Table, extent: RowSelection) -> Result<Vec<String>> {
        let table = Rc::new(self.capture.table(id, definition)?);
        let mut ranges = match extent {
            RowSelection::Start { max_ranges } if table.may_be_split() => self.split(id, definition, max_ranges)?,
            _ => Vec::new(),
        };
        let first = if ranges.is_empty() { None } else { Some(ranges.remove(0)) };
        let query = match (&extent, &first) {
            (RowSelection::Query(sql), _) => ScanQuery::Override(sql),
            (RowSelection::Range(condition), _) | (_, Some(condition)) => ScanQuery::Range(condition),
            _ => ScanQuery::All,
        };
        self.scan = Some(Scan::begin(&mut self.capture, &mut self.server, query, id, definition.clone(), table)?);
        Ok(ranges)
    }

    fn source(&self, (id, _): &Self::Table, marker: Marker) -> Vec<u8> {
        SourceInfo::of_snapshot(&self.offset, marker).encode(&self.capture.events, &id.database, Some(&id.table))
    }

    #[inline]
    fn next(&mut self, row: &mut Row, wait: Duration) -> Result<Scanned<'_>> {
        let scan = self.scan.as_mut().expect("a table was begun");
        scan.next(&mut self.server, &self.capture.settings.type_mapping, row, Some(wait))
    }
}
