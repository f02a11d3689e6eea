//! Finding, creating and widening tables.

use std::fmt;

use ferrule_plugin_lib::sql::{Client, Dialect, Fault, SqlError, SqlResult};

/// PostgreSQL cuts a name to this.
const MAX_NAME_BYTES: usize = 63;

/// It is shown quoted.
pub struct TableName {
    dialect: Dialect,
    /// The table last, after its schema or database if it names one.
    parts: Vec<String>,
}

/// A table's columns, each with the type that text is cast to.
pub struct Columns(Dialect, Vec<(String, String)>);

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts.iter().map(|part| self.dialect.name(part)).collect::<Vec<_>>().join("."))
    }
}

impl Columns {
    /// As the table spells it.
    pub fn get(&self, name: &str) -> Option<&(String, String)> {
        self.1.iter().find(|(known, _)| match self.0 {
            Dialect::Postgres => *known == name[..name.floor_char_boundary(MAX_NAME_BYTES)],
            Dialect::MySql => known.to_lowercase() == name.to_lowercase(),
        })
    }
}

impl TableName {
    pub fn new(dialect: Dialect, dotted: &str, keeps_case: bool) -> Self {
        let dotted = if keeps_case || dialect == Dialect::MySql { dotted.into() } else { dotted.to_lowercase() };
        Self { dialect, parts: dotted.split('.').map(Into::into).collect() }
    }

    /// `None` if there is no such table.
    pub fn columns(&self, client: &mut dyn Client) -> SqlResult<Option<Columns>> {
        let text = |text: &str| self.dialect.text(text);
        // Without a length, because a cast would cut a value that an assignment refuses.
        let postgres = format!(
            "SELECT attname, format_type(atttypid, -1), NULL FROM pg_attribute \
             WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped",
            text(&self.to_string())
        );
        let (table, schemas) = self.parts.split_last().expect("a split has a part");
        let named = format!(
            "table_schema = {} AND table_name = {}",
            schemas.last().map_or("DATABASE()".into(), |schema| text(schema)),
            text(table)
        );
        let mysql = format!(
            "SELECT column_name, data_type, (SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) \
             WHERE {named} AND transactions = 'NO') FROM information_schema.columns WHERE {named}"
        );
        let mut columns = Vec::new();
        for row in client.query(&self.dialect.pick(postgres, mysql))? {
            match <[_; 3]>::try_from(row) {
                Ok([Some(name), Some(ty), None]) => columns.push((name, ty)),
                _ => {
                    return Err(SqlError::new(
                        Fault::Other,
                        format!("{self} has no transactions. Change its engine to InnoDB"),
                    ));
                }
            }
        }
        Ok((!columns.is_empty()).then_some(Columns(self.dialect, columns)))
    }

    /// Another task may be doing the same, so a failure counts only if the table is still not as `is_done` wants it.
    pub fn define(&self, client: &mut dyn Client, sql: &str, is_done: impl Fn(&Columns) -> bool) -> SqlResult<Columns> {
        let failure = match client.run(sql) {
            Err(outage @ SqlError { fault: Fault::Outage, .. }) => return Err(outage),
            outcome => outcome.err().map_or_else(|| "it cannot be found afterwards".into(), |error| error.message),
        };
        self.columns(client)?
            .filter(is_done)
            .ok_or_else(|| SqlError::new(Fault::Other, format!("{failure}\nThe statement was: {sql}")))
    }

    /// Looks first, so that a user who may not create tables can use one that is there.
    pub fn create_if_missing(&self, client: &mut dyn Client, columns: &str) -> SqlResult<Columns> {
        let sql = format!("CREATE TABLE {self} ({columns})");
        self.columns(client)?.map_or_else(|| self.define(client, &sql, |_| true), Ok)
    }

    pub fn insert_if_missing(&self, client: &mut dyn Client, columns: &str, values: &str) -> SqlResult<()> {
        let first = columns.split(',').next().unwrap_or_default();
        let otherwise =
            self.dialect.pick("ON CONFLICT DO NOTHING".into(), format!("ON DUPLICATE KEY UPDATE {first} = {first}"));
        let inserted = client.run(&format!("INSERT INTO {self} ({columns}) VALUES ({values}) {otherwise}"));
        // This is no record's row.
        inserted.map(drop).map_err(|error| SqlError {
            fault: if error.fault == Fault::Row { Fault::Other } else { error.fault },
            ..error
        })
    }
}
