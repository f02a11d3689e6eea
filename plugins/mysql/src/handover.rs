//! Supports a migration from Debezium, and a return to it.

use ferrule_lib_capture_relational::{Kind, has_pending_snapshots, note_columns};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::is_before;
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;

use crate::catalogue::Catalogue;
use crate::catalogue::cascades::Cascades;
use crate::columns::Unsigned;
use crate::columns::definition::{Column, Definition, Family};
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::{ON_UNLOGGED, ONLY_CAPTURED_DDL, Settings, UNSIGNED};
use crate::state::SchemaHistory;

const HISTORY: &str = "schema.history.internal";

fn read_catalogue(settings: &Settings) -> Result<Catalogue> {
    Ok(Catalogue::read(&mut Server::connect(settings)?, |id| settings.captures(id))?)
}

pub fn differences(settings: &Settings, version: Option<&str>) -> Result<Vec<String>> {
    let catalogue = read_catalogue(settings)?;
    let mut notes = settings.rules.differences(version);
    notes.extend(column_notes(settings, &catalogue, version));
    if settings.stops_at_unlogged {
        let parents = Cascades::read(settings)?.by_parent.keys().map(ToString::to_string).collect();
        let cascade = "a delete or a changed key may cascade into a captured table, which the binlog does not show";
        notes.extend(note_columns(parents, &format!("{cascade}, and so stops the task")));
        notes.push(format!(
            "a cascade or a dropped partition stops the task, and a table that is renamed to a captured name is read whole. \
             To pass over these as Debezium does, set {ON_UNLOGGED}=skip"
        ));
    }
    let has_others = catalogue.tables.keys().any(|id| settings.reads_definition_of(id) && !settings.sends_ddl_of(id));
    if settings.sends_schema_changes && has_others {
        notes.push(format!(
            "the DDL of tables that are not captured is not sent. To send it, set {ONLY_CAPTURED_DDL}=false"
        ));
    }
    if settings.sends_schema_changes && settings.is_strict && settings.rules.hides_columns() {
        notes
            .push("DDL that names a masked or excluded column is not sent. To send it, set errors.strict=false".into());
    }
    Ok(notes)
}

fn column_notes(settings: &Settings, catalogue: &Catalogue, version: Option<&str>) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |applies: &dyn Fn(&Column, &Kind) -> bool, text: &str| {
        let columns = catalogue
            .definitions()
            .flat_map(|(id, definition)| definition.columns.iter().map(move |column| (id, column)));
        let affected = columns.filter(|(id, column)| applies(column, &settings.type_mapping.kind(id, column)));
        notes.extend(note_columns(affected.map(|(id, column)| format!("{id}.{}", column.name)).collect(), text));
    };
    note(
        &|_, kind| *kind == Kind::Int8 && is_before(version, [3, 7]),
        "TINYINT becomes int8, where Debezium 3.1 sends int16",
    );
    note(
        &|column, kind| *kind == Kind::Int8 && column.length == Some(1),
        "a BOOLEAN that Debezium learned from streamed DDL becomes int8, since the server calls it TINYINT(1). \
         To keep it boolean, add TinyIntOneToBooleanConverter to converters",
    );
    note(
        &|column, _| column.family == Family::Double,
        "a REAL that Debezium learned from streamed DDL is float32 there, and becomes float64",
    );
    note(
        &|column, _| {
            column.labels.iter().any(|label| label.contains(['\'', '\\']))
                || format!("{:?}", column.default).contains(['\'', '\\'])
        },
        "labels and defaults that Debezium learned from streamed DDL lose their escapes",
    );
    let type_mapping = &settings.type_mapping;
    note(
        &|column, _| matches!(column.family, Family::Date | Family::DateTime) && !type_mapping.adjusts_years,
        "the years 0 to 99 stay as they are. For Debezium's default of 1970 to 2069, set enable.time.adjuster=true",
    );
    note(
        &|column, _| column.is_date() && type_mapping.is_strict,
        "outside the key the field is optional, a zero date is null, and neither it nor CURRENT_TIMESTAMP is a default of 1970. \
         A zero month or day stops the task. For Debezium's values, set errors.strict=false",
    );
    note(
        &|column, _| {
            column.family == Family::Integer(8) && column.is_unsigned && type_mapping.unsigned == Unsigned::Checked
        },
        &format!("a value from 2^63 stops the task. To let it wrap to negative as in Debezium, set {UNSIGNED}=long"),
    );
    notes
}

/// Debezium has no schema history for the time that it was away, so it must read the current tables into a new topic.
pub fn hand_back(settings: &Settings, config: &Config) -> Result<HandBackPlan> {
    if config.given("database.history.kafka.topic").is_some() {
        return Err(Error::bad_config(format!(
            "only Debezium 2 or later can take it back. Rename the database.history keys to {HISTORY}"
        )));
    } else if config.given(&format!("{HISTORY}.kafka.bootstrap.servers")).is_none() && config.given(HISTORY).is_none() {
        return Err(Error::bad_config(format!(
            "Debezium needs {HISTORY}.kafka.bootstrap.servers. Add it to the config"
        )));
    } else if config.given(HISTORY).is_some_and(|class| !class.ends_with(".KafkaSchemaHistory")) {
        return Err(Error::bad_config(format!(
            "only a history in Kafka can be made anew. Remove {HISTORY} from the config"
        )));
    }
    let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let mut plan = HandBackPlan::default();
    plan.settings.push(pair(
        &format!("{HISTORY}.kafka.topic"),
        &format!("{}-history-{}", settings.rules.prefix, runtime::now_ms()),
    ));
    if !settings.snapshot.mode.sends_rows && !config.is("snapshot.mode", "configuration_based") {
        plan.settings.push(pair("snapshot.mode", "no_data"));
    }
    let Some(stored) = position(&settings.rules.partition())? else { return Ok(plan) };
    if Offset::parse(&stored.offset)?.is_in_snapshot || has_pending_snapshots(&stored)? {
        return Err(Error::bad_config("a snapshot is not complete. Let it finish first"));
    }
    let shape = |definition: &Definition| {
        let family =
            |column: &Column| if column.family == Family::Boolean { Family::Integer(1) } else { column.family };
        Vec::from_iter(
            definition.columns.iter().map(|column| (column.name.to_lowercase(), family(column), column.is_unsigned)),
        )
    };
    let history = SchemaHistory::load(&stored.state)?.filter(|_| !stored.stale).unwrap_or_default();
    for (id, current) in read_catalogue(settings)?.definitions() {
        if history.get(id).is_some_and(|at_offset| shape(at_offset) != shape(current)) {
            return Err(Error::bad_config(format!(
                "{id} was altered after the offset. Let the connector catch up first"
            )));
        }
    }
    plan.first_start = vec![pair("snapshot.mode", "recovery"), pair("heartbeat.interval.ms", "1000")];
    Ok(HandBackPlan { started_topic: Some(settings.rules.heartbeat_topic.clone()), ..plan })
}
