//! Keeps the publication in step with the captured tables: at each start, and whenever the catalogue changes.

use std::collections::BTreeSet;

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::{Level, Part};

use super::Capture;
use crate::catalogue::FIRST_USER_OID;
use crate::catalogue::publication_plan::{PlannedStatement, PublicationPlan};
use crate::catalogue::routing::{LeafTable, Routing};
use crate::server::Server;
use crate::settings::{AutocreateMode, ON_UNLOGGED, Settings};
use crate::state::Backfill;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// A large catalogue is checked less often: the interval is at least this many times what a check takes.
const INTERVAL_PER_COST: u32 = 50;
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// The publication and the identities come first, then the tables. A last round finds that nothing is left.
const MAX_ROUNDS: usize = 4;
/// This is longer than the server takes to cancel an autovacuum that holds the lock.
const LONG_LOCK_TIMEOUT_MS: u32 = 2000;
const SHORT_LOCK_TIMEOUT_MS: u32 = 200;
/// These errors mean that the table is locked or has gone, or that another connector has just done the same.
const TRANSIENT_ERRORS: [&str; 6] = ["55P03", "40P01", "42P01", "42710", "23505", "tuple concurrently"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SyncTrigger {
    /// Nothing has been sent yet, or all tables are about to be read.
    FirstStart,
    Restart,
    CatalogueChange,
}

#[derive(Default)]
pub struct PublicationSync {
    /// The catalogue's fingerprint when a sync last had nothing left to do.
    fingerprint: Option<String>,
    next_check: Duration,
    warnings: Vec<String>,
}

/// Any DDL that affects the routing writes a new row to one of these catalogues, or deletes one.
fn fingerprint(server: &mut Server) -> SqlResult<String> {
    let classes =
        format!("pg_class WHERE oid >= {FIRST_USER_OID} AND relkind IN ('r', 'p', 'i') AND relpersistence <> 't'");
    let mut catalogues = vec![&*classes, "pg_namespace", "pg_inherits", "pg_publication", "pg_publication_rel"];
    catalogues.extend((server.version >= 15).then_some("pg_publication_namespace"));
    let sums = catalogues.iter().map(|rows| format!("(SELECT sum(xmin::text::int8) FROM {rows})"));
    server.client.value(&format!("SELECT ARRAY[{}]", Vec::from_iter(sums).join(", ")))
}

/// Returns false if the statement should be tried again later.
fn try_run(server: &mut Server, statement: &PlannedStatement, trigger: SyncTrigger) -> Result<bool> {
    let PlannedStatement { sql, is_exclusive, .. } = statement;
    let timeout = if *is_exclusive || trigger == SyncTrigger::CatalogueChange {
        SHORT_LOCK_TIMEOUT_MS
    } else {
        LONG_LOCK_TIMEOUT_MS
    };
    match server.client.query(&format!("SET LOCAL lock_timeout = {timeout}; {sql}")) {
        Ok(_) => {
            runtime::log(Level::Info, format!("ran {sql:.1000}"));
            Ok(true)
        }
        Err(error) if TRANSIENT_ERRORS.iter().any(|code| error.message.contains(code)) => Ok(false),
        Err(SqlError { fault: Fault::Denied, message, .. }) => {
            Err(Error::fatal(format!("{message}. Have an administrator run {sql:.1000}")))
        }
        Err(error) => Err(SqlError { message: format!("{}, in {sql:.1000}", error.message), ..error }.into()),
    }
}

pub fn sync_publication_if_due(capture: &mut Capture) -> Result<()> {
    let started = runtime::monotonic();
    if started < capture.publication_sync.next_check {
        return Ok(());
    }
    sync_publication_if_changed(capture)?;
    capture.followed_tables.forget_departed(capture.durable);
    let now = runtime::monotonic();
    capture.publication_sync.next_check =
        now + ((now - started) * INTERVAL_PER_COST).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    Ok(())
}

pub fn sync_publication_if_changed(capture: &mut Capture) -> Result<()> {
    let current = fingerprint(capture.server()?)?;
    if capture.publication_sync.fingerprint == Some(current) {
        Ok(())
    } else {
        sync_publication(capture, SyncTrigger::CatalogueChange)
    }
}

pub fn sync_publication(capture: &mut Capture, trigger: SyncTrigger) -> Result<()> {
    let settings = capture.settings.clone();
    let server = capture.server()?;
    let mut unpublished = BTreeSet::new();
    let mut round = 0;
    let (seen, routing, plan) = loop {
        let seen = fingerprint(server)?;
        let routing = Routing::read(server, &settings)?;
        let plan = PublicationPlan::new(&routing, &settings);
        check_errors(&plan, &settings, trigger)?;
        unpublished.extend(routing.leaves.iter().filter(|leaf| leaf.entry.is_none()).map(|leaf| leaf.oid));
        round += 1;
        let mut has_changed = false;
        if round < MAX_ROUNDS {
            for statement in &plan.statements {
                has_changed |= try_run(server, statement, trigger)?;
            }
        }
        if !has_changed && (plan.statements.is_empty() || fingerprint(server)? == seen || round == MAX_ROUNDS) {
            break (seen, routing, plan);
        }
    };
    if trigger == SyncTrigger::FirstStart
        && let Some(statement) = plan.statements.first()
    {
        return Err(Error::retriable(format!("waiting for a lock, to run {:.1000}", statement.sql)));
    }
    capture.publication_sync.fingerprint = plan.statements.is_empty().then_some(seen);
    capture.publication_sync.report(plan);
    let published = routing.leaves.iter().filter(|leaf| leaf.entry.is_some()).map(|leaf| leaf.oid);
    let added = published.filter(|oid| unpublished.contains(oid)).collect();
    follow_tables(capture, routing, trigger, &added)
}

fn check_errors(plan: &PublicationPlan, settings: &Settings, trigger: SyncTrigger) -> Result<()> {
    if trigger == SyncTrigger::FirstStart
        && settings.autocreate_mode != AutocreateMode::NoTables
        && let Some(error) = plan.error_at_first_start(settings)
    {
        return Err(Error::bad_config(error));
    }
    // The task goes on by itself once an administrator has acted, and the slot keeps the changes until then.
    plan.errors.first().map_or(Ok(()), |error| Err(Error::retriable(error)))
}

/// Adopts the routing, and asks for the rows that the stream has missed. `added` are the tables just published.
fn follow_tables(
    capture: &mut Capture,
    mut routing: Routing,
    trigger: SyncTrigger,
    added: &BTreeSet<u32>,
) -> Result<()> {
    let server = capture.server()?;
    let end_of_log = server.end_of_log()?;
    let xid_horizon = if added.is_empty() { server.visibility()?.next } else { server.xid_horizon()? };
    capture.assign_topics(&routing)?;
    if capture.offset.is_none() {
        capture.followed_tables.reset();
    } else {
        check_partitions(capture, &routing)?;
    }
    let missed = capture.followed_tables.update(&capture.settings, &routing, added, end_of_log);
    // At a first start, the initial snapshot reads the rows, if they are wanted at all.
    if trigger != SyncTrigger::FirstStart {
        request_missed_rows(capture, &routing, &missed);
    }
    if !missed.is_empty() || !added.is_empty() {
        capture.xid_horizon = xid_horizon;
    }
    capture.followed_tables.restore_parents(&mut routing);
    capture.routing = routing;
    Ok(())
}

/// The WAL has no deletes for the rows of a partition that is dropped or detached.
fn check_partitions(capture: &Capture, routing: &Routing) -> Result<()> {
    let settings = &capture.settings;
    let wants_deletes = settings.stops_at_unlogged && !settings.rules.skips("d");
    match capture.followed_tables.parent_that_lost_a_partition(routing) {
        Some(parent) if wants_deletes && parent.is_captured(settings) => Err(Error::fatal(format!(
            "a partition of {} was dropped or detached, and the WAL has no deletes for its rows. Delete them downstream, \
             or keep them there, and set {ON_UNLOGGED}=skip",
            parent.name()
        ))),
        _ => Ok(()),
    }
}

/// Asks for an incremental snapshot of each table that allows one, and for a backfill of the others.
fn request_missed_rows(capture: &mut Capture, routing: &Routing, missed: &[&LeafTable]) {
    let mut incremental = Vec::new();
    for leaf in missed {
        let table = &routing.details(leaf.oid).info;
        let name = table.name();
        runtime::log(Level::Info, format!("{name} is followed from now on, so the rows that it has are read"));
        let has_own_topic = leaf.owner == leaf.oid;
        if has_own_topic {
            capture.events.queue.remember_key(&name, &table.key);
        }
        let signals = &capture.settings.rules.signals;
        let has_override = [&name].into_iter().chain(&table.parents).any(|name| signals.has_override(name));
        if has_own_topic && !table.key.is_empty() && !has_override {
            incremental.push(name);
        } else {
            capture.followed_tables.add_backfill(leaf.oid, Backfill::Rows);
        }
    }
    capture.events.queue.require(incremental);
}

impl PublicationSync {
    fn report(&mut self, plan: PublicationPlan) {
        let mut warnings = Vec::from_iter(plan.warnings.into_iter().chain(plan.unlogged_tables));
        for PlannedStatement { sql, tables, .. } in plan.statements {
            warnings.push(format!("waiting for a lock, to run {sql:.1000}"));
            for name in tables {
                runtime::report_part(Part { name, state: "waiting".into(), done: 0, total: None });
            }
        }
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            runtime::log(Level::Warn, warning);
        }
        self.warnings = warnings;
    }
}
