//! Reads how a table's generated columns are computed.

use ferrule_lib_sql::SqlResult;
use serde::Deserialize;

use crate::server::Server;

/// Matches the parse tree of an expression that uses `tableoid`, or a function, operator or type that is not built in.
/// The table's owner may have written such a function, so it must not run with the connector's privileges.
const NOT_BUILT_IN: &str = r":varattno -|:\w*(funcid|opno|type|typeid) \d{5}";

#[derive(Deserialize)]
pub struct Generation {
    pub column: String,
    /// The expression, with a cast to the column's type. It is `None` if the connector may not evaluate it.
    pub expression: Option<String>,
    pub inputs: Vec<Input>,
}

/// A column that an expression reads.
#[derive(Deserialize)]
pub struct Input {
    pub name: String,
    pub type_oid: u32,
    /// What follows `::` to give a text the column's type and collation.
    pub cast: String,
}

pub fn read_generations(server: &mut Server, table: u32) -> SqlResult<Vec<Generation>> {
    server.select(&format!(
        "SELECT g.attname AS column, CASE WHEN adbin::text !~ '{NOT_BUILT_IN}' THEN \
             format('(%s)::%s', pg_get_expr(adbin, adrelid), format_type(g.atttypid, g.atttypmod)) END AS expression, \
           ARRAY(SELECT json_build_object('name', attname, 'type_oid', atttypid::int8, 'cast', concat(format_type(atttypid, -1), \
               ' COLLATE ' || nullif(attcollation, 0)::regcollation)) \
             FROM pg_attribute WHERE attrelid = adrelid AND strpos(adbin::text, ':varattno ' || attnum || ' ') > 0) AS inputs \
         FROM pg_attribute g JOIN pg_attrdef ON adrelid = g.attrelid AND adnum = g.attnum \
         WHERE g.attrelid = {table} AND g.attgenerated <> '' AND NOT g.attisdropped ORDER BY g.attnum"
    ))
}
