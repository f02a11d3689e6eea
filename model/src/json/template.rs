//! The fast path for a message that differs from an earlier one only in its values, as most on a topic do.
//!
//! The text between the values is compared as bytes, so names are neither parsed nor sorted again.

use super::document::{Document, Kind, Node};
use super::read::{ValueReader, in_hash_order};
use crate::bytes::append;
use crate::msgpack::{self, Item};
use crate::{Field, MAX_DEPTH, SchemaRef, Type};

/// The constant parts of one message: in JSON to compare others with, and in MessagePack to copy to the output.
pub struct Template {
    schema: Option<SchemaRef>,
    /// The JSON before each value, with that value's depth, in the order of the text.
    json_prefixes: Vec<(Box<[u8]>, usize)>,
    json_end: Box<[u8]>,
    /// The values, in the order of the output.
    placeholders: Vec<Placeholder>,
    packed_end: Vec<u8>,
}

struct Placeholder {
    /// The MessagePack between the previous value and this one.
    packed_prefix: Vec<u8>,
    /// An index into `json_prefixes`.
    position_in_text: usize,
    schema: Option<SchemaRef>,
    is_required: bool,
}

impl Template {
    /// `root` must be the first value of its text, and valid: what lies between its values is never checked again.
    pub fn of(root: Node<'_>, schema: Option<&SchemaRef>) -> Self {
        let mut template = Self {
            schema: schema.cloned(),
            json_prefixes: Vec::new(),
            json_end: Box::default(),
            placeholders: Vec::new(),
            packed_end: Vec::new(),
        };
        let mut found = Vec::new();
        template.add(root, schema, 0, &mut found);
        found.sort_by_key(|(node, ..)| node.token_index());
        let mut previous_end = 0;
        for (position, (node, depth, placeholder)) in found.into_iter().enumerate() {
            template.json_prefixes.push((root.text()[previous_end..node.range().start].into(), depth));
            template.placeholders[placeholder].position_in_text = position;
            previous_end = node.range().end;
        }
        template.json_end = root.text()[previous_end..].into();
        template
    }

    /// Adds a placeholder for each value in `node`. `found` gets the value, its depth and its placeholder's index.
    fn add<'a>(
        &mut self,
        node: Node<'a>,
        schema: Option<&SchemaRef>,
        depth: usize,
        found: &mut Vec<(Node<'a>, usize, usize)>,
    ) {
        let is_object = node.kind() == Kind::Object && depth < MAX_DEPTH;
        match schema.map(|schema| schema.ty()) {
            // An object with a repeated name stays one value, since its overwritten member would become constant text.
            None if is_object && in_hash_order(node).len() == node.members().count() => {
                let members = in_hash_order(node);
                msgpack::pack(Item::Map { len: members.len(), keys: None, values: None }, false, &mut self.packed_end);
                for (name, value) in members {
                    msgpack::pack(Item::String(&name), false, &mut self.packed_end);
                    self.add(value, None, depth + 1, found);
                }
            }
            Some(Type::Struct(fields)) if is_object && node.has_members(fields.iter().map(Field::name)) => {
                msgpack::pack(Item::Struct(fields), true, &mut self.packed_end);
                for (field, (_, value)) in fields.iter().zip(node.members()) {
                    self.add(value, Some(field.schema()), depth + 1, found);
                }
            }
            _ => {
                found.push((node, depth, self.placeholders.len()));
                self.placeholders.push(Placeholder {
                    packed_prefix: std::mem::take(&mut self.packed_end),
                    position_in_text: 0,
                    schema: schema.cloned(),
                    is_required: depth > 0 && schema.is_some_and(|schema| !schema.is_optional()),
                });
            }
        }
    }

    /// Appends what [`ValueReader::read`] would. Returns `None` and changes nothing if the text does not match the
    /// template, or has an error.
    #[inline]
    pub fn read(
        &self,
        text: &str,
        schema: Option<&SchemaRef>,
        document: &mut Document,
        reader: &mut ValueReader,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        if schema.map(SchemaRef::as_ptr) != self.schema.as_ref().map(SchemaRef::as_ptr) {
            return None;
        }
        let value_at = document.parse_between(text, &self.json_prefixes, &self.json_end)?;
        let len_before = out.len();
        let alterations_before = reader.alterations;
        for Placeholder { packed_prefix, position_in_text, schema, is_required } in &self.placeholders {
            append(out, packed_prefix);
            let start = out.len();
            let (_, depth) = self.json_prefixes[*position_in_text];
            let read = reader.read_at_depth(value_at(*position_in_text), schema.as_deref(), depth, out);
            if read.is_err() || (*is_required && out[start] == msgpack::NIL) {
                out.truncate(len_before);
                reader.alterations = alterations_before;
                return None;
            }
        }
        append(out, &self.packed_end);
        Some(())
    }
}
