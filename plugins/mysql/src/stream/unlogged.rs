//! Stops the task at events that change the rows of a captured table without logging them.

use ferrule_sdk::prelude::*;

use crate::binlog::{Operation, RowsEvent};
use crate::capture::Capture;
use crate::catalogue::cascades::Cascades;
use crate::columns::definition::TableId;
use crate::ddl::{Action, Tokens};
use crate::offset::Coordinates;
use crate::settings::{ON_UNLOGGED, Settings};
use crate::values::Storage;
use crate::wire::{Input, Parsed, bit};

/// A table whose changes may cascade into a captured one.
pub struct CascadeParent {
    id: TableId,
    layout: Vec<Storage>,
    of_delete: Option<String>,
    /// The position of each column whose update cascades, with the path that it takes.
    of_update: Vec<(usize, String)>,
}

impl CascadeParent {
    pub fn check(&self, event: &RowsEvent, at: &Coordinates) -> Result<()> {
        let (change, path) = match event.operation {
            _ if !event.checks_foreign_keys => return Ok(()),
            Operation::Delete => ("a delete from", self.of_delete.as_ref()),
            // A table that is not captured may have columns that cannot be read.
            Operation::Update if event.has_all_columns => {
                ("an update of a key of", self.effect_of_update(&event.rows).unwrap_or(None))
            }
            _ => return Ok(()),
        };
        match path {
            Some(path) => Err(unlogged_error(at, &format!("{change} {} may have cascaded to rows of {path}", self.id))),
            None => Ok(()),
        }
    }

    /// Returns the path into a captured table, if the update changes a column that cascades.
    fn effect_of_update(&self, rows: &[u8]) -> Parsed<Option<&String>> {
        let mut input = Input(rows);
        let mut before = Vec::new();
        let mut after = Vec::new();
        while !input.0.is_empty() && !self.of_update.is_empty() && !self.layout.is_empty() {
            for image in [&mut before, &mut after] {
                image.clear();
                let nulls = input.take(self.layout.len().div_ceil(8))?;
                for (at, storage) in self.layout.iter().enumerate() {
                    image.push(if bit(nulls, at) { None } else { Some(storage.take(&mut input)?) });
                }
            }
            // No row refers to a null.
            let is_changed = |at: usize| before.get(at).is_some_and(Option::is_some) && before[at] != after[at];
            if let Some((_, path)) = self.of_update.iter().find(|(at, _)| is_changed(*at)) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}

fn unlogged_error(at: &Coordinates, problem: &str) -> Error {
    Error::fatal(format!(
        "at {at}, {problem}, and the binlog does not say which. Make the same change downstream, and set {ON_UNLOGGED}=skip. \
         Or leave the table out"
    ))
}

#[derive(Default)]
pub struct UnloggedChanges {
    /// They are read when they are first needed, and again after DDL that may affect them.
    cascades: Option<Cascades>,
}

impl UnloggedChanges {
    /// Returns `None` if no change to the table can cascade into a captured one.
    pub fn cascade_parent(
        &mut self,
        capture: &Capture,
        id: &TableId,
        layout: &[Storage],
    ) -> Result<Option<CascadeParent>> {
        if !capture.settings.stops_at_unlogged {
            return Ok(None);
        }
        let cascades = match &mut self.cascades {
            Some(cascades) => cascades,
            empty => empty.insert(Cascades::read(&capture.settings)?),
        };
        let Some(effects) = cascades.by_parent.get(id) else { return Ok(None) };
        let position = |column: &str| {
            let in_history = capture.history.get(id).and_then(|definition| definition.position(column));
            in_history.or_else(|| cascades.definitions.get(id)?.as_ref()?.position(column))
        };
        let of_update = effects.of_update.iter().filter_map(|(column, path)| Some((position(column)?, path.clone())));
        Ok(Some(CascadeParent {
            id: id.clone(),
            layout: layout.into(),
            of_delete: effects.of_delete.clone(),
            of_update: of_update.collect(),
        }))
    }

    /// Call it before the action is applied to the history.
    pub fn check_ddl(
        &mut self,
        capture: &Capture,
        action: &Action<'_>,
        tokens: &Tokens<'_>,
        at: &Coordinates,
    ) -> Result<()> {
        let settings = &capture.settings;
        if !settings.stops_at_unlogged {
            return Ok(());
        }
        if let Some(cascades) = &self.cascades {
            let may_affect_cascades = tokens.cursor().all_tokens().iter().any(|token| token.is("REFERENCES"))
                || action.table_before().is_some_and(|id| cascades.definitions.contains_key(id))
                || action.renamed().is_some_and(|(_, to)| settings.captures(to));
            if may_affect_cascades && at.order(&cascades.read_at).is_ge() {
                self.cascades = None;
            }
        }
        if let Action::AlterTable { moves_rows_of, .. } = action
            && let Some(id) = moves_rows_of.iter().find(|id| settings.captures(id))
        {
            return Err(unlogged_error(at, &format!("an ALTER TABLE may have removed or added rows of {id}")));
        }
        if let Some(id) = renamed_into_capture(settings, action)
            && let Some(from) = action.table_before()
            && capture.history.get(from).is_some_and(|definition| definition.key.is_empty())
        {
            return Err(unlogged_error(at, &format!("a rename may have brought rows into {id}, which has no key")));
        }
        Ok(())
    }
}

/// Returns the captured name that a rename gives a table. That name's topic lacks the table's rows.
pub fn renamed_into_capture<'a>(settings: &Settings, action: &'a Action<'_>) -> Option<&'a TableId> {
    let (from, to) = action.renamed()?;
    let wants_rows = settings.stops_at_unlogged && settings.snapshot.mode.sends_rows;
    (wants_rows && from != to && settings.captures(to)).then_some(to)
}
