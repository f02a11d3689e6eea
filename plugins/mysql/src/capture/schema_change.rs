//! The records of the schema-change topic.

use std::rc::Rc;

use ferrule_lib_capture_relational::schema_changes::{ColumnDescription, TableChange, TableDescription};
use ferrule_lib_sql::{MySqlQuoting, Quoting, StandardQuoting};
use ferrule_sdk::model::json::hash_spread;
use ferrule_sdk::prelude::*;

use super::Capture;
use super::masks::former_masked_name;
use super::source_block::SourceInfo;
use crate::catalogue::Catalogue;
use crate::columns::definition::{Column, Definition, Literal, TableId, is_same_name};
use crate::ddl::{Action, Tokens};
use crate::server::Server;
use crate::settings::Settings;
use crate::state::SchemaHistory;

/// This replaces a statement that may show the default, labels or comment of a masked or excluded column.
const WITHHELD: &str = "/* This statement is left out, since it names a masked or excluded column. */";

pub struct SchemaChange {
    database: String,
    table: Option<TableId>,
    /// The value of `source.table`, which lists all tables of the statement.
    source_tables: Option<String>,
    ddl: String,
    change: Option<ChangedTable>,
}

struct ChangedTable {
    verb: &'static str,
    id: TableId,
    definition: Option<Rc<Definition>>,
}

/// One action of a statement, after it has been applied to the schema history.
pub struct AppliedAction<'a> {
    pub action: &'a Action<'a>,
    pub ddl: &'a str,
    pub has_changed_definition: bool,
}

impl AppliedAction<'_> {
    /// Returns the table that the record describes. An index that changes no key does not count.
    fn described_table(&self) -> Option<&TableId> {
        self.action
            .table_after()
            .filter(|_| self.has_changed_definition || !matches!(self.action, Action::Index { .. }))
    }

    fn is_sent(&self, settings: &Settings, database: &str) -> bool {
        if matches!(self.action, Action::CreateDatabase { .. } | Action::DropDatabase(_)) {
            settings.captures_database(database)
        } else if let Some(id) = self.described_table() {
            settings.sends_ddl_of(id) || self.action.renamed().is_some_and(|(from, _)| settings.captures(from))
        } else {
            !settings.sends_only_captured_ddl && (database.is_empty() || settings.captures_database(database))
        }
    }

    fn changed_table(&self, history: &SchemaHistory) -> Option<ChangedTable> {
        let id = self.described_table()?;
        let (verb, definition) = match self.action {
            Action::DropTable(_) => ("DROP", None),
            Action::CreateTable { .. } | Action::CopyTable { .. } => ("CREATE", Some(history.get(id)?.clone())),
            _ => ("ALTER", Some(history.get(id)?.clone())),
        };
        Some(ChangedTable { verb, id: id.clone(), definition })
    }
}

fn describe_column(column: &Column, is_mariadb: bool) -> ColumnDescription {
    ColumnDescription {
        name: column.name.clone(),
        jdbc_type: column.jdbc_type,
        type_name: column.type_name.clone(),
        charset: column.charset.clone().filter(|_| !column.is_binary()),
        length: column.length,
        scale: column.scale,
        is_optional: !column.is_required,
        is_generated: column.auto_increments || (column.has_on_update && !is_mariadb),
        comment: column.comment.clone(),
        default: column.default.clone().map(|literal| match literal {
            Literal::Text(text) | Literal::Bits(text) | Literal::Zoned(text, _) => text,
            Literal::Hex(digits) => format!("0x{digits}"),
            Literal::Now => "1970-01-01 00:00:00".into(),
        }),
        labels: column.labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect(),
    }
}

impl SchemaChange {
    fn about_database(database: &str, ddl: String) -> Self {
        Self { database: database.into(), table: None, source_tables: None, ddl, change: None }
    }

    fn about_table(verb: &'static str, id: &TableId, definition: Option<Rc<Definition>>, ddl: String) -> Self {
        Self {
            database: id.database.clone(),
            table: Some(id.clone()),
            source_tables: Some(id.table.clone()),
            ddl,
            change: Some(ChangedTable { verb, id: id.clone(), definition }),
        }
    }

