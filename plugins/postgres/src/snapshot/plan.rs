//! Chooses the tables that a snapshot reads.

use std::collections::BTreeMap;

use ferrule_lib_capture_driver::SnapshotRequest;
use ferrule_lib_capture_relational::{PlannedTable, SnapshotPlan};
use ferrule_lib_sql::Client;
use ferrule_sdk::prelude::*;

use super::view::restrict_query;
use crate::catalogue::TableInfo;
use crate::catalogue::routing::Routing;
use crate::server::Server;
use crate::settings::Settings;
use crate::state::Backfill;

pub enum SnapshotKind {
    /// `snapshot.mode` asks for it.
    Initial,
    Signal(SnapshotRequest),
    /// The map's keys are the ids of the tables.
    Backfill(BTreeMap<u32, Backfill>),
}

impl SnapshotKind {
    /// Whether the table gets a truncate before its rows.
    pub fn replaces(&self, table: &TableInfo) -> bool {
        matches!(self, Self::Backfill(backfills) if backfills.get(&table.oid) == Some(&Backfill::Replacement))
    }
}

fn candidate(table: TableInfo) -> (TableInfo, String, u64, bool) {
    (table.clone(), table.name(), table.estimated_rows, !table.key.is_empty())
}

pub fn plan_snapshot(
    server: &mut Server,
    settings: &Settings,
    routing: &Routing,
    kind: &SnapshotKind,
) -> Result<SnapshotPlan<TableInfo>> {
    let request = match kind {
        SnapshotKind::Initial => None,
        SnapshotKind::Signal(request) => Some(request),
        SnapshotKind::Backfill(backfills) => {
            let all: SnapshotRequest =
                serde_json::from_value(json!({ "data-collections": [".*"] })).map_err(Error::fatal)?;
            let tables = tables_to_backfill(routing, backfills).into_iter().map(candidate);
            return Ok(settings.snapshot.plan(&settings.rules, Some(&all), tables));
        }
    };
    // Partitioned tables with no topic are planned too, and then replaced by their partitions. Their key is cleared, so
    // that they are not left to an incremental snapshot.
    let parents = routing.captured_parents(settings).filter(|parent| !routing.tables.contains_key(&parent.info.oid));
    let parents = parents.map(|parent| TableInfo { key: Vec::new(), ..parent.info.clone() });
    let tables = routing.tables.values().cloned().chain(parents);
    let mut plan = settings.snapshot.plan(&settings.rules, request, tables.map(candidate));
    if settings.is_strict {
        add_partitions(server, routing, &mut plan)?;
    }
    plan.tables.retain(|planned| routing.tables.contains_key(&planned.table.oid));
    Ok(plan)
}

/// What the config or a signal asks for a partitioned table holds for the partitions that have their own topics.
fn add_partitions(server: &mut Server, routing: &Routing, plan: &mut SnapshotPlan<TableInfo>) -> Result<()> {
    let parents = plan.tables.iter().filter(|planned| planned.table.is_partitioned);
    let queries = BTreeMap::from_iter(parents.map(|parent| (parent.table.oid, parent.query.clone())));
    let positions = BTreeMap::from_iter(plan.tables.iter().enumerate().map(|(at, planned)| (planned.table.oid, at)));
    for table in routing.tables.values().filter(|table| table.ancestors.iter().any(|oid| queries.contains_key(oid))) {
        let name = table.name();
        let mut query = table.ancestors.iter().find_map(|oid| queries.get(oid)?.clone());
        if let Some(query) = &mut query {
            let bounds = format!("SELECT coalesce(pg_get_partition_constraintdef({}), 'true')", table.oid);
            *query = restrict_query(query, &server.client.value(&bounds)?);
            plan.chunked.retain(|chunked| *chunked != name);
        }
        if let Some(at) = positions.get(&table.oid) {
            let own = &mut plan.tables[*at].query;
            *own = own.take().or(query);
        } else if !plan.chunked.contains(&name) {
            plan.tables.push_back(PlannedTable {
                table: table.clone(),
                name,
                estimated_rows: table.estimated_rows,
                query,
            });
        }
    }
    Ok(())
}

fn tables_to_backfill(routing: &Routing, backfills: &BTreeMap<u32, Backfill>) -> Vec<TableInfo> {
    let mut owners = BTreeMap::<u32, Vec<_>>::new();
    for leaf in routing.leaves.iter().filter(|leaf| leaf.entry.is_some()) {
        if backfills.contains_key(&leaf.oid) || backfills.contains_key(&leaf.owner) {
            owners.entry(leaf.owner).or_default().push(leaf);
        }
    }
    let narrowed = |(oid, leaves): (u32, Vec<_>)| {
        let table = routing.tables.get(&oid)?;
        Some(TableInfo { selection: routing.select(oid, &leaves).selection, ..table.clone() })
    };
    owners.into_iter().filter_map(narrowed).collect()
}
