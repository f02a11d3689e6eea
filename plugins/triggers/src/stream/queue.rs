//! The statements on the queue: giving visible changes a page, reading a page, and purging pages.

use ferrule_lib_capture_odbc::{Values, all_rows, date_time};
use ferrule_lib_capture_relational::temporal::EPOCH;
use ferrule_sdk::odbc::Form::{Integer, Text};
use ferrule_sdk::odbc::{Datum as Sql, Session};
use ferrule_sdk::prelude::*;

use crate::catalogue::from_newer_release;
use crate::dialect::Names;
use crate::dialect::names::{FORMAT, QUEUE, STATE};
use crate::offset::Offset;
use crate::settings::TriggerSettings;

const CHANGES_PER_PAGE: usize = 1000;
const PAGES_PURGED_AT_ONCE: i64 = 32;

/// Where the queue stands, as the one row of the state table has it.
#[derive(Clone, Copy)]
pub struct Queue {
    pub installation: i64,
    /// The last page that has been given out.
    pub last_page: i64,
    /// The pages up to this one have been purged.
    pub purged_page: i64,
    /// When the row was read, on the server's clock.
    pub read_at_micros: i64,
}

/// One row of the queue.
pub struct QueuedChange {
    pub id: i64,
    pub generation: i64,
    pub op: String,
    pub micros: i64,
    pub transaction: Option<i64>,
}

pub struct Page {
    pub changes: Vec<QueuedChange>,
    /// How long ago the last change was made.
    pub lag_ms: u64,
}

fn micros(value: &Sql) -> i64 {
    date_time(value.text()).map_or(0, |at| at.duration_since(EPOCH).as_micros() as i64)
}

pub fn id_list(ids: impl IntoIterator<Item = i64>) -> String {
    Vec::from_iter(ids.into_iter().map(|id| id.to_string())).join(", ")
}

impl Queue {
    pub fn read(settings: &TriggerSettings, session: &mut Session) -> Result<Self> {
        let now = settings.dialect.sql().utc_now;
        let state = settings.names.sql(STATE);
        let sql = format!(r#"SELECT "installation", "page", "purged", {now} FROM {state} WHERE "format" = {FORMAT}"#);
        let row = all_rows(session, &sql, &[], &[Integer, Integer, Integer, Text])?.pop();
        let row = row.ok_or_else(|| from_newer_release(&settings.names))?;
        let [installation, last_page, purged_page] = [0, 1, 2].map(|at| row[at].integer().unwrap_or(0));
        Ok(Self { installation, last_page, purged_page, read_at_micros: micros(&row[3]) })
    }

    /// The lowest ids above `after` that this session sees with no page, but no more than fit on one.
    pub fn ids_without_page(names: &Names, session: &mut Session, after: i64) -> Result<Vec<i64>> {
        let queue = names.sql(QUEUE);
        let sql = format!(
            r#"SELECT "id" FROM {queue} WHERE "page" = 0 AND "id" > {after} ORDER BY "id" LIMIT {CHANGES_PER_PAGE}"#
        );
        Ok(all_rows(session, &sql, &[], &[Integer])?.iter().filter_map(|row| row[0].integer()).collect())
    }

    /// Puts these changes on the next page, unless there are none.
    pub fn add_page(&mut self, names: &Names, session: &mut Session, ids: &[i64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let Self { installation, last_page, .. } = *self;
        let page = last_page + 1;
        // The state's row is changed first, and only from its known value. So a stale task gives out no page.
        let take_number = format!(
            r#"UPDATE {} SET "page" = {page} WHERE "page" = {last_page} AND "installation" = {installation}"#,
            names.sql(STATE)
        );
        let assign = format!(
            r#"UPDATE {} SET "page" = {page} WHERE "page" = 0 AND "id" IN ({})"#,
            names.sql(QUEUE),
            id_list(ids.iter().copied())
        );
        session.begin()?;
        if session.execute(&take_number, &[])? != 1 || session.execute(&assign, &[])? != ids.len() as u64 {
            session.roll_back()?;
            return Err(Error::retriable(
                "another task is reading this queue. Check that no other connector has the same topic.prefix",
            ));
        }
        session.commit()?;
        self.last_page = page;
        Ok(())
    }

    pub fn read_page(settings: &TriggerSettings, session: &mut Session, page: i64) -> Result<Page> {
        let queue = settings.names.sql(QUEUE);
        let now = settings.dialect.sql().utc_now;
        let sql = format!(
            r#"SELECT "id", "generation", "op", "at", "transaction", {now} FROM {queue} WHERE "page" = {page} ORDER BY "id""#
        );
        let rows = all_rows(session, &sql, &[], &[Integer, Integer, Text, Text, Integer, Text])?;
        // No page is made empty, so someone else has purged this one. The task's next plan finds that out.
        let Some(last) = rows.last() else {
            return Err(Error::fatal(format!("page {page} of {queue} is gone. To lose nothing, reset the offsets")));
        };
        let change = |row: &Values| QueuedChange {
            id: row[0].integer().unwrap_or(0),
            generation: row[1].integer().unwrap_or(0),
            op: row[2].text().into(),
            micros: micros(&row[3]),
            transaction: row[4].integer(),
        };
        let lag_ms = (micros(&last[5]) - micros(&last[3])).max(0) as u64 / 1000;
        Ok(Page { changes: rows.iter().map(change).collect(), lag_ms })
    }

    /// Deletes whole pages up to the durable offset. It goes by their numbers, and so touches no change that has yet to
    /// become visible.
    pub fn purge(&mut self, names: &Names, session: &mut Session, durable: &Offset) -> Result<()> {
        let last = durable.page.min(self.purged_page + PAGES_PURGED_AT_ONCE);
        if durable.installation != self.installation || last <= self.purged_page {
            return Ok(());
        }
        let pages = format!(r#"FROM {} WHERE "page" BETWEEN {} AND {last}"#, names.sql(QUEUE), self.purged_page + 1);
        let generations = all_rows(session, &format!(r#"SELECT DISTINCT "generation" {pages}"#), &[], &[Integer])?;
        session.begin()?;
        let state = names.sql(STATE);
        session.execute(&format!(r#"UPDATE {state} SET "purged" = {last} WHERE "purged" < {last}"#), &[])?;
        for generation in generations.iter().filter_map(|row| row[0].integer()) {
            let images = names.images(generation);
            session.execute(&format!(r#"DELETE FROM {images} WHERE "id" IN (SELECT "id" {pages})"#), &[])?;
        }
        let count = session.execute(&format!("DELETE {pages}"), &[])?;
        session.commit()?;
        runtime::count("changes_purged", count);
        self.purged_page = last;
        Ok(())
    }
}
