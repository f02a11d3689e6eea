//! Lists in headers which fields an update has changed, and which it has not.

use ferrule_lib_common::settings::{ConfigExt, text};
use ferrule_lib_common::values::Members;
use ferrule_lib_events::{Placeholder, optional};
use ferrule_sdk::prelude::*;

use crate::envelope::{self, packed};

const CHANGED: &str = "header.changed.name";
const UNCHANGED: &str = "header.unchanged.name";

struct ListHeader {
    name: String,
    schema: SchemaRef,
}

pub struct ExtractChangedRecordState {
    changed: Option<ListHeader>,
    unchanged: Option<ListHeader>,
    /// With `errors.strict=false`, a placeholder counts as a changed value, as in Debezium.
    placeholder: Option<Placeholder>,
}

impl ExtractChangedRecordState {
    /// Returns the names of the changed fields, and of the others.
    fn compare(&self, before: Datum<'_>, after: Datum<'_>) -> Result<[Vec<Value>; 2]> {
        let mut changed = Vec::new();
        let mut unchanged = Vec::new();
        if before.is_null() || after.is_null() {
            return Ok([changed, unchanged]);
        }
        let before = Members::of(before)?;
        let after = Members::of(after)?;
        for &(name, new) in &after.0 {
            let is_left_alone = self.placeholder.as_ref().is_some_and(|placeholder| placeholder.matches(new));
            let is_same = before.has(name) && (is_left_alone || are_equal(before.get(name), new)?);
            let list = if is_same { &mut unchanged } else { &mut changed };
            list.push(name.into());
        }
        changed.extend(before.0.iter().filter(|(name, _)| !after.has(name)).map(|(name, _)| Value::from(*name)));
        Ok([changed, unchanged])
    }
}

/// Equal bytes settle it for NaN too. Different bytes may still be one number in two widths.
fn are_equal(one: Datum<'_>, other: Datum<'_>) -> Result<bool> {
    Ok(packed(one) == packed(other) || one.to_value()? == other.to_value()?)
}

impl Plugin for ExtractChangedRecordState {
    const CLASS: &str = "io.debezium.transforms.ExtractChangedRecordState";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            text(CHANGED, "The header that lists the fields that have changed."),
            text(UNCHANGED, "The header that lists the other fields."),
            Placeholder::key(),
        ]
    }

    fn differences(config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        let note = "a large value that an update leaves out counts as unchanged. For Debezium's lists, set errors.strict=false";
        Ok(Vec::from_iter(config.is_strict().then(|| note.into())))
    }
}

impl Transform for ExtractChangedRecordState {
    fn start(config: &Config) -> Result<Self> {
        let header = |key| {
            let name = config.given(key)?;
            let schema = optional(Type::Array(optional(Type::String).into())).named(name);
            Some(ListHeader { name: name.into(), schema: schema.into() })
        };
        let placeholder = config.is_strict().then(|| Placeholder::new(config)).transpose()?;
        Ok(Self { changed: header(CHANGED), unchanged: header(UNCHANGED), placeholder })
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let Some((_, event)) = envelope::open(record.value())? else {
            out.keep();
            return Ok(());
        };
        let lists = self.compare(event.get("before"), event.get("after"))?;
        let mut pushed = out.push(record.topic(), record.key(), record.value())?;
        for (header, names) in [&self.changed, &self.unchanged].into_iter().zip(lists) {
            if let Some(ListHeader { name, schema }) = header {
                pushed = pushed.header(name, (schema, &Value::Array(names)))?;
            }
        }
        Ok(())
    }
}
