//! One column's schemas, and what the column filters and the masks do to it.

use ferrule_lib_events::{former_names, initial_value, put};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::rules::{Mask, Rules};
use crate::types::fast_path::Encoding;
use crate::types::{Cell, Column, InitialValue, Kind, Modes};

pub struct ColumnWriter {
    pub column: Column,
    /// Whether the column is in the event's value. It may be in the key either way.
    pub is_sent: bool,
    pub place_in_key: Option<usize>,
    pub mask: Option<Mask>,
    pub modes: Modes,
    pub encoding: Encoding,
}

fn sent_comment<'a>(column: &'a Column, rules: &Rules) -> Option<&'a String> {
    column.comment.as_ref().filter(|comment| rules.includes_comments && !comment.is_empty())
}

fn schema(column: &Column, rules: &Rules) -> Schema {
    let mut schema = column.kind.schema(rules.modes);
    if let Some(comment) = sent_comment(column, rules) {
        schema = schema.with_doc(comment);
    }
    if rules.is_strict {
        schema = former_names::add(schema, &column.former_names);
    }
    let mut packed = Vec::new();
    // Connect allows a struct no default.
    if schema.fields().is_empty() && column.kind.pack_default(rules.modes, &column.default, &mut packed).is_ok() {
        let default = Datum::msgpack(&packed).with_schema(&schema.clone().into()).to_value();
        schema = default.and_then(|default| schema.clone().with_default(&default)).unwrap_or(schema);
    }
    if column.is_optional { schema.optional() } else { schema }
}

/// A masked value is no longer JSON, a UUID or a label. The default is left out, since it would reveal rows that hold it.
fn masked_schema(column: &Column, rules: &Rules, mask: &Mask) -> Schema {
    let masked = Column {
        name: column.name.clone(),
        former_names: column.former_names.clone(),
        kind: if column.kind == Kind::Bytes { Kind::Bytes } else { Kind::Text },
        default: Cell::Null,
        initial_value: None,
        comment: column.comment.clone(),
        type_name: column.type_name.clone(),
        ..*column
    };
    mask.annotate(schema(&masked, rules))
}

/// Adds the parameters that `column.propagate.source.type` asks for.
fn with_source_type(mut schema: Schema, column: &Column, rules: &Rules) -> Schema {
    let parameters = [
        ("type", Some(column.type_name.clone())),
        ("length", column.length.map(|length| length.to_string())),
        ("scale", column.scale.map(|scale| scale.to_string())),
        ("comment", sent_comment(column, rules).cloned()),
        ("name", Some(column.name.clone())),
    ];
    for (name, value) in parameters {
        if let Some(value) = value {
            schema = schema.with_parameter(format!("__debezium.source.column.{name}"), value);
        }
    }
    schema
}

impl ColumnWriter {
    /// The column is sent as it is, until [`Self::restrict`] is called.
    pub fn new(rules: &Rules, column: Column, place_in_key: Option<usize>) -> Self {
        let modes = if place_in_key.is_some() { rules.modes.for_keys() } else { rules.modes };
        Self { is_sent: true, place_in_key, mask: None, modes, encoding: column.kind.encoding(modes), column }
    }

    pub fn unmasked_schema(&self, rules: &Rules, table_names: &[String]) -> Schema {
        let column = &self.column;
        let is_propagated = column
            .qualified_names(table_names)
            .iter()
            .any(|name| rules.propagated_columns.matches(name))
            || table_names.iter().any(|table| rules.propagated_types.matches(&format!("{table}.{}", column.type_name)));
        let schema = schema(column, rules);
        if is_propagated { with_source_type(schema, column, rules) } else { schema }
    }

    pub fn key_schema(&self, rules: &Rules) -> Schema {
        match &self.mask {
            Some(mask) if rules.is_strict => masked_schema(&self.column, rules, mask),
            _ => schema(&self.column, rules),
        }
    }

    /// Applies the column filters and the masks. Returns the schema of the column's field in the row.
    pub fn restrict(&mut self, rules: &Rules, table_names: &[String]) -> Result<Schema> {
        let names = self.column.qualified_names(table_names);
        self.is_sent = rules.columns.keeps_under(&names);
        let masked =
            if rules.is_strict { self.mask_strictly(rules, &names)? } else { self.mask_as_debezium(rules, &names) };
        if self.mask.is_some() || !self.is_sent {
            self.encoding = Encoding::Other;
        }
        let schema = masked.unwrap_or_else(|| self.unmasked_schema(rules, table_names));
        Ok(match &self.column.initial_value {
            Some(value) if rules.is_strict => initial_value::add(schema, self.pack_initial_value(value).as_deref()),
            _ => schema,
        })
    }

    /// Returns the value as an event would have it, or `None` if it is not known.
    fn pack_initial_value(&self, value: &InitialValue) -> Option<Vec<u8>> {
        let InitialValue::Known(cell) = value else { return None };
        let mut packed = Vec::new();
        match cell {
            Cell::Null => put(&mut packed, Item::Null),
            _ => self.column.kind.pack(self.modes, cell, &mut packed).ok()?,
        }
        if let Some(mask) = &self.mask {
            mask.apply(&mut packed, 0, None);
        }
        Some(packed)
    }

    /// Refuses a mask or a filter that would not hide the column. Returns the schema if the column is masked.
    fn mask_strictly(&mut self, rules: &Rules, names: &[String]) -> Result<Option<Schema>> {
        if !self.is_sent && self.place_in_key.is_some() {
            return Err(Error::bad_config(format!(
                "{} is left out by column.include.list or column.exclude.list, but it is part of the key, which is always sent. \
                 Send it, mask it by column.mask.hash, or choose another key by message.key.columns",
                names[0]
            )));
        }
        if !self.is_sent {
            return Ok(None);
        }
        self.mask = rules.masks.strongest(names, &self.column, self.place_in_key).map_err(|reason| {
            let type_name = &self.column.type_name;
            Error::bad_config(format!("the mask of {}, of type {type_name}, cannot hold: {reason}", names[0]))
        })?;
        Ok(self.mask.as_ref().map(|mask| masked_schema(&self.column, rules, mask)))
    }

    /// Only warns of a mask that hides less than it seems to. Returns the schema if a mask names the column.
    fn mask_as_debezium(&mut self, rules: &Rules, names: &[String]) -> Option<Schema> {
        let mask = rules.masks.first(names, &self.column)?;
        let has_effect = mask.changes(&self.column);
        let is_truncation = matches!(mask, Mask::Truncate(_));
        let warn = |what: &str| runtime::log(Level::Warn, format!("{} {what}", names[0]));
        if self.place_in_key.is_some() {
            warn("is masked, but it is part of the key, and with errors.strict=false keys are not masked");
        } else if !has_effect && !is_truncation {
            warn("is not text, so its mask has no effect. Exclude the column instead");
        }
        let schema = schema(&self.column, rules);
        let schema = if has_effect || !is_truncation { mask.annotate(schema) } else { schema };
        self.mask = has_effect.then_some(mask);
        Some(schema)
    }
}
