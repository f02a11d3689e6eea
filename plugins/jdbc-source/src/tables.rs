//! A table or the query: what it is called, where its offset is stored, and the SQL that reads it.

use ferrule_lib_sql::Protocol;
use ferrule_sdk::model::Field;
use ferrule_sdk::prelude::*;

use crate::columns::{Column, Kind};
use crate::cursor::{Cursor, Position};
use crate::database::{Database, TableName};
use crate::settings::SourceSettings;
use crate::times::SECOND;

pub struct Table {
    /// The qualified name, or `query`.
    pub name: String,
    short_name: Option<String>,
    pub topic: String,
    /// What follows `FROM`.
    from: String,
    /// Confluent's releases and drivers name the source partition in several ways. The first is the one for a new offset.
    pub partitions: Vec<Json>,
}

/// A table's columns as they are now.
pub struct Layout {
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    pub cursor: Cursor,
}

pub fn list(settings: &SourceSettings, database: &mut dyn Database) -> Result<Vec<Table>> {
    if let Some(query) = &settings.query {
        // The line ends after the query, which may end in a comment.
        let from = format!("({query}\n) AS ferrule_query");
        let partitions = vec![json!({ "query": "query" })];
        return Ok(vec![Table {
            name: "query".into(),
            short_name: None,
            topic: settings.prefix.clone(),
            from,
            partitions,
        }]);
    }
    let mut names = database.tables()?;
    names.retain(|name| settings.reads(name));
    names.sort_by(|one, other| one.name.cmp(&other.name));
    if let Some([one, other]) = names.array_windows().find(|[one, other]| one.name == other.name) {
        let TableName { schema, name, .. } = one;
        return Err(Error::bad_config(format!(
            "{schema}.{name} and {}.{name} would share a topic. Read only one, with schema.pattern or the table lists",
            other.schema
        )));
    }
    let quoting = database.quoting();
    let table = |TableName { schema, name, .. }| {
        let qualified = format!("{schema}.{name}");
        let with_catalogue = (settings.endpoint.protocol == Protocol::Postgres)
            .then(|| format!("{}.{qualified}", settings.endpoint.database));
        let versioned = [qualified.clone()]
            .into_iter()
            .chain(with_catalogue)
            .map(|table| json!({ "protocol": "1", "table": table }));
        Table {
            topic: format!("{}{name}", settings.prefix),
            from: format!("{}.{}", quoting.identifier(&schema), quoting.identifier(&name)),
            partitions: versioned.chain([json!({ "table": name })]).collect(),
            short_name: Some(name),
            name: qualified,
        }
    };
    Ok(names.into_iter().map(table).collect())
}

impl Table {
    pub fn layout(&self, settings: &SourceSettings, database: &mut dyn Database) -> Result<Layout> {
        let mut columns = database.describe(&format!("SELECT * FROM {} WHERE 1 = 0", self.from))?;
        let may_have_outer_join = settings.query.as_ref().is_some_and(|query| {
            ["left", "right", "full", "rollup", "cube", "grouping"]
                .iter()
                .any(|word| query.to_ascii_lowercase().contains(word))
        });
        for column in &mut columns {
            column.kind = settings.types.mapped(column.kind);
            // PostgreSQL tells only what the column's own table allows.
            column.is_optional |= may_have_outer_join && settings.endpoint.protocol == Protocol::Postgres;
        }
        let fields = columns.iter().map(|column| Field::new(&column.name, settings.types.schema(column)));
        let schema = self.short_name.iter().fold(Schema::new(Type::Struct(fields.collect())), Schema::named);
        let cursor = Cursor::new(settings, &columns, database.quoting());
        let cursor = cursor.map_err(|error| Error { message: format!("{}: {error}", self.name), ..error })?;
        Ok(Layout { columns, schema: schema.into(), cursor })
    }

    /// Returns the highest cursor of the rows after a position, if there are any.
    pub fn highest(
        &self,
        settings: &SourceSettings,
        database: &mut dyn Database,
        cursor: &Cursor,
        after: Position,
    ) -> Result<Option<Position>> {
        let mut condition = cursor.after(after)?;
        if !settings.time_columns.is_empty() {
            // A column may have only whole seconds, so more rows can get any time of the present second.
            let micros = (database.clock()? * SECOND).saturating_sub(settings.delay.as_micros() as i64) - 1;
            condition = format!("{condition} AND {}", cursor.up_to(Position { micros: Some(micros), id: None })?);
        }
        let sql = format!(
            "SELECT {} FROM {} WHERE {condition} ORDER BY {} LIMIT 1",
            cursor.list(""),
            self.from,
            cursor.list(" DESC")
        );
        database.client().query(&sql)?.first().map(|values| cursor.of_values(values)).transpose()
    }

    pub fn select(
        &self,
        settings: &SourceSettings,
        database: &dyn Database,
        layout: &Layout,
        rows: Rows,
    ) -> Result<String> {
        let selected = |column: &Column| {
            let name = database.quoting().identifier(&column.name);
            if column.kind == Kind::ShortenedFloat { format!("{name} + 0e0") } else { name }
        };
        let columns = Vec::from_iter(layout.columns.iter().map(selected)).join(", ");
        let select = format!("SELECT {columns} FROM {}", self.from);
        let cursor = &layout.cursor;
        let suffix = &settings.suffix;
        Ok(match rows {
            Rows::All => format!("{select} {suffix}"),
            Rows::Between { after, up_to } => format!(
                "{select} WHERE {} AND {} ORDER BY {} {suffix}",
                cursor.after(after)?,
                cursor.up_to(up_to)?,
                cursor.list("")
            ),
            Rows::At(position) => format!("{select} WHERE {}", cursor.at(position)?),
        })
    }
}

/// The rows that one query reads.
pub enum Rows {
    All,
    Between {
        after: Position,
        up_to: Position,
    },
    /// The query has no `query.suffix`, since it must get every one of them.
    At(Position),
}
