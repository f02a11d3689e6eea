//! Checks a captured table against its registration, whose change table must have been described.

use ferrule_lib_capture_odbc::{ColumnDefinition, Decoder};
use ferrule_sdk::prelude::*;

use super::register::Registration;
use crate::dialect::is_large;

/// Why Capture is not following the table, or `None` if it is.
pub fn not_followed(name: &str, registration: Option<&Registration>) -> Option<Error> {
    const OR_EXCLUDE: &str = "To go on without it, add it to table.exclude.list";
    match registration.map(|registration| registration.state.as_str()) {
        None => Some(Error::bad_config(format!(
            "{name} is not registered with Capture, so its changes cannot be sent. Call ASNCDC.ADDTABLE. {OR_EXCLUDE}"
        ))),
        Some("A") => None,
        Some(state) => Some(Error::retriable(format!(
            "{name} has the state '{state}' in IBMSNAP_REGISTER, so Capture is not following it. Set it to 'A', and have Capture reinitialise. {OR_EXCLUDE}"
        ))),
    }
}

/// Whether the change table has a column for the old value of each column that it holds.
pub fn has_old_values(decoder: &Decoder, registration: &Registration) -> bool {
    let Registration { change_table, before_prefix, .. } = registration;
    let has_old_value =
        |column: &ColumnDefinition| change_table.column(&format!("{before_prefix}{}", column.name)).is_some();
    !before_prefix.is_empty() && decoder.columns().all(|(column, _)| is_large(column) || has_old_value(column))
}

/// Fails if the table and its change table have different columns. Altering one does not alter the other.
pub fn check_columns(decoder: &Decoder, registration: &Registration) -> Result<()> {
    let Some(difference) = first_difference(decoder, registration) else { return Ok(()) };
    Err(Error::fatal(format!(
        "{} and its change table {} differ: {difference}. Alter the change table alike, have Capture reinitialise, and restart the task",
        decoder.name(),
        registration.change_table.name()
    )))
}

fn first_difference(decoder: &Decoder, registration: &Registration) -> Option<String> {
    for (column, _) in decoder.columns().filter(|(column, _)| !is_large(column)) {
        let Some(copy) = registration.change_table.column(&column.name) else {
            return Some(format!("the column {} is not there", column.name));
        };
        if (&copy.type_name, copy.length, copy.scale) != (&column.type_name, column.length, column.scale) {
            return Some(format!("the column {} has another type there", column.name));
        }
    }
    let is_in_table = |name: &str| decoder.definition.column(name).is_some();
    let is_expected = |name: &str| {
        name.to_ascii_uppercase().starts_with("IBMSNAP_")
            || is_in_table(name)
            || name.strip_prefix(&registration.before_prefix).is_some_and(is_in_table)
    };
    let extra = registration.change_table.columns.iter().find(|copy| !is_expected(&copy.name))?;
    Some(format!("the column {} is only there", extra.name))
}

/// What the change table lacks for complete events, with the remedy. `None` if it lacks nothing.
pub fn missing_data(decoder: &Decoder, registration: &Registration) -> Option<String> {
    let name = decoder.name();
    if decoder.definition.key().is_empty() {
        let (large, _) = decoder.columns().find(|(column, _)| is_large(column))?;
        return Some(format!(
            "change tables hold no LOB or XML values, and {name} has no primary key to read {} by. Give it one, or add the column to column.exclude.list",
            large.name
        ));
    }
    if registration.splits_updates || has_old_values(decoder, registration) {
        return None;
    }
    Some(format!(
        "updates of {name} have no old row, so a change of its key would leave the old one. Set CHG_UPD_TO_DEL_INS to 'Y'"
    ))
}
