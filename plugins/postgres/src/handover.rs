//! Taking over from Debezium, and handing back to it.

use ferrule_plugin_lib::capture::{Queue, is_before, note_columns};
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;

use crate::catalogue::Attribute;
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::{PLUGIN, Settings};
use crate::slot::Slot;

pub fn differences(settings: &Settings, version: Option<&str>) -> Result<Vec<String>> {
    let (mut server, mut notes, mut columns) =
        (Server::connect(settings)?, settings.rules.differences(version), Vec::new());
    if settings.drops_slot {
        return Err(Error::bad_config("stopping the connector would drop its slot. Remove slot.drop.on.stop first"));
    }
    // Debezium's default is a plugin that we cannot read.
    Slot::find(&mut server, settings)?;
    for table in server.captured(settings)? {
        let attributes = server.define(settings, &table)?.attributes.into_iter();
        columns.extend(attributes.map(|attribute| (format!("{}.{}", table.name(), attribute.name), attribute)));
    }
    let mut note = |applies: &dyn Fn(&Attribute) -> bool, text: &str| {
        notes.extend(note_columns(
            columns.iter().filter(|(_, attribute)| applies(attribute)).map(|(name, _)| name.clone()).collect(),
            text,
        ));
    };
    let is_among = |attribute: &Attribute, types: &str| types.split(' ').any(|name| name == attribute.data_type.name);
    note(
        &|attribute| is_among(attribute, "name"),
        "a name has its value in streamed events, where Debezium sends null",
    );
    note(
        &|attribute| is_among(attribute, "interval") && !settings.typing.intervals_are_text,
        "an interval is exact, where Debezium may be a microsecond off",
    );
    note(
        &|attribute| is_among(attribute, "box lseg path polygon line circle tsvector") && is_before(version, [3, 7]),
        "the column is sent in the form of Debezium 3.7.1. An earlier release may not know its type",
    );
    if is_before(version, [3, 7]) {
        notes.push("source has the fields origin and origin_lsn, which Debezium 3.1 does not send".into());
    }
    Ok(notes)
}

pub fn hand_back(settings: &Settings) -> Result<HandBackPlan> {
    let stored = position(&settings.rules.partition())?;
    if let Some(stored) = &stored
        && (Offset::parse(&stored.offset)?.is_in_snapshot || !Queue::load(Some(stored))?.is_empty())
    {
        return Err(Error::bad_config("a snapshot is not complete. Let it finish first"));
    }
    Ok(HandBackPlan { settings: vec![(PLUGIN.into(), "pgoutput".into())], ..HandBackPlan::default() })
}
