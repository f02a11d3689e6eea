//! Classifies MySQL's errors, and keeps row values out of their messages, which go into logs and traces.

use crate::error::{Fault, SqlError};

const SYNTAX_ERROR: u16 = 1064;
/// Errors about a row's data whose SQLSTATE does not say so.
const BAD_ROW: [u16; 9] = [1265, 1364, 1366, 1369, 1526, 3643, 3819, 3854, 3988];
/// A full disk or table, a failed write, too many connections, a lock's timeout, a read-only server, a killed
/// session, or a table that changed under the transaction.
const OUTAGE: [u16; 17] =
    [3, 1021, 1026, 1030, 1040, 1114, 1180, 1203, 1205, 1226, 1290, 1317, 1412, 1598, 1836, 1927, 4031];

/// Reads an error packet. `has_values` says that the failed statement may hold a row's values.
pub fn parse(packet: &[u8], has_values: bool) -> SqlError {
    let code = packet.get(1..3).map_or(0, |code| u16::from_le_bytes([code[0], code[1]]));
    let text = String::from_utf8_lossy(packet.get(3..).unwrap_or_default());
    let (state, message) = text.strip_prefix('#').and_then(|rest| rest.split_at_checked(5)).unwrap_or(("", &text));
    let class = state.get(..2).unwrap_or_default();
    let fault = match code {
        _ if matches!(class, "21" | "22" | "23" | "45") || BAD_ROW.contains(&code) => Fault::BadRow,
        _ if matches!(class, "08" | "40") || OUTAGE.contains(&code) => Fault::Outage,
        1054 | 1146 => Fault::Schema,
        1044 | 1045 | 1142 | 1143 | 1227 => Fault::Denied,
        _ => Fault::Other,
    };
    let message = match (fault, code) {
        (Fault::BadRow, _) if has_values => redact(code, message),
        // The message goes on to quote the statement.
        (_, SYNTAX_ERROR) if has_values => message.split(" near '").next().unwrap_or_default().into(),
        _ => message.into(),
    };
    SqlError::new(fault, format!("MySQL: {message} (error {code})"))
}

fn redact(code: u16, message: &str) -> String {
    // The value comes first, so the last mention of a key or a column is the server's own.
    let ending = |start: &str| message.rfind(start).map_or("", |at| &message[at..]);
    match code {
        // These name only columns and constraints.
        1048 | 1263 | 1264 | 1265 | 1364 | 1369 | 1406 | 1416 | 1451 | 1452 | 3819 | 4025 => message.into(),
        1062 | 1586 => format!("Duplicate entry{}", ending(" for key '")),
        1292 | 1366 | 1367 | 3140 => format!("Incorrect value{}", ending(" for column ")),
        1526 => "The table has no partition for the row".into(),
        1643 | 1644 => "A trigger refused the row".into(),
        _ => "A value is not valid for its column".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_and_values_go() {
        assert_eq!(
            redact(1062, "Duplicate entry 'a' for key 'b' for key 't.mail'"),
            "Duplicate entry for key 't.mail'"
        );
        assert_eq!(
            redact(1366, "Incorrect integer value: 'secret' for column 'n' at row 1"),
            "Incorrect value for column 'n' at row 1"
        );
        assert_eq!(redact(1292, "Truncated incorrect DOUBLE value: 'secret'"), "Incorrect value");
    }
}
