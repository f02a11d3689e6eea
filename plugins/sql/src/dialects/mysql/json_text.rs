//! Compares JSON that is stored as text, as all of MariaDB's is.

use ferrule_lib_sql::{MySqlQuoting, Quoting};
use ferrule_sdk::prelude::Json;

/// Returns the condition that a column has the same document as a cell, however each is spelled.
pub fn is_same(column: &str, cell: &str) -> String {
    // MariaDB does not normalise escapes, so the cell is also tried with those of a snapshot.
    let respelled = text_with_escapes(cell).and_then(|json| with_snapshot_escapes(&json));
    let respelled = respelled.map(|json| format!(", {}", normalised(&MySqlQuoting.literal(&json))));
    format!("{} IN ({}{})", normalised(column), normalised(cell), respelled.unwrap_or_default())
}

/// In MySQL, `JSON_EXTRACT` normalises spaces, numbers and the order of members. MariaDB needs `JSON_NORMALIZE` for
/// the last two, which it has from 10.7, and other servers skip it as a comment.
fn normalised(value: &str) -> String {
    let text = format!("CONVERT({value} USING utf8mb4)");
    format!("CAST(IF(JSON_VALID({text}), /*M!100700 JSON_NORMALIZE*/(JSON_EXTRACT({text}, '$')), NULL) AS BINARY)")
}

/// Returns the text of a cell that has a backslash, which `MySqlQuoting` writes in hex.
fn text_with_escapes(cell: &str) -> Option<String> {
    String::from_utf8(hex::decode(cell.strip_prefix("_utf8mb4 X'")?.strip_suffix('\'')?).ok()?).ok()
}

/// MySQL's binlog gives `\uD83D\uDE00` and `\u001F` where its snapshot gives `😀` and `\u001f`, as `Json` does.
fn with_snapshot_escapes(mut rest: &str) -> Option<String> {
    let mut json = String::new();
    while let Some(start) = rest.find('\\') {
        json += &rest[..start];
        let len = match &rest.as_bytes()[start + 1..] {
            [b'u', b'D', ..] => 12,
            [b'u', ..] => 6,
            _ => 2,
        };
        let (escape, after) = rest[start..].split_at_checked(len)?;
        let quoted = format!("\"{escape}\"").parse::<Json>().ok()?.to_string();
        json += &quoted[1..quoted.len() - 1];
        rest = after;
    }
    Some(json + rest)
}