    /// Returns statements that would turn any schema into the catalogue's, as Debezium sends before a snapshot.
    pub fn for_snapshot(settings: &Settings, server: &Server, catalogue: &Catalogue) -> Vec<Self> {
        let [charset, collation] = ["character_set_server", "collation_server"].map(|name| server.variable(name));
        let mut changes =
            vec![Self::about_database("", format!("SET character_set_server={charset}, collation_server={collation}"))];
        let tables: Vec<_> =
            catalogue.tables.iter().filter(|(id, entry)| settings.sends_ddl_of(id) && !entry.ddl.is_empty()).collect();
        changes.extend(
            tables
                .iter()
                .map(|(id, _)| Self::about_table("DROP", id, None, format!("DROP TABLE IF EXISTS {}", id.quoted()))),
        );
        for tables in tables.chunk_by(|(a, _), (b, _)| a.database == b.database) {
            let database = &tables[0].0.database;
            let name = MySqlQuoting.identifier(database);
            let options = catalogue
                .databases
                .get(database)
                .map(|[charset, collation]| format!(" CHARSET {charset} COLLATE {collation}"));
            let statements = [
                format!("DROP DATABASE IF EXISTS {name}"),
                format!("CREATE DATABASE {name}{}", options.unwrap_or_default()),
                format!("USE {name}"),
            ];
            changes.extend(statements.map(|ddl| Self::about_database(database, ddl)));
            changes.extend(
                tables.iter().map(|(id, entry)| {
                    Self::about_table("CREATE", id, entry.definition.clone().ok(), entry.ddl.clone())
                }),
            );
        }
        changes
    }

    pub fn for_statement(capture: &Capture, current_database: &str, actions: &[AppliedAction<'_>]) -> Vec<Self> {
        let mut tables = Vec::from_iter(actions.iter().filter_map(AppliedAction::described_table));
        // Debezium lists them in the order of Java's hash set.
        tables.sort_by_key(|id| hash_spread(&id.to_string()) & 15);
        tables.dedup();
        let mut changes = Vec::new();
        for applied in actions {
            let database = applied.action.database().unwrap_or(current_database);
            if !applied.is_sent(&capture.settings, database) {
                continue;
            }
            let names = Vec::from_iter(tables.iter().filter(|id| id.database == database).map(|id| id.table.as_str()));
            let is_about_database = matches!(applied.action, Action::CreateDatabase { .. } | Action::DropDatabase(_));
            changes.push(Self {
                database: database.into(),
                table: applied.action.table_after().cloned(),
                source_tables: (!is_about_database).then(|| names.join(",")),
                ddl: applied.ddl.into(),
                change: applied.changed_table(&capture.history),
            });
        }
        changes
    }

    /// Removes what the record would show of masked and excluded columns.
    fn redact(&mut self, settings: &Settings) {
        let rules = &settings.rules;
        let Some(id) = self.table.as_ref().filter(|_| settings.is_strict && rules.hides_columns()) else { return };
        let mut masked_names = Vec::new();
        if let Some(ChangedTable { definition: Some(definition), .. }) = &mut self.change {
            Rc::make_mut(definition).columns.retain_mut(|column| {
                let name = format!("{id}.{}", column.name);
                let is_sent = rules.sends_column(&name);
                if !is_sent || rules.hides_column(&name) || former_masked_name(settings, column).is_some() {
                    masked_names.push(column.name.clone());
                    column.default = None;
                    column.labels.clear();
                }
                is_sent
            });
        }
        let is_masked = |word: &str| {
            masked_names.iter().any(|name| is_same_name(name, word)) || rules.hides_column(&format!("{id}.{word}"))
        };
        if Tokens::new(&self.ddl, 0).cursor().all_tokens().iter().any(|token| is_masked(&token.text)) {
            self.ddl = WITHHELD.into();
        }
    }

    pub fn send(mut self, capture: &Capture, out: &mut SourceBatch, source: &SourceInfo<'_>) -> Result<()> {
        self.redact(&capture.settings);
        let describe = |table: Rc<Definition>| TableDescription {
            charset: Some(table.charset.clone()),
            key: table.key.clone(),
            columns: table.columns.iter().map(|column| describe_column(column, capture.is_mariadb)).collect(),
            comment: table.comment.clone(),
        };
        let change = self.change.map(|ChangedTable { verb, id, definition }| TableChange {
            verb,
            id: format!("{}.{}", StandardQuoting.identifier(&id.database), StandardQuoting.identifier(&id.table)),
            table: definition.map(describe),
        });
        let source = source.encode(&capture.events, &self.database, self.source_tables.as_deref());
        capture.schema_changes.send(&capture.events, out, &source, &self.database, &self.ddl, change)
    }
}
