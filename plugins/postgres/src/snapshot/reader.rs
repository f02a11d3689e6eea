//! One of several connections that read a snapshot in parallel.

use ferrule_lib_capture_relational::parallel::{RowSelection, Scanner};
use ferrule_lib_capture_relational::{Events, Marker, Row, Scanned};
use ferrule_lib_capture_sql::ranges;
use ferrule_lib_sql::Client;
use ferrule_sdk::prelude::*;

use super::scan::Scan;
use super::view::{ExportedView, View};
use crate::capture::Capture;
use crate::catalogue::TableInfo;
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::Settings;

const MIN_RANGE_PAGES: i128 = 128;
/// Earlier versions would read the whole table for each range.
const FIRST_VERSION_WITH_RANGES: u32 = 14;

pub struct SnapshotReader {
    capture: Capture,
    view: View,
    scan: Option<Scan>,
}

impl SnapshotReader {
    pub fn connect(settings: Settings) -> Result<Self> {
        let view = View { server: Server::connect(&settings)?, offset: Offset::default() };
        Ok(Self { capture: Capture::new(settings), view, scan: None })
    }

    /// Splits the table by pages, which suits any key and reads the disk in order. A row that the view sees stays on
    /// its page.
    fn split(&mut self, table: &TableInfo, max: u32) -> Result<Vec<String>> {
        if max == 1 || self.view.server.version < FIRST_VERSION_WITH_RANGES {
            return Ok(Vec::new());
        }
        // A foreign partition has no pages, and a grant on single columns does not cover `ctid`.
        let pages = self.view.server.client.value(&format!(
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class \
             WHERE oid IN (SELECT {oid} UNION SELECT relid FROM pg_partition_tree({oid})) \
             HAVING bool_and(relkind IN ('r', 'p')) AND has_table_privilege({oid}::oid, 'SELECT')",
            oid = table.oid
        ))?;
        Ok(ranges("ctid", 0..pages.parse().unwrap_or(0), MIN_RANGE_PAGES, max, |page| format!("'({page},0)'")))
    }
}

impl Scanner for SnapshotReader {
    type View = ExportedView;
    type Table = TableInfo;

    fn events(&mut self) -> &mut Events {
        &mut self.capture.events
    }

    fn enter(&mut self, view: ExportedView) -> Result<()> {
        self.view.join(&self.capture.settings, view)
    }

    fn begin(&mut self, table: &TableInfo, extent: RowSelection) -> Result<Vec<String>> {
        let decoder = self.view.lock_and_define(&self.capture, table)?;
        let (query, ranges) = match extent {
            RowSelection::Start { max_ranges } if decoder.table.may_be_split() => {
                (None, self.split(table, max_ranges)?)
            }
            RowSelection::Start { .. } => (None, Vec::new()),
            RowSelection::Range(condition) => (None, vec![condition]),
            RowSelection::Query(own) => (Some(own), Vec::new()),
        };
        let mut ranges = ranges.into_iter();
        self.scan = Some(self.view.scan(&self.capture, decoder, query.as_deref(), ranges.next())?);
        Ok(ranges.collect())
    }

    fn source(&self, table: &TableInfo, marker: Marker) -> Vec<u8> {
        self.view.source(&self.capture, table, Some(marker))
    }

    #[inline]
    fn next(&mut self, row: &mut Row, wait: Duration) -> Result<Scanned<'_>> {
        let scan = self.scan.as_mut().expect("a table was begun");
        scan.next(&mut self.view.server.client, &self.capture, row, Some(wait))
    }
}
