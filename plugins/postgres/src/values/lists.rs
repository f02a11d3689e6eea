//! Parses arrays and hstores.

use std::borrow::Cow;

use ferrule_lib_capture_relational::{Cell, CellError};
use ferrule_sdk::model::json::hash_spread;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::{Codec, map, packed};

/// An item's text, or `None` for null.
type Text<'a> = Option<Cow<'a, str>>;

/// Yields the items in order, whatever their nesting. Each is quoted, or ends at a comma or a brace.
fn items(mut rest: &str) -> impl Iterator<Item = Text<'_>> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(['{', '}', ',', ' ']);
        let Some(quoted) = rest.strip_prefix('"') else {
            let bare = rest.split([',', '}']).next().filter(|bare| !bare.is_empty())?;
            rest = &rest[bare.len()..];
            return Some((bare != "NULL").then_some(bare.into()));
        };
        let mut text = String::new();
        let mut characters = quoted.chars();
        while let Some(character) = characters.next().filter(|character| *character != '"') {
            text.extend(if character == '\\' { characters.next() } else { Some(character) });
        }
        rest = characters.as_str().strip_prefix("=>").unwrap_or(characters.as_str());
        Some(Some(text.into()))
    })
}

/// Skips the bounds, which come first if they are not the usual ones.
fn array_items(text: &str) -> impl Iterator<Item = Text<'_>> {
    items(&text[text.find('{').unwrap_or(0)..])
}

pub fn has_null_item(text: &[u8]) -> bool {
    array_items(&String::from_utf8_lossy(text)).any(|item| item.is_none())
}

/// Whether it has one dimension, which begins at 1. Other bounds come before the first brace.
pub fn is_flat_array(text: &[u8]) -> bool {
    !text.starts_with(b"[") && !text.starts_with(b"{{")
}

/// An array of several dimensions is flattened.
pub fn array<'a>(codec: &Codec, text: &'a str) -> Result<Cell<'a>, CellError> {
    let cell = |item| match item {
        None => Ok(Cell::Null),
        Some(Cow::Borrowed(text)) => codec.cell(text),
        Some(Cow::Owned(text)) => codec.cell(&text).map(Cell::into_owned),
    };
    array_items(text).map(cell).collect::<Result<_, _>>().map(Cell::Array)
}

/// Returns an hstore's entries in the order of Java's hash map, as Debezium sends them.
fn entries(text: &str) -> Option<Vec<(Cow<'_, str>, Text<'_>)>> {
    let mut all = items(text);
    let mut entries = Vec::new();
    while let Some(key) = all.next() {
        entries.push((key?, all.next()?));
    }
    let buckets = (entries.len() * 4).div_ceil(3).next_power_of_two().max(16);
    entries.sort_by_cached_key(|(key, _)| hash_spread(key) as usize % buckets);
    Some(entries)
}

pub fn hstore_json(text: &str) -> Option<Cell<'static>> {
    Some(Cell::Text(Json::from_iter(entries(text)?).to_string().into()))
}

pub fn hstore_map(text: &str) -> Option<Cell<'static>> {
    let entries = entries(text)?;
    let items =
        entries.iter().flat_map(|(key, value)| [Item::String(key), value.as_deref().map_or(Item::Null, Item::String)]);
    Some(packed([map(entries.len())].into_iter().chain(items)))
}
