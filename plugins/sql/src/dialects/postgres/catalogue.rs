//! Reads and changes the definitions of PostgreSQL's tables.

use ferrule_lib_sql::{Client, Quoting, Row, SqlResult};

use super::Postgres;
use crate::dialect::{Catalogue, DefaultForm, Dialect, InternalTypes, Types, texts};
use crate::model::{Column, Kind, Limits, TableName};

/// Follows each type through its domains and its array, down to the type that has the limits.
fn columns_query(table: &TableName) -> String {
    let relation = Postgres.literal(&table.quoted);
    format!(
        "WITH RECURSIVE resolved AS (\
           SELECT attnum, attname, format_type(atttypid, atttypmod) AS declared, attnotnull, attgenerated, attidentity, atthasdef, \
             atttypid AS base, atttypmod AS modifier, false AS is_array, 0 AS depth \
           FROM pg_attribute WHERE attrelid = to_regclass({relation}) AND attnum > 0 AND NOT attisdropped \
           UNION ALL \
           SELECT attnum, attname, declared, attnotnull, attgenerated, attidentity, atthasdef, \
             CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, \
             is_array OR typtype <> 'd', depth + 1 \
           FROM resolved JOIN pg_type ON pg_type.oid = base WHERE typtype = 'd' OR (typinput = 'array_in'::regproc AND NOT is_array)) \
         SELECT DISTINCT ON (attnum) attname, format_type(base, -1) || CASE WHEN is_array THEN '[]' ELSE '' END, declared, \
           CASE base WHEN 'money'::regtype THEN 'numeric(21,' || scale(0::money::numeric) || ')' ELSE format_type(base, modifier) END, \
           depth = is_array::int AND base <> 'money'::regtype, NOT attnotnull, attgenerated <> '', attidentity = 'a', \
           atthasdef OR attidentity <> '' \
         FROM resolved ORDER BY attnum, depth DESC"
    )
}

fn column(row: Row) -> SqlResult<Column> {
    let [name, cast, declared, limiting_type, flags @ ..] = texts::<9>(row)?;
    let [may_widen, is_nullable, is_generated, is_identity, has_default] = flags.map(|flag| Postgres.is_true(&flag));
    Ok(Column {
        quoted: Postgres.identifier(&name),
        name,
        cast,
        declared,
        limits: Postgres.limits(&limiting_type),
        may_widen,
        is_nullable,
        has_default,
        is_generated,
        is_identity,
        compares_loosely: false,
        replaces_null: false,
    })
}

impl Catalogue for Postgres {
    fn columns(&self, client: &mut dyn Client, table: &TableName) -> SqlResult<Vec<Column>> {
        client.query(&columns_query(table))?.into_iter().map(column).collect()
    }

    fn internal_types(&self) -> InternalTypes {
        InternalTypes { key: "text", text: "text", json: "jsonb" }
    }

    /// Without PostGIS, a geometry is kept as the text that PostGIS reads.
    fn available_type(&self, client: &mut dyn Client, kind: Kind, wanted: String) -> SqlResult<String> {
        let is_missing = kind == Kind::Geometry
            && client.value(&format!("SELECT to_regtype({})", self.literal(&wanted)))?.is_empty();
        Ok(if is_missing { "text".into() } else { wanted })
    }

    fn base_type(&self, declared: &str) -> String {
        declared.split('(').next().unwrap_or_default().replace("timestamptz", "timestamp with time zone")
    }

    /// A serial has a default of its own, and Debezium gives none to bits.
    fn default_form(&self, base_type: &str) -> DefaultForm {
        if base_type.ends_with("serial") {
            DefaultForm::Never
        } else if base_type.ends_with("bit") {
            DefaultForm::Expression
        } else {
            DefaultForm::Literal
        }
    }

    fn lock_table(&self, table: &TableName) -> String {
        format!("BEGIN; LOCK TABLE {}", table.quoted)
    }

    /// After an error, PostgreSQL takes this for a rollback.
    fn unlock_table(&self) -> &'static str {
        "COMMIT"
    }

    fn change_type(&self, _: &mut dyn Client, _: &TableName, column: &Column, new_type: &str) -> SqlResult<String> {
        let name = &column.quoted;
        Ok(match (&column.limits, self.limits(new_type)) {
            // A direct cast would keep only 15 digits.
            (Limits::Float { .. }, Limits::AnyDecimal) => {
                format!("ALTER {name} TYPE {new_type} USING {name}::text::{new_type}")
            }
            _ => format!("ALTER {name} TYPE {new_type}"),
        })
    }

    fn drop_not_null(&self, _: &mut dyn Client, _: &TableName, column: &Column) -> SqlResult<String> {
        Ok(format!("ALTER {} DROP NOT NULL", column.quoted))
    }

    fn rename_column(&self, _: &mut dyn Client, _: &TableName, column: &Column, name: &str) -> SqlResult<String> {
        Ok(format!("RENAME {} TO {}", column.quoted, self.identifier(name)))
    }

    fn is_null_violation(&self, message: &str, column: &Column) -> bool {
        message.ends_with("(SQLSTATE 23502)") && message.contains(&format!("\"{}\"", column.name))
    }
}
