//! A row's values as text and as metadata, and the document that they make.

use ferrule_lib_common::values::{decimal, item, json};
use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::policy::{Field, Policy, SYSTEM_NAMES};
use crate::settings::{METADATA, TEMPLATE};
use crate::store::Document;

/// Embedding endpoints refuse empty text.
const EMPTY: &str = "(empty row)";

#[derive(Clone)]
pub struct Rendered {
    /// The exact value as text. It is empty for null.
    pub text: String,
    /// The value as metadata: null, a boolean, a number or a string.
    pub scalar: Json,
}

impl From<String> for Rendered {
    fn from(text: String) -> Self {
        Self { scalar: text.as_str().into(), text }
    }
}

impl Rendered {
    /// A number that a double would round is stored as its text.
    fn exact_scalar(&self) -> Json {
        let survives_as_double = || {
            let own: Decimal = self.text.parse().ok()?;
            let stored: Decimal = self.scalar.to_string().parse().ok()?;
            let scale = own.scale.max(stored.scale);
            Some(own.rescale(scale)? == stored.rescale(scale)?)
        };
        if self.scalar.is_f64() && survives_as_double() != Some(true) {
            self.text.as_str().into()
        } else {
            self.scalar.clone()
        }
    }
}

fn number(text: String) -> Rendered {
    let scalar = text.parse::<i64>().map_or_else(|_| text.parse::<f64>().ok().into(), Json::from);
    if scalar.is_null() { text.into() } else { Rendered { text, scalar } }
}

pub fn render(value: Datum<'_>) -> Result<Rendered> {
    Ok(match item(value)? {
        Item::Null => Rendered { text: String::new(), scalar: Json::Null },
        Item::String(text) => text.to_owned().into(),
        Item::Boolean(flag) => Rendered { text: flag.to_string(), scalar: flag.into() },
        Item::Float32(float) => number(format!("{float:?}")),
        Item::Float64(float) => number(format!("{float:?}")),
        item if let Some(whole) = item.integer() => Rendered { text: whole.to_string(), scalar: whole.into() },
        _ if let Some(exact) = decimal(value) => number(exact.to_string()),
        Item::Bytes(_) => json(value)?.trim_matches('"').to_owned().into(),
        _ => json(value)?.into(),
    })
}

fn content(policy: &Policy, fields: &[(Field<'_>, Rendered)]) -> Result<String, String> {
    let Some(template) = &policy.template else {
        let line = |(field, value): &(Field<'_>, Rendered)| {
            format!("{}: {}", field.name, if value.scalar.is_null() { "null" } else { &value.text })
        };
        return Ok(Vec::from_iter(fields.iter().filter(|(field, _)| policy.includes(*field)).map(line)).join("\n"));
    };
    let text_of = |name: &str| fields.iter().find(|(field, _)| field.name == name).map(|(_, value)| &*value.text);
    template.fill(text_of).map_err(|name| {
        format!("{TEMPLATE} names the field '{name}', which the row lacks. Check its spelling and letter case")
    })
}

/// Makes a document of the fields that the policy uses. The caller adds the sink's own metadata.
pub fn build(policy: &Policy, fields: &[(Field<'_>, Rendered)]) -> Result<Document, String> {
    let content = content(policy, fields)?;
    let is_strict = policy.alterations.is_strict();
    let is_taken = |name: &str| SYSTEM_NAMES.contains(&name) || policy.extra.iter().any(|(extra, _)| extra == name);
    if let Some((Field { name, .. }, _)) =
        fields.iter().find(|(field, _)| is_strict && policy.is_metadata(*field) && is_taken(field.name))
    {
        return Err(format!(
            "the field '{name}' has the name of other metadata. Rename it, or leave it out of {METADATA}"
        ));
    }
    let stored = |value: &Rendered| match &value.scalar {
        _ if is_strict => value.exact_scalar(),
        Json::Null => "null".into(),
        scalar => scalar.clone(),
    };
    let own = fields
        .iter()
        .filter(|(field, _)| policy.is_metadata(*field))
        .map(|(field, value)| (field.name.to_string(), stored(value)));
    let extra = policy.extra.iter().map(|(name, text)| (name.clone(), text.as_str().into()));
    let content = if content.trim().is_empty() { EMPTY.into() } else { content };
    Ok(Document { content, metadata: own.chain(extra).collect() })
}
