//! Makes and runs the statements that bring the connector's objects into line with the captured tables.
//!
//! A database may commit each statement by itself, so any of them may be the last that ran.

use std::collections::BTreeSet;

use ferrule_lib_capture_odbc::{TableDefinition, all_rows, quoted};
use ferrule_sdk::odbc::Form::Integer;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::catalogue::Inventory;
use crate::dialect::names::{FORMAT, GENERATIONS, PARTITION, QUEUE, SEQUENCE, STATE, images_object};
use crate::dialect::{Generation, Names, ROWS_LOST, TriggerDialect};
use crate::settings::{DDL, MODE, TriggerSettings};

/// The trace of a failed task holds little more than this.
const MAX_PRINTED_BYTES: usize = 12_000;
const QUEUE_COLUMNS: &str = r#"("id" BIGINT PRIMARY KEY, "page" BIGINT NOT NULL, "generation" INTEGER NOT NULL, "op" VARCHAR(1) NOT NULL, "at" TIMESTAMP NOT NULL, "transaction" BIGINT)"#;
const STATE_COLUMNS: &str = r#"("format" INTEGER PRIMARY KEY, "installation" BIGINT NOT NULL, "page" BIGINT NOT NULL, "purged" BIGINT NOT NULL)"#;

/// Statements that run in one transaction.
pub type Script = Vec<String>;

/// One of the connector's objects, with the statements that drop it.
pub struct Removal {
    pub kind: &'static str,
    pub name: String,
    pub script: Script,
}

/// Makes the scripts that are needed, given what has been `found`.
pub struct Installer<'a> {
    settings: &'a TriggerSettings,
    dialect: &'a dyn TriggerDialect,
    names: &'a Names,
    found: &'a Inventory,
}

impl<'a> Installer<'a> {
    pub fn new(settings: &'a TriggerSettings, found: &'a Inventory) -> Self {
        Self { settings, dialect: settings.dialect, names: &settings.names, found }
    }

    /// `wanted` are the captured tables, with the columns that are read. Each gets a new generation, unless it has a
    /// working one with those columns.
    pub fn install(&self, wanted: &[TableDefinition]) -> Result<Vec<Script>> {
        let mut scripts = vec![self.create_shared_objects()?];
        let wanted_names = BTreeSet::from_iter(wanted.iter().map(TableDefinition::name));
        for trigger in &self.found.triggers {
            let was_table_renamed = !trigger.name.starts_with(&self.names.trigger(&trigger.table, ""));
            if was_table_renamed || !wanted_names.contains(&trigger.table.name()) {
                scripts.push(vec![self.dialect.drop_trigger(self.names, trigger)]);
            }
        }
        let mut number = self.found.generations.keys().last().copied().unwrap_or(0);
        for table in wanted {
            let working = self.found.working.get(&table.name()).map(|number| &self.found.generations[number]);
            if working.is_none_or(|generation| generation.table.columns != table.columns) {
                number += 1;
                scripts.push(self.create_generation(&Generation { number, table: table.clone() }));
            }
        }
        scripts.retain(|script| !script.is_empty());
        Ok(scripts)
    }

