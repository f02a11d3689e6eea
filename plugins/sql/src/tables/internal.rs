//! The tables that the sinks keep for themselves, and their format versions.

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};

use super::table::{Columns, Table};

/// The present format. Tables of format 1 have no column for it.
pub const FORMAT: u32 = 2;
/// The default marks the rows of a release that does not know this column.
pub const FORMAT_COLUMN: (&str, &str) = ("format", "integer NOT NULL DEFAULT 1");

impl Table {
    /// Creates the table with its `original` columns and those `added` since, or adds those that it lacks.
    /// It looks first, so that a user who may not create tables can use one that exists.
    pub fn create_or_upgrade(
        &self,
        client: &mut dyn Client,
        original: &str,
        added: &[(&str, &str)],
    ) -> SqlResult<Columns> {
        let mut columns = match self.columns(client)? {
            Some(columns) => columns,
            None => {
                let added = String::from_iter(added.iter().map(|(name, ty)| format!(", {name} {ty}")));
                self.create(client, &format!("({original}{added})"))?
            }
        };
        for (name, ty) in added {
            if columns.get(name).is_none() {
                columns = self.add_column(client, name, &format!("{name} {ty}"))?;
            }
        }
        Ok(columns)
    }

    /// Call this before anything in the table is changed. `condition` picks the rows that matter.
    pub fn refuse_newer_format(&self, client: &mut dyn Client, condition: &str) -> SqlResult<()> {
        if !self.has_column(client, FORMAT_COLUMN.0)? {
            return Ok(());
        }
        let newer = client.value(&format!("SELECT max(format) FROM {self} WHERE format > {FORMAT} AND {condition}"))?;
        if newer.is_empty() {
            return Ok(());
        }
        Err(SqlError::fatal(format!(
            "{self} has format {newer}, which is from a newer release. Run that release of Ferrule"
        )))
    }

    pub fn insert_if_missing(&self, client: &mut dyn Client, columns: &str, values: &str) -> SqlResult<()> {
        let otherwise = self.dialect.ignore_duplicate(columns.split(',').next().unwrap_or_default());
        match client.run(&format!("INSERT INTO {self} ({columns}) VALUES ({values}) {otherwise}")) {
            // No record is to blame for this row.
            Err(SqlError { fault: Fault::BadRow, message }) => Err(SqlError::fatal(message)),
            inserted => inserted.map(drop),
        }
    }
}
