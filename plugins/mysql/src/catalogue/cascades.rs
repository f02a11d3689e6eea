//! InnoDB carries out a foreign key's CASCADE and SET NULL below the binlog, which has only the parent's change.
//! This finds the changes that may thus alter a captured table, by the foreign keys that the server has now.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_sql::{Client, Fault, MySqlQuoting, Quoting};
use ferrule_sdk::prelude::*;

use crate::columns::definition::{Definition, TableId};
use crate::ddl;
use crate::ddl::{ForeignKey, ReferentialAction, Session};
use crate::offset::Coordinates;
use crate::server::Server;
use crate::settings::{ON_UNLOGGED, Settings};

/// The changes to a table that reach a captured one, each with a description of the path that it takes.
#[derive(Default)]
pub struct Effects {
    pub of_delete: Option<String>,
    /// The keys are the names of the updated columns, in lower case.
    pub of_update: BTreeMap<String, String>,
}

pub struct Cascades {
    pub by_parent: BTreeMap<TableId, Effects>,
    /// The current definitions of the tables that were read.
    pub definitions: BTreeMap<TableId, Option<Definition>>,
    /// DDL before these coordinates is taken into account.
    pub read_at: Coordinates,
    /// The foreign keys that can change a captured table, each with the table that has it.
    keys: Vec<(TableId, ForeignKey)>,
}

impl Cascades {
    pub fn read(settings: &Settings) -> Result<Self> {
        let mut server = Server::connect(settings)?;
        let mut cascades = Self {
            by_parent: BTreeMap::new(),
            definitions: BTreeMap::new(),
            read_at: server.end_of_log()?.coordinates,
            keys: Vec::new(),
        };
        // From version 9.6, MySQL logs cascaded changes unless this variable is on.
        if server.variable("innodb_native_foreign_keys") == "OFF" {
            return Ok(cascades);
        }
        // The SQL mode changes how definitions are spelled.
        server.client.run("SET sql_mode = ''")?;
        let mut waiting = captured_children(&mut server, settings)?;
        let mut keys = Vec::new();
        while let Some(id) = waiting.pop_first() {
            // MariaDB hides the rules in information_schema from a user who may only SELECT.
            let ddl = match server.client.rows(&format!("SHOW CREATE TABLE {}", id.quoted())) {
                Err(error) if error.fault == Fault::Outage => return Err(error.into()),
                answer => answer.unwrap_or_default().pop().map(|[_, ddl]| ddl).unwrap_or_default(),
            };
            cascades.definitions.insert(id.clone(), ddl::parse_create_table(&ddl, None).ok());
            let session =
                Session { database: id.database.clone(), folds_names: server.folds_names(), ..Session::default() };
            for key in ddl::foreign_keys(&ddl, &session) {
                if key.on_delete != ReferentialAction::Nothing || key.on_update != ReferentialAction::Nothing {
                    if !cascades.definitions.contains_key(&key.parent) {
                        waiting.insert(key.parent.clone());
                    }
                    keys.push((id.clone(), key));
                }
            }
        }
        // A cascade may pass through tables that are not captured.
        let mut has_new_effects = true;
        while has_new_effects {
            has_new_effects = false;
            for (child, key) in &keys {
                has_new_effects |= cascades.add_effects(settings, child, key);
            }
        }
        keys.retain(|(child, key)| cascades.effects(settings, child, key) != (None, None));
        Ok(Self { keys, ..cascades })
    }

    /// Describes each foreign key that can change a captured table, and what the task then does.
    pub fn warnings(&self, settings: &Settings) -> Vec<Problem> {
        let warning = |(child, ForeignKey { name, parent, .. }): &(TableId, ForeignKey)| {
            let outcome = if settings.stops_at_unlogged {
                format!(
                    "So the task will stop at the first change of {parent} that may cascade. \
                     To go on without those rows' events, set {ON_UNLOGGED}=skip"
                )
            } else {
                "So those rows get no events. 'ferrule verify --repair' mends their copies".into()
            };
            let message = format!(
                "the foreign key {name} of {child} can change rows of a captured table, which the binlog does not show. {outcome}"
            );
            Problem::new(ON_UNLOGGED, message)
        };
        self.keys.iter().map(warning).collect()
    }

    /// Returns how a delete from the key's parent, and an update of it, reach a captured table.
    fn effects(&self, settings: &Settings, child: &TableId, key: &ForeignKey) -> (Option<String>, Option<String>) {
        let direct = |op: &str| {
            let is_sent = settings.captures(child) && !settings.rules.skips(op);
            is_sent.then(|| format!("{child} through its foreign key {}", key.name))
        };
        let further = self.by_parent.get(child);
        let of_child_delete = direct("d").or_else(|| further?.of_delete.clone());
        let of_child_update = direct("u")
            .or_else(|| key.columns.iter().find_map(|(own, _)| further?.of_update.get(&own.to_lowercase()).cloned()));
        let of_delete = match key.on_delete {
            ReferentialAction::Nothing => None,
            ReferentialAction::Cascade => of_child_delete,
            ReferentialAction::SetNull => of_child_update.clone(),
        };
        (of_delete, of_child_update.filter(|_| key.on_update != ReferentialAction::Nothing))
    }

    /// Returns whether any of the key's effects was new.
    fn add_effects(&mut self, settings: &Settings, child: &TableId, key: &ForeignKey) -> bool {
        let (of_delete, of_update) = self.effects(settings, child, key);
        if of_delete.is_none() && of_update.is_none() {
            return false;
        }
        let effects = self.by_parent.entry(key.parent.clone()).or_default();
        let before = (effects.of_delete.is_some(), effects.of_update.len());
        effects.of_delete = effects.of_delete.take().or(of_delete);
        if let Some(path) = of_update {
            for (_, column) in &key.columns {
                effects.of_update.entry(column.to_lowercase()).or_insert_with(|| path.clone());
            }
        }
        before != (effects.of_delete.is_some(), effects.of_update.len())
    }
}

/// Returns the captured tables that have a foreign key.
fn captured_children(server: &mut Server, settings: &Settings) -> Result<BTreeSet<TableId>> {
    let databases = server.client.rows("SELECT schema_name FROM information_schema.schemata")?;
    let captured = databases.iter().filter(|[name]| settings.captures_database(&server.fold_name(name.clone())));
    let list = Vec::from_iter(captured.map(|[name]| MySqlQuoting.literal(name))).join(", ");
    if list.is_empty() {
        return Ok(BTreeSet::new());
    }
    let children = server.client.rows(&format!(
        "SELECT table_schema, table_name FROM information_schema.key_column_usage \
         WHERE table_schema IN ({list}) AND referenced_table_name IS NOT NULL"
    ))?;
    let ids = children
        .into_iter()
        .map(|[database, table]| TableId { database: server.fold_name(database), table: server.fold_name(table) });
    Ok(ids.filter(|id| settings.captures(id)).collect())
}
