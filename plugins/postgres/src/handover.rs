//! Supports a migration from Debezium, and a return to it.

use ferrule_lib_capture_relational::{has_pending_snapshots, note_columns};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::is_before;
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;

use crate::catalogue::publication::Publication;
use crate::catalogue::routing::Routing;
use crate::catalogue::{ReplicaIdentity, Selection, TableInfo, captured_tables, define_table};
use crate::columns::UnknownTypes;
use crate::columns::definition::Attribute;
use crate::offset::Offset;
use crate::server::Server;
use crate::server::slot::Slot;
use crate::settings::{AS_TEXT, INTERVALS, ON_UNLOGGED, PLUGIN, Settings, UNKNOWN_TYPES};
use crate::state::FollowedTables;

const STRICT_HINT: &str = "For Debezium's behaviour, set errors.strict=false";
const NEWLY_OPTIONAL: &str = "without REPLICA IDENTITY FULL the field is optional, and a delete has null in it, \
    where Debezium sends the default or a zero";

pub fn differences(settings: &Settings, config: &Config, version: Option<&str>) -> Result<Vec<String>> {
    let mut server = Server::connect(settings)?;
    if settings.drops_slot {
        return Err(Error::bad_config("stopping the connector would drop its slot. Remove slot.drop.on.stop first"));
    }
    // This refuses a slot for decoderbufs, which is Debezium's default.
    Slot::find_even_if_unfinished(&mut server, settings)?;
    let captured = captured_tables(&mut server, settings)?;
    let mut columns = Vec::new();
    let mut newly_optional = Vec::new();
    for table in &captured {
        let selection = Selection { has_virtual_columns: settings.is_strict, ..Selection::default() };
        for attribute in define_table(&mut server, &TableInfo { selection, ..table.clone() })?.attributes {
            let name = format!("{}.{}", table.name(), attribute.name);
            let is_logged = table.identity == ReplicaIdentity::Full || table.key.contains(&attribute.name);
            if settings.is_strict && attribute.is_required && !is_logged {
                newly_optional.push(name.clone());
            }
            columns.push((name, attribute));
        }
    }
    let mut notes = settings.rules.differences(version);
    notes.extend(column_notes(config, settings, &columns, version));
    notes.extend(note_columns(newly_optional, &format!("{NEWLY_OPTIONAL}. {STRICT_HINT}")));
    notes.extend(table_notes(settings, &Routing::read(&mut server, settings)?, &captured));
    if is_before(version, [3, 7]) {
        notes.push("source has the fields origin and origin_lsn, which Debezium 3.1 does not send".into());
    }
    Ok(notes)
}

fn has_any_type(attribute: &Attribute, types: &str) -> bool {
    types.split(' ').any(|name| name == attribute.data_type.standard_name())
}

fn column_notes(
    config: &Config,
    settings: &Settings,
    columns: &[(String, Attribute)],
    version: Option<&str>,
) -> Vec<String> {
    let type_mapping = &settings.type_mapping;
    let mut notes = Vec::new();
    let mut note = |applies: &dyn Fn(&Attribute) -> bool, text: &str| {
        let names = columns.iter().filter(|(_, attribute)| applies(attribute)).map(|(name, _)| name.clone());
        notes.extend(note_columns(names.collect(), text));
    };
    note(&|column| has_any_type(column, "name"), "a name has its value in streamed events, where Debezium sends null");
    note(
        &|column| has_any_type(column, "interval") && !type_mapping.intervals_are_text,
        "an interval is exact, where Debezium may be a microsecond off",
    );
    note(
        &|column| {
            has_any_type(column, "interval") && type_mapping.intervals_are_text && config.given(INTERVALS).is_none()
        },
        &format!("an interval is exact, and so is text. For Debezium's microseconds, set {INTERVALS}=numeric"),
    );
    note(
        &|column| type_mapping.unknown == UnknownTypes::Text && !type_mapping.knows(column),
        &format!(
            "the column is sent as the server's text. To leave it out as Debezium does, set {UNKNOWN_TYPES}=false"
        ),
    );
    note(
        &|column| has_any_type(column, "box lseg path polygon line circle tsvector") && is_before(version, [3, 7]),
        "the column is sent in the form of Debezium 3.7.1. An earlier release may not know its type",
    );
    if settings.is_strict {
        note(&|column| column.is_generated, &format!("a generated column is in streamed events too. {STRICT_HINT}"));
        note(
            &|column| has_any_type(column, "timetz"),
            &format!("a time keeps its offset, and is not moved to UTC. {STRICT_HINT}"),
        );
        note(
            &|column| has_any_type(column, "varbit") || column.dimensions > 1,
            &format!("the column is sent as the server's text. {STRICT_HINT}"),
        );
        note(
            &|column| column.data_type.item.is_some() && column.dimensions <= 1,
            &format!(
                "an array that has several dimensions or does not begin at 1 stops the task, unless its column is in \
                 {AS_TEXT}. {STRICT_HINT}"
            ),
        );
    }
    notes
}

fn table_notes(settings: &Settings, routing: &Routing, captured: &[TableInfo]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |applies: &dyn Fn(&TableInfo) -> bool, text: &str| {
        notes.extend(note_columns(captured.iter().filter(|table| applies(table)).map(TableInfo::name).collect(), text));
    };
    let is_filtered = |table: &TableInfo| {
        let selection = routing.tables.get(&table.oid).map(|table| &table.selection);
        selection
            .is_some_and(|selection| selection.columns.is_some() || selection.row_filters.iter().any(Option::is_some))
    };
    note(&is_filtered, "snapshots obey the publication's row filter and column list");
    note(&|table| !table.deferrable.is_empty(), "no delete is sent for a deferrable key that another row has taken");
    note(
        &|table| settings.is_strict && table.is_partitioned && !routing.tables.contains_key(&table.oid),
        &format!("a snapshot sends its rows only to the topics of its partitions. {STRICT_HINT}"),
    );
    note(
        &|table| settings.stops_at_unlogged && table.is_partitioned && routing.tables.contains_key(&table.oid),
        &format!("dropping or detaching a partition stops the task. To pass over that, set {ON_UNLOGGED}=skip"),
    );
    let excluded = routing.uncaptured(settings).filter(|table| settings.captures(&table.schema, &table.name()));
    notes.extend(note_columns(
        excluded.map(TableInfo::name).collect(),
        &format!("the partition is not captured, since table.exclude.list names its table. {STRICT_HINT}"),
    ));
    notes
}

pub fn hand_back(settings: &Settings) -> Result<HandBackPlan> {
    if let Some(stored) = &position(&settings.rules.partition())? {
        let has_tables_left = has_pending_snapshots(stored)? || !FollowedTables::load(stored)?.backfills().is_empty();
        if Offset::parse(&stored.offset)?.is_in_snapshot || has_tables_left {
            return Err(Error::bad_config("a snapshot is not complete. Let it finish first"));
        }
    }
    if settings.publishes_via_root
        && Publication::find(&mut Server::connect(settings)?, settings)?.is_some_and(|found| !found.is_via_root)
    {
        return Err(Error::bad_config(format!(
            "Debezium would send each partition to its own topic. Run ALTER PUBLICATION \"{}\" SET \
             (publish_via_partition_root = true) first",
            settings.publication
        )));
    }
    Ok(HandBackPlan { settings: vec![(PLUGIN.into(), "pgoutput".into())], ..HandBackPlan::default() })
}
