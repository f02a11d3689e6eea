//! Classifies PostgreSQL's errors, and keeps row values out of their messages, which go into logs and traces.

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorResponseBody;

use crate::error::{Fault, SqlError};

const CODE: u8 = b'C';
const MESSAGE: u8 = b'M';
const POSITION: u8 = b'P';
const ROUTINE: u8 = b'R';

/// What the failed statement had in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    RowValues,
    OnlySql,
}

/// Reads an error response. Its detail is never read, because it quotes the row.
pub fn parse(body: &ErrorResponseBody, sent: Sent) -> SqlError {
    let field = |wanted: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == wanted)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
    };
    let has_values = sent == Sent::RowValues;
    let code = field(CODE);
    let fault = match (code.get(..2).unwrap_or_default(), code.as_str()) {
        ("21" | "22" | "23" | "44" | "P0", _) | (_, "54000") => Fault::BadRow,
        // Types such as tsvector and ltree call bad text a syntax error, which has no position in the statement.
        (_, "42601") if has_values && field(POSITION).is_empty() => Fault::BadRow,
        ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "55P03" | "55006") => Fault::Outage,
        (_, "42P01" | "42703" | "42804") => Fault::Schema,
        (_, "42501") => Fault::Denied,
        _ => Fault::Other,
    };
    let message = field(MESSAGE);
    let message =
        if fault == Fault::BadRow && has_values { redact(&code, &field(ROUTINE), &message) } else { &message };
    SqlError::new(fault, format!("PostgreSQL: {message} (SQLSTATE {code})"))
}

/// `routine` is the function of the server that raised the error.
fn redact<'a>(code: &str, routine: &str, message: &'a str) -> &'a str {
    match code {
        _ if routine == "exec_stmt_raise" || code.starts_with("P0") => {
            "a trigger or function refused the row. The server's log has its message"
        }
        // These have values only in their detail.
        "21000" | "22001" | "23001" | "23502" | "23503" | "23505" | "23514" | "23P01" | "44000" | "54000" => message,
        "22003" => "a number is out of its type's range",
        "22007" | "22008" | "22009" | "22015" => "a date or time is not valid, or is out of its type's range",
        "22021" | "22P05" => "text has a character that the database cannot store, such as NUL",
        "22026" => "a bit string does not have its type's length",
        _ => "a value is not valid for its type",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go() {
        assert!(!redact("22P02", "pg_strtoint32", "invalid input syntax: \"secret\"").contains("secret"));
        assert!(!redact("23514", "exec_stmt_raise", "secret is taken").contains("secret"));
    }
}
