//! Takes change events apart and puts structs together, without unpacking their fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrule_lib_common::values::Members;
use ferrule_lib_events::put_struct;
use ferrule_sdk::model::msgpack::NIL;
use ferrule_sdk::prelude::*;

const MAX_CACHED: usize = 4096;

/// Returns the value's schema, if it is a change event.
pub fn schema(value: Datum<'_>) -> Option<&SchemaRef> {
    value.schema.filter(|schema| !value.is_null() && schema.name().is_some_and(|name| name.ends_with(".Envelope")))
}

/// Returns the value's schema and fields, if it is a change event.
pub fn open(value: Datum<'_>) -> Result<Option<(&SchemaRef, Members<'_>)>> {
    schema(value).map(|schema| Ok((schema, Members::of(value)?))).transpose()
}

/// Returns a field in MessagePack. A null becomes its default, as with Java's `Struct.get`.
pub fn packed_or_default(field: Datum<'_>) -> Result<Cow<'_, [u8]>> {
    let Some(schema) = field.schema().filter(|_| field.is_null()) else { return Ok(packed(field).into()) };
    let mut out = Vec::new();
    schema.default_value().pack(Some(schema), &mut out)?;
    Ok(out.into())
}

/// Finds a name that two of the fields have.
pub fn repeated_name(schema: &Schema) -> Option<&str> {
    let mut seen = BTreeSet::new();
    schema.fields().iter().map(|field| field.name()).find(|name| !seen.insert(*name))
}

/// Returns a struct's field in MessagePack.
pub fn packed(field: Datum<'_>) -> &[u8] {
    if field.is_null() { &[NIL] } else { field.bytes }
}

pub fn pack_struct(fields: &[Cow<'_, [u8]>]) -> Vec<u8> {
    let mut out = Vec::with_capacity(fields.iter().map(|field| field.len()).sum::<usize>() + 3);
    put_struct(&mut out, fields.len());
    for field in fields {
        out.extend_from_slice(field);
    }
    out
}

/// Keeps what is made once for each schema and variant. It holds each schema, so that no other gets its address.
pub struct SchemaCache<K, T>(BTreeMap<(*const Schema, K), (SchemaRef, T)>);

impl<K, T> Default for SchemaCache<K, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, T> SchemaCache<K, T> {
    pub fn get(&mut self, schema: &SchemaRef, variant: K, make: impl FnOnce() -> T) -> &T {
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        &self.0.entry((Arc::as_ptr(schema), variant)).or_insert_with(|| (schema.clone(), make())).1
    }
}