    fn create_shared_objects(&self) -> Result<Script> {
        let names = self.names;
        let text = self.dialect.sql().long_text_type;
        let generation_columns =
            format!(r#"("generation" INTEGER PRIMARY KEY, "schema" {text}, "table" {text}, "columns" {text})"#);
        let create_table = |object, columns: &str| vec![format!("CREATE TABLE {} {columns}", names.sql(object))];
        let objects = [
            (SEQUENCE, vec![self.dialect.create_sequence(names)], None),
            (QUEUE, self.dialect.create_queue(names, QUEUE_COLUMNS), Some("SELECT, UPDATE, DELETE")),
            (GENERATIONS, create_table(GENERATIONS, &generation_columns), Some("SELECT")),
            (STATE, create_table(STATE, STATE_COLUMNS), Some("SELECT, UPDATE")),
        ];
        let schema = format!("SCHEMA {}", quoted(&names.schema));
        let mut script = Script::new();
        if !self.found.has_schema() {
            script.push(format!("CREATE {schema}"));
        }
        for (object, statements, privileges) in objects {
            if self.found.has(names, object) {
                continue;
            }
            let object = names.sql(object);
            if self.found.has_state {
                return Err(Error::fatal(format!(
                    "{object} is gone. Run once with {MODE}=remove, and reset the offsets"
                )));
            }
            script.extend(statements);
            script.extend(privileges.and_then(|privileges| self.grant(privileges, &object)));
        }
        if !self.found.has_state {
            script.extend(self.dialect.sql().schema_privilege.and_then(|privilege| self.grant(privilege, &schema)));
            script.push(format!("INSERT INTO {} VALUES ({FORMAT}, {}, 0, 0)", names.sql(STATE), runtime::now_ms()));
        }
        Ok(script)
    }

    fn create_generation(&self, generation: &Generation) -> Script {
        let Generation { number, table } = generation;
        let described = [&table.schema, &table.table, &json!(table.columns).to_string()];
        let described = described.map(|text| self.dialect.literal(text)).join(", ");
        let mut script = vec![format!("INSERT INTO {} VALUES ({number}, {described})", self.names.sql(GENERATIONS))];
        script.extend(self.dialect.create_generation(self.names, generation));
        script.extend(self.grant("SELECT, DELETE", &self.names.images(*number)));
        // If the table's earlier triggers have stopped firing, they may have missed deletes.
        let name = table.name();
        let had_triggers = self.found.generations.values().any(|earlier| earlier.table.name() == name);
        if self.settings.is_strict && had_triggers && !self.found.working.contains_key(&name) {
            script.push(format!(
                "INSERT INTO {} VALUES ({})",
                self.names.sql(QUEUE),
                self.queue_row(*number, ROWS_LOST)
            ));
        }
        script
    }

    /// A grant is needed only if an administrator creates the objects.
    fn grant(&self, privileges: &str, object: &str) -> Option<String> {
        self.settings.prints_ddl.then(|| format!("GRANT {privileges} ON {object} TO {}", quoted(&self.settings.user)))
    }

    /// The values of a row of the queue that has no image.
    fn queue_row(&self, generation: i64, op: &str) -> String {
        format!("{}, 0, {generation}, '{op}', {}, NULL", self.dialect.next_id(self.names), self.dialect.sql().utc_now)
    }

    /// Gives a trigger to each partition of the wanted tables that lacks one. These scripts must follow those of `install`.
    pub fn watch_partitions(&self, session: &mut Session, wanted: &[TableDefinition]) -> Result<Vec<Script>> {
        if !self.settings.is_strict {
            return Ok(Vec::new());
        }
        let wanted = BTreeSet::from_iter(wanted.iter().map(TableDefinition::name));
        let partitions = self.dialect.unwatched_partitions(self.names, session, &|table| wanted.contains(table))?;
        let has_watched = self.found.has(self.names, PARTITION);
        let mut scripts = Vec::new();
        if !has_watched && let Some(first) = partitions.first() {
            scripts.push(first.shared_statements.clone());
        }
        for partition in partitions {
            let mut script = partition.statements;
            // Before any partition is watched, nothing tells the new ones from those that a snapshot has read.
            if has_watched && let Some(generation) = self.found.working.get(&partition.table) {
                for (op, condition) in partition.missed {
                    let row = self.queue_row(*generation, op);
                    script.push(format!("INSERT INTO {} SELECT {row} WHERE {condition}", self.names.sql(QUEUE)));
                }
            }
            scripts.push(script);
        }
        Ok(scripts)
    }

    /// Drops the generations that no trigger writes to, once their changes have been purged.
    pub fn drop_unused_generations(&self, session: &mut Session) -> Result<Vec<Script>> {
        let Self { names, found, .. } = self;
        let in_use = BTreeSet::from_iter(found.triggers.iter().map(|trigger| trigger.generation));
        let mut scripts = Vec::new();
        for &number in found.generations.keys().filter(|number| found.has_state && !in_use.contains(number)) {
            let mut script = Script::new();
            if found.has(names, &images_object(number)) {
                script.extend(self.dialect.drop_generation(names, number));
            }
            // The row with the highest number stays, so that no number is used twice.
            if found.generations.keys().last() != Some(&number) {
                script.push(format!(r#"DELETE FROM {} WHERE "generation" = {number}"#, names.sql(GENERATIONS)));
            }
            let waiting = format!(r#"SELECT 1 FROM {} WHERE "generation" = {number} LIMIT 1"#, names.sql(QUEUE));
            if !script.is_empty() && all_rows(session, &waiting, &[], &[Integer])?.is_empty() {
                scripts.push(script);
            }
        }
        Ok(scripts)
    }

    /// Every object, in the order in which they can be dropped. The schema stays, since other connectors may share it.
    pub fn removals(&self) -> Vec<Removal> {
        let names = self.names;
        let mut removals = Vec::new();
        for trigger in &self.found.triggers {
            let name = format!("{} on {}", trigger.name, trigger.table.name());
            removals.push(Removal { kind: "trigger", name, script: vec![self.dialect.drop_trigger(names, trigger)] });
        }
        let mut add_if_found = |kind, object: &str, script| {
            if self.found.has(names, object) {
                removals.push(Removal { kind, name: format!("{}.{}", names.schema, names.bare(object)), script });
            }
        };
        let drop_function = vec![format!("DROP FUNCTION {}() CASCADE", names.sql(PARTITION))];
        add_if_found("function with triggers on partitions", PARTITION, drop_function);
        for &number in self.found.generations.keys() {
            add_if_found("table", &images_object(number), self.dialect.drop_generation(names, number));
        }
        for (kind, object) in [("table", STATE), ("table", GENERATIONS), ("table", QUEUE), ("sequence", SEQUENCE)] {
            add_if_found(kind, object, vec![format!("DROP {} {}", kind.to_uppercase(), names.sql(object))]);
        }
        removals
    }
}

/// With `trigger.ddl=print`, this fails with the statements in place of running them.
pub fn run_scripts(settings: &TriggerSettings, session: &mut Session, scripts: &[Script]) -> Result<()> {
    if settings.prints_ddl && !scripts.is_empty() {
        return Err(Error::bad_config(for_administrator(scripts)));
    }
    for script in scripts {
        session.begin()?;
        for sql in script {
            let first_line = sql.lines().next().unwrap_or_default();
            runtime::log(Level::Info, format!("running {first_line:.200}"));
            session.execute(sql, &[]).map_err(Error::from).map_err(|error| Error {
                message: format!("{error}, in: {first_line:.200}\nIf the user may not do this, set {DDL}=print"),
                ..error
            })?;
        }
        session.commit()?;
    }
    Ok(())
}

/// The whole message is valid SQL, so that it can be run as it is.
fn for_administrator(scripts: &[Script]) -> String {
    let mut text = format!("-- {DDL}=print: have an administrator run these statements, and try again.\n");
    for (at, script) in scripts.iter().enumerate() {
        let statements: String = script.iter().map(|sql| format!("{sql};\n")).collect();
        if at > 0 && text.len() + statements.len() > MAX_PRINTED_BYTES {
            return text + "-- More follow after the restart.\n";
        }
        text += &statements;
    }
    text
}
