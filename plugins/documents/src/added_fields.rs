//! Tells the fields that Debezium's `ExtractNewRecordState` adds to a row from the table's own columns.

use ferrule_lib_common::values::Members;

/// The fields of the envelope, and the marker of a rewritten delete.
const ENVELOPE: &str = "deleted op ts_ms ts_us ts_ns before after source transaction";
const TRANSACTION: &str = "id total_order data_collection_order";
/// The fields of the `source` block of Debezium's connectors for relational databases.
const SOURCE: &str = "version connector name ts_ms ts_us ts_ns snapshot db sequence schema table txId lsn xmin origin \
                      origin_lsn server_id gtid file pos row thread query change_lsn commit_lsn event_serial_no scn \
                      commit_scn";
/// With the prefix, these are more often a table's own columns, so they count only after `source_` or `transaction_`.
const AMBIGUOUS: &str = "id name version";

/// Whether `add.fields`, with its default prefix, gives a field this name. `row` has been taken out of its envelope.
pub fn is_added(field: &str, row: &Members<'_>) -> bool {
    let Some(name) = field.strip_prefix("__") else { return false };
    let is_in = |names: &str, name: &str| names.split(' ').any(|known| known == name);
    match name.split_once('_') {
        Some(("source", inner)) => is_in(SOURCE, inner),
        Some(("transaction", inner)) => is_in(TRANSACTION, inner),
        Some(("before" | "after", column)) => row.has(column),
        _ => [ENVELOPE, TRANSACTION, SOURCE].iter().any(|names| is_in(names, name)) && !is_in(AMBIGUOUS, name),
    }
}
