//! Classifies a driver's errors, so that plugins know which ones to retry.

use ferrule_model::odbc::{Fault, OdbcError};

/// `code` is the vendor's own error code, which separates cases that share an SQLSTATE.
fn fault(state: &str, code: i32, message: &str) -> Fault {
    const DB2_LOGIN_REFUSED: i32 = -30082;
    const HANA_NO_PRIVILEGE: i32 = 258;
    const HANA_LOCK_TIMEOUT_OR_DEADLOCK: [i32; 2] = [131, 133];
    const HANA_CONNECTION_LOST: [i32; 3] = [-10108, -10709, -10807];
    let class = state.get(..2).unwrap_or_default();
    match (class, state) {
        // A refused login must not be retried, because that would lock the account.
        ("08", _) if code == DB2_LOGIN_REFUSED || message.contains("authentication failed") => Fault::Denied,
        ("08" | "40" | "53" | "57" | "58", _)
        | (_, "HYT00" | "HYT01" | "HY008" | "25006" | "25P03" | "55P03" | "55006") => Fault::Outage,
        ("HY", _) if HANA_LOCK_TIMEOUT_OR_DEADLOCK.contains(&code) || HANA_CONNECTION_LOST.contains(&code) => {
            Fault::Outage
        }
        ("HY", _) if code == HANA_NO_PRIVILEGE => Fault::Denied,
        ("28", _) | (_, "42501" | "42502") => Fault::Denied,
        ("21" | "22" | "23", _) => Fault::Data,
        (_, "42S02" | "42S22" | "42P01" | "42703" | "42704" | "3F000") => Fault::Missing,
        ("IM", _) | (_, "01000") => Fault::Setup,
        _ => Fault::Other,
    }
}

pub fn classify(error: odbc_api::Error) -> OdbcError {
    let odbc_api::Error::Diagnostics { record, .. } = error else { return OdbcError::new(Fault::Other, error) };
    let state = record.state.as_str().to_owned();
    let text = String::from_utf16_lossy(&record.message);
    // Only the first line is kept, because later ones may quote a row's values.
    let text = text.lines().next().unwrap_or_default().trim_end_matches([';', ' ', '\0']);
    let fault = fault(&state, record.native_error, text);
    let remedy = if fault == Fault::Setup { ". Check the worker's odbc.driver.* against 'odbcinst -q -d'" } else { "" };
    OdbcError { fault, message: format!("{text} (SQLSTATE {state}){remedy}"), state }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadlock_is_an_outage_and_a_refused_login_is_not() {
        let cases = [
            ("08001", -30081, Fault::Outage),
            ("08001", -30082, Fault::Denied),
            ("40001", -911, Fault::Outage),
            ("HY000", 131, Fault::Outage),
            ("HY000", 258, Fault::Denied),
            ("42S02", -204, Fault::Missing),
            ("22003", 0, Fault::Data),
            ("IM002", 0, Fault::Setup),
            ("42601", 0, Fault::Other),
            ("", 0, Fault::Other),
        ];
        for (state, code, expected) in cases {
            assert_eq!(fault(state, code, ""), expected, "{state} {code}");
        }
    }
}
