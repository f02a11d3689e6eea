//! Reads which of the connector's objects exist in the database.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_capture_odbc::{TableDefinition, all_rows, for_each_row};
use ferrule_sdk::odbc::Form::{Integer, Text};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use crate::dialect::names::{FORMAT, GENERATIONS, STATE};
use crate::dialect::{Generation, Names, Trigger};
use crate::partitions::Partitions;
use crate::settings::TriggerSettings;

#[derive(Default, PartialEq, Eq)]
pub struct Inventory {
    /// The names of the objects in the connector's schema. An empty name stands for the schema itself.
    objects: BTreeSet<String>,
    /// The state table has its row, which is the last thing that the first installation adds.
    pub has_state: bool,
    pub generations: BTreeMap<i64, Generation>,
    pub triggers: Vec<Trigger>,
    /// For each table whose triggers all fire and all write to one generation, the number of that generation.
    pub working: BTreeMap<String, i64>,
    /// The tables whose primary key may be checked only at the commit.
    pub deferred_keys: BTreeSet<String>,
    /// The partitions of each partitioned table that has working triggers.
    pub partitions: BTreeMap<String, Partitions>,
}

pub fn from_newer_release(names: &Names) -> Error {
    Error::fatal(format!("{} is from a newer release. Run that", names.sql(STATE)))
}

impl Inventory {
    pub fn read(settings: &TriggerSettings, session: &mut Session) -> Result<Self> {
        let names = &settings.names;
        let sql = settings.dialect.sql();
        let mut found = Self::default();
        let schemas = Vec::from_iter(sql.objects_query.matches('?').map(|_| names.schema.as_str().into()));
        let objects = all_rows(session, sql.objects_query, &schemas, &[Text])?;
        found.objects = objects.iter().map(|row| row[0].text().into()).collect();
        if found.has(names, STATE) {
            let formats = all_rows(session, &format!(r#"SELECT "format" FROM {}"#, names.sql(STATE)), &[], &[Integer])?;
            // This comes before any other statement, which might be wrong for a newer release's objects.
            if formats.iter().any(|row| row[0].integer() != Some(FORMAT)) {
                return Err(from_newer_release(names));
            }
            found.has_state = !formats.is_empty();
        }
        if found.has(names, GENERATIONS) {
            found.generations = read_generations(names, session)?;
        }
        found.triggers = read_triggers(settings, session)?;
        found.working = found.find_working(sql.triggers_per_table);
        if let Some(query) = sql.deferred_keys_query {
            let rows = all_rows(session, query, &[], &[Text, Text])?;
            found.deferred_keys = rows.iter().map(|row| format!("{}.{}", row[0].text(), row[1].text())).collect();
        }
        found.partitions = Partitions::read(settings, session)?;
        found.partitions.retain(|table, _| found.working.contains_key(table));
        Ok(found)
    }

    pub fn has_schema(&self) -> bool {
        self.objects.contains("")
    }

    pub fn has(&self, names: &Names, object: &str) -> bool {
        self.objects.contains(&names.bare(object))
    }

    fn find_working(&self, triggers_per_table: usize) -> BTreeMap<String, i64> {
        let mut counts = BTreeMap::<_, usize>::new();
        for trigger in self.triggers.iter().filter(|trigger| trigger.is_working) {
            *counts.entry((trigger.table.name(), trigger.generation)).or_default() += 1;
        }
        counts.retain(|(table, number), count| {
            *count == triggers_per_table
                && self.generations.get(number).is_some_and(|generation| generation.table.name() == *table)
        });
        counts.into_keys().collect()
    }
}

fn read_generations(names: &Names, session: &mut Session) -> Result<BTreeMap<i64, Generation>> {
    let source = names.sql(GENERATIONS);
    let sql = format!(r#"SELECT "generation", "schema", "table", "columns" FROM {source}"#);
    let mut generations = BTreeMap::new();
    for row in all_rows(session, &sql, &[], &[Integer, Text, Text, Text])? {
        let number = row[0].integer().unwrap_or(0);
        let mut table = TableDefinition::named(row[1].text(), row[2].text());
        table.columns = serde_json::from_str(row[3].text())
            .map_err(|_| Error::fatal(format!("{source} is damaged, or from a newer release")))?;
        generations.insert(number, Generation { number, table });
    }
    Ok(generations)
}

fn read_triggers(settings: &TriggerSettings, session: &mut Session) -> Result<Vec<Trigger>> {
    let schema = [settings.names.schema.as_str().into()];
    let mut triggers = Vec::new();
    for_each_row(session, settings.dialect.sql().triggers_query, &schema, &[Text, Text, Text, Text, Integer], |row| {
        // Other connectors may have triggers in the same schema.
        if let Some(generation) = settings.names.generation_in(row[3].text()) {
            triggers.push(Trigger {
                table: TableDefinition::named(row[0].text(), row[1].text()),
                name: row[2].text().into(),
                generation,
                is_working: row[4].integer() == Some(1),
            });
        }
        Ok(())
    })?;
    triggers.sort_by_cached_key(|trigger| (trigger.table.name(), trigger.name.clone()));
    Ok(triggers)
}
