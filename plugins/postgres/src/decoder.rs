//! One table's rows, from the server's fields.

use std::rc::Rc;

use ferrule_plugin_lib::capture::{Cell, Kind, Row, Table};
use ferrule_plugin_lib::sql::{Dialect, SqlError};
use ferrule_plugin_lib::tally;
use ferrule_sdk::model::msgpack::utf8;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::catalogue::{Attribute, Definition};
use crate::columns::stand_ins::{filler, placeholder};
use crate::values::{Codec, has_null_item};
use crate::wire::Field;

/// A column that the events need.
pub struct Needed {
    /// In the server's rows.
    pub place: usize,
    pub is_in_key: bool,
    pub is_required: bool,
    pub name: String,
    pub placeholder: Option<Cell<'static>>,
    /// In the table.
    column: usize,
    codec: Codec,
    /// What stands for it where it is not logged.
    filler: Cell<'static>,
    forbids_null_items: bool,
}

pub struct Decoder {
    pub definition: Definition,
    pub table: Rc<Table>,
    pub needed: Vec<Needed>,
    width: usize,
}

impl Decoder {
    pub fn new(capture: &Capture, definition: Definition) -> Result<Self> {
        let (settings, listed) = (&capture.settings, &definition.listed);
        if let Some(part) =
            listed.key.iter().find(|part| definition.attributes.iter().all(|attribute| attribute.name != **part))
        {
            return Err(Error::bad_config(format!(
                "the publication leaves out {}.{part}, which is part of the key. Publish that column",
                listed.name()
            )));
        }
        let is_kept = |attribute: &&Attribute| {
            settings.typing.includes_unknown || settings.typing.knows(attribute) || listed.key.contains(&attribute.name)
        };
        let (kept, unknown): (Vec<_>, Vec<_>) = definition.attributes.iter().partition(is_kept);
        for Attribute { name, data_type, .. } in unknown {
            let reason = format!(
                "{}.{name} is left out, since its type {} is unknown. See include.unknown.datatypes",
                listed.name(),
                data_type.name
            );
            tally::add("columns_left_out", 1, Level::Warn, reason);
        }
        let (mut columns, mut needed) = (Vec::new(), Vec::new());
        for (at, attribute) in kept.into_iter().enumerate() {
            let (column, codec) = settings.typing.column(attribute, definition.money_scale);
            let placeholder = placeholder(&settings.rules, &column.kind, &codec, &settings.placeholder);
            needed.push(Needed {
                place: attribute.place,
                is_in_key: false,
                is_required: attribute.is_required,
                name: attribute.name.clone(),
                placeholder: placeholder.and_then(|cell| settings.rules.packed(&column.kind, &cell)),
                column: at,
                filler: filler(&settings.rules, &column, &codec),
                forbids_null_items: matches!(column.kind, Kind::Array { has_nulls: false, .. }),
                codec,
            });
            columns.push(column);
        }
        let table = Table::new(&capture.events, &listed.schema, &listed.table, columns, &listed.key)?;
        needed.retain(|needed| table.needs(needed.column));
        needed.iter_mut().for_each(|needed| needed.is_in_key = table.is_in_key(needed.column));
        Ok(Self { width: definition.attributes.len(), definition, table: table.into(), needed })
    }

    /// A query for rows of the stream's shape, with nulls for what is not needed.
    pub fn select(&self) -> String {
        let mut names = vec!["NULL".to_owned(); self.width];
        self.needed.iter().for_each(|needed| names[needed.place] = Dialect::Postgres.name(&needed.name));
        format!("SELECT {} FROM {}", names.join(", "), self.definition.listed.relation())
    }

    /// Makes room in the schema for the row's nulls. The catalogue may be newer than the row, and does not tell of arrays' items.
    #[inline]
    pub fn admit(&mut self, capture: &Capture, tuple: &[Field<'_>]) -> Result<()> {
        if tuple.len() != self.width {
            return Err(SqlError::protocol(format!("a row of {} has {} columns", self.table.name, tuple.len())).into());
        }
        let is_refused = |needed: &&Needed| match tuple[needed.place] {
            Field::Null => needed.is_required,
            Field::Text(text) => needed.forbids_null_items && has_null_item(text),
            _ => false,
        };
        while let Some(place) = self.needed.iter().find(is_refused).map(|needed| needed.place) {
            let mut definition = self.definition.clone();
            for attribute in definition.attributes.iter_mut().filter(|attribute| attribute.place == place) {
                if tuple[place] == Field::Null {
                    attribute.is_required = false
                } else {
                    attribute.has_null_items = true
                }
            }
            *self = Self::new(capture, definition)?;
        }
        Ok(())
    }

    /// Of a tuple that was admitted.
    #[inline]
    pub fn fill(&self, row: &mut Row, tuple: &[Field<'_>]) -> Result<()> {
        self.table.begin_row(row);
        for needed in &self.needed {
            match tuple[needed.place] {
                Field::Text(text)
                    if self
                        .table
                        .add_plain(row, needed.column, |form, out| needed.codec.put_plain(text, form, out)) => {}
                field => self.add_cell(row, needed, field)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn add_cell(&self, row: &mut Row, needed: &Needed, field: Field<'_>) -> Result<()> {
        let cell = match field {
            Field::Text(bytes) => {
                utf8(bytes).map_err(|_| "its bytes are not text").and_then(|text| needed.codec.cell(text))
            }
            Field::Null => Ok(Cell::Null),
            Field::Unlogged => Ok(needed.filler.clone()),
            Field::Unchanged => Ok(needed.placeholder.clone().unwrap_or_else(|| self.missing(needed))),
        };
        self.table.add_cell(row, needed.column, cell)
    }

    #[cold]
    fn missing(&self, needed: &Needed) -> Cell<'static> {
        let what = format!(
            "an unchanged value of {}.{} is in neither the log nor the table. Set REPLICA IDENTITY FULL",
            self.table.name, needed.name
        );
        tally::add("values_nulled", 1, Level::Warn, what);
        needed.filler.clone()
    }
}
