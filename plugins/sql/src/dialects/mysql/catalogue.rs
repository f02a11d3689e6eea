//! Reads and changes the definitions of MySQL's tables.

use ferrule_lib_sql::{Client, Quoting, Row, SqlError, SqlResult};

use super::MySql;
use crate::dialect::{Catalogue, DefaultForm, Dialect, InternalTypes, Types, texts};
use crate::model::{Column, TableName};

/// Finds a binary collation that does not ignore spaces at the end, or else the one that every server has.
const EXACT_COLLATION: &str = "SELECT collation_name FROM information_schema.collations WHERE collation_name IN \
    ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin', 'utf8mb4_bin') ORDER BY collation_name = 'utf8mb4_bin' LIMIT 1";

fn columns_query(table: &TableName) -> String {
    let schema = table.schema.as_ref().map_or("DATABASE()".into(), |schema| MySql.literal(schema));
    let named = format!("table_schema = {schema} AND table_name = {}", MySql.literal(&table.unqualified));
    format!(
        "SELECT column_name, data_type, column_type, column_type, \
           column_default IS NOT NULL OR extra LIKE '%auto_increment%', is_nullable = 'YES', \
           extra LIKE '%STORED GENERATED%' OR extra LIKE '%VIRTUAL GENERATED%', 0, \
           collation_name NOT LIKE '%0900_bin' AND collation_name NOT LIKE '%nopad_bin' AND data_type NOT IN ('enum', 'set'), \
           EXISTS (SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine) \
             WHERE {named} AND transactions = 'NO') \
         FROM information_schema.columns WHERE {named} ORDER BY ordinal_position"
    )
}

fn column(table: &TableName, row: Row) -> SqlResult<Column> {
    let [name, cast, declared, _, flags @ ..] = texts::<10>(row)?;
    let [has_default, is_nullable, is_generated, _, compares_loosely, lacks_transactions] =
        flags.map(|flag| MySql.is_true(&flag));
    if lacks_transactions {
        return Err(SqlError::fatal(format!("{} has no transactions. Change its engine to InnoDB", table.quoted)));
    }
    Ok(Column {
        quoted: MySql.identifier(&name),
        limits: MySql.limits(&declared),
        // A bit column has the limits of an integer, but must not become one.
        may_widen: cast != "bit",
        // MariaDB does so.
        replaces_null: !is_nullable && cast == "timestamp",
        name,
        cast,
        declared,
        is_nullable,
        has_default,
        is_generated,
        is_identity: false,
        compares_loosely,
    })
}

impl Catalogue for MySql {
    fn columns(&self, client: &mut dyn Client, table: &TableName) -> SqlResult<Vec<Column>> {
        client.query(&columns_query(table))?.into_iter().map(|row| column(table, row)).collect()
    }

    fn internal_types(&self) -> InternalTypes {
        InternalTypes { key: "varbinary(1024)", text: "blob", json: "json" }
    }

    /// MySQL allows large values only an expression, and Debezium gives no default to short binaries.
    fn default_form(&self, base_type: &str) -> DefaultForm {
        let endings = ["text", "blob", "json", "geometry", "point", "varbinary"];
        if endings.iter().any(|end| base_type.ends_with(end)) { DefaultForm::Expression } else { DefaultForm::Literal }
    }

    fn holds_epoch(&self, base_type: &str) -> bool {
        base_type != "timestamp"
    }

    /// MySQL's usual collations take `a`, `A` and `á` for one key or label.
    fn exact_collation(&self, client: &mut dyn Client, base_type: &str, is_key: bool) -> SqlResult<String> {
        let name = match (base_type, is_key) {
            ("varchar", true) => client.value(EXACT_COLLATION)?,
            ("char", true) | ("enum" | "set", _) => "utf8mb4_bin".into(),
            _ => return Ok(String::new()),
        };
        Ok(format!(" CHARACTER SET utf8mb4 COLLATE {name}"))
    }

    fn unicode_table_options(&self, client: &mut dyn Client) -> SqlResult<&'static str> {
        let is_default = client.value("SELECT @@character_set_database")? == "utf8mb4";
        Ok(if is_default { "" } else { " CHARACTER SET utf8mb4" })
    }

    fn lock_table(&self, table: &TableName) -> String {
        format!("LOCK TABLES {} WRITE", table.quoted)
    }

    fn unlock_table(&self) -> &'static str {
        "UNLOCK TABLES"
    }

    fn change_type(
        &self,
        client: &mut dyn Client,
        table: &TableName,
        column: &Column,
        new_type: &str,
    ) -> SqlResult<String> {
        Ok(format!("MODIFY {} {new_type}{}", column.quoted, attributes(client, table, column)?))
    }

    fn drop_not_null(&self, client: &mut dyn Client, table: &TableName, column: &Column) -> SqlResult<String> {
        let attributes = attributes(client, table, column)?.replacen(" NOT NULL", " NULL", 1);
        Ok(format!("MODIFY {} {}{attributes}", column.quoted, column.declared))
    }

    /// `RENAME COLUMN` would need MySQL 8.
    fn rename_column(
        &self,
        client: &mut dyn Client,
        table: &TableName,
        column: &Column,
        name: &str,
    ) -> SqlResult<String> {
        let attributes = attributes(client, table, column)?;
        Ok(format!("CHANGE {} {} {}{attributes}", column.quoted, self.identifier(name), column.declared))
    }

    fn is_null_violation(&self, message: &str, column: &Column) -> bool {
        let has_code = ["(error 1048)", "(error 1364)"].iter().any(|code| message.ends_with(code));
        has_code && message.contains(&format!("'{}'", column.name))
    }
}

/// Returns what follows the type in a column's definition. MySQL changes a column only by restating all of it.
fn attributes(client: &mut dyn Client, table: &TableName, column: &Column) -> SqlResult<String> {
    let rows = client.query(&format!("SHOW CREATE TABLE {}", table.quoted))?;
    let definition = rows.into_iter().flatten().flatten().nth(1).unwrap_or_default();
    let start = format!("  {} {}", column.quoted, column.declared);
    let rest = definition.lines().find_map(|line| line.strip_prefix(&start));
    let rest = rest.ok_or_else(|| SqlError::protocol("the table's definition lacks the column"))?;
    Ok(rest.trim_end_matches(',').into())
}
