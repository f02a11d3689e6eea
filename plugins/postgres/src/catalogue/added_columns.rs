//! Finds the values that a table's rows got when columns were added to it.

use ferrule_lib_sql::SqlResult;
use serde::Deserialize;

use crate::columns::definition::{Attribute, Filling};
use crate::server::Server;

#[derive(Deserialize)]
struct AddedColumn {
    name: String,
    /// The server keeps this for the rows that are older than the column, until it rewrites the table.
    missing_value: Option<String>,
    is_computed: bool,
    /// All catalogues take their ids from one counter, so a file with a higher id is younger than the default.
    is_rewritten_with_default: Option<bool>,
}

/// Sets the filling of each attribute that the table `oid` has beyond its first `count`.
pub fn find_fillings(server: &mut Server, oid: u32, count: u16, attributes: &mut [Attribute]) -> SqlResult<()> {
    let added: Vec<AddedColumn> = server.select(&format!(
        "SELECT attname AS name, CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END AS missing_value, \
           attidentity <> '' OR attgenerated <> '' OR typdefault IS NOT NULL AS is_computed, \
           relfilenode > d.oid AS is_rewritten_with_default \
         FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid \
           LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum \
         WHERE attrelid = {oid} AND attnum > {count} AND NOT attisdropped"
    ))?;
    for column in added {
        let Some(attribute) = attributes.iter_mut().find(|attribute| attribute.name == column.name) else { continue };
        attribute.filling = Some(match column.missing_value {
            Some(text) => Filling::Text(text),
            None if column.is_computed => Filling::Computed,
            None if column.is_rewritten_with_default == Some(true) => Filling::Default,
            None => Filling::Null,
        });
    }
    Ok(())
}
