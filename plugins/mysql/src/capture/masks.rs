//! Keeps a masked or excluded column from being sent under a new name, after DDL has renamed it or its table.

use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::Capture;
use crate::columns::definition::{Column, Definition, TableId};
use crate::ddl::Action;
use crate::settings::Settings;

fn qualified(id: &TableId, column: &Column) -> String {
    format!("{id}.{}", column.name)
}

/// Notes the present name on each masked or excluded column of the action's table. Call it before the action is
/// applied, so that the note follows the column through renames and copies.
pub fn note_masked_columns(capture: &mut Capture, action: &Action<'_>) {
    let (Action::Rename { from: id, .. } | Action::AlterTable { id, .. } | Action::CopyTable { model: id, .. }) =
        action
    else {
        return;
    };
    let rules = &capture.settings.rules;
    let Some(definition) = capture.history.get(id).filter(|_| rules.hides_columns()) else { return };
    let mut marked = Definition::clone(definition);
    for column in &mut marked.columns {
        let name = qualified(id, column);
        if rules.hides_column(&name) {
            column.hidden_as = Some(name);
        }
    }
    if marked != **definition {
        capture.history.set(id, Some(Rc::new(marked)));
    }
}

/// Returns an earlier name of the column that the config masks or excludes.
pub fn former_masked_name<'a>(settings: &Settings, column: &'a Column) -> Option<&'a str> {
    column.hidden_as.as_deref().filter(|former| settings.rules.hides_column(former))
}

/// Refuses a table in which a masked or excluded column has got a name that would be sent as it is.
pub fn check_renamed_columns(settings: &Settings, id: &TableId, definition: &Definition) -> Result<()> {
    for column in definition.columns.iter().filter(|_| settings.is_strict) {
        let Some(former) = former_masked_name(settings, column) else { continue };
        let name = qualified(id, column);
        if settings.rules.sends_column(&name) && !settings.rules.hides_column(&name) {
            return Err(Error::bad_config(format!(
                "{former} is masked or excluded, but a rename or a copy of its table has made it {name}, which is not. \
                 Add {name} to that mask or to column.exclude.list, or leave the table out. To send it, take {former} off the list"
            )));
        }
    }
    Ok(())
}
