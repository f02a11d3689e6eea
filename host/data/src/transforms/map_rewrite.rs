//! The fast path for schemaless maps.
//!
//! Some transforms do the same to every map that has the same names. So they are run once on a map whose values are
//! placeholders, and the result is replayed on the bytes of each later map.

use std::cell::RefCell;
use std::sync::Arc;

use ferrule_model::bytes::{append, strip_prefix};
use ferrule_model::msgpack::{self, Item, Reader};
use ferrule_model::{Alterations, DataError, Datum, Value};

use super::change::ValueChange;
use super::record::{Content, EditableRecord, Member, Members, RecordContext, Side, is_schemaless_map};
use super::transform::ConfiguredTransform;

/// The changes in the order that they are made, each with the index of its value in the input.
type Changes = Vec<(usize, Arc<dyn ValueChange>)>;

/// Takes the place of a value that is not a map, and notes the changes that transforms make to it.
#[derive(Clone, Copy)]
pub struct Placeholder<'a> {
    index: usize,
    changes: &'a RefCell<Changes>,
}

impl Placeholder<'_> {
    pub fn add_change(self, change: Arc<dyn ValueChange>) {
        self.changes.borrow_mut().push((self.index, change));
    }
}

/// A packed map with its values cut out.
#[derive(Default)]
struct Layout {
    /// The bytes before each value, with the index of that value in the input.
    values: Vec<(Vec<u8>, usize)>,
    end: Vec<u8>,
}

impl Layout {
    fn of(content: &Content<'_>) -> Result<Self, DataError> {
        let mut layout = Self::default();
        layout.add(content)?;
        Ok(layout)
    }

    fn add(&mut self, content: &Content<'_>) -> Result<(), DataError> {
        match content {
            Content::Placeholder(placeholder) => self.values.push((std::mem::take(&mut self.end), placeholder.index)),
            Content::Members(Members(members)) => {
                msgpack::pack(Item::Map { len: members.len(), keys: None, values: None }, false, &mut self.end);
                for Member { name, value, .. } in members {
                    msgpack::pack(Item::String(name), false, &mut self.end);
                    self.add(value)?;
                }
            }
            constant => constant.pack(&mut self.end)?,
        }
        Ok(())
    }
}

/// What some transforms do to every map that has one set of names.
pub struct MapRewrite {
    input: Layout,
    /// The depth of each value of the input.
    depths: Vec<usize>,
    changes: Changes,
    output: Layout,
    /// The count is of the alterations that follow from the names alone.
    alterations: Alterations,
}

/// Memory that is reused from one record to the next.
#[derive(Default)]
pub struct Buffers<'a> {
    values: Vec<&'a [u8]>,
    changed: Vec<Option<Value>>,
}

/// Replaces each value that is not a map with a placeholder, at any depth.
fn insert_placeholders<'a>(
    content: &mut Content<'a>,
    depth: usize,
    depths: &mut Vec<usize>,
    changes: &'a RefCell<Changes>,
) -> Result<(), DataError> {
    if let Some(Members(members)) = content.members()? {
        return members
            .iter_mut()
            .try_for_each(|member| insert_placeholders(&mut member.value, depth + 1, depths, changes));
    }
    *content = Content::Placeholder(Placeholder { index: depths.len(), changes });
    depths.push(depth);
    Ok(())
}

impl MapRewrite {
    /// Fails if the transforms do, or if they would have to look at a value to know what to do.
    pub fn new(
        transforms: &mut [ConfiguredTransform],
        map: Datum<'_>,
        alterations: Alterations,
    ) -> Result<Self, DataError> {
        let changes = RefCell::default();
        let mut value = Content::Packed(map);
        let mut depths = Vec::new();
        insert_placeholders(&mut value, 0, &mut depths, &changes)?;
        let input = Layout::of(&value)?;

        let context = RecordContext { topic: "".into(), partition: None, timestamp: None, offset: None, alterations };
        let contents = [Content::Packed(Datum::NULL), value];
        let mut record = EditableRecord { context, contents, headers: Vec::new(), is_dropped: false };
        for configured in transforms {
            configured.transform.apply(&mut record)?;
        }
        let output = Layout::of(&record.contents[Side::Value])?;
        Ok(Self { input, depths, changes: changes.take(), output, alterations: record.context.alterations })
    }

    /// Replaces `out` with the new map, and returns how many values were altered. Returns `None` if the map has other
    /// names, or has an error.
    #[inline]
    pub fn apply<'a>(&self, mut map: &'a [u8], buffers: &mut Buffers<'a>, out: &mut Vec<u8>) -> Option<u64> {
        let Buffers { values, changed } = buffers;
        let mut alterations = self.alterations;
        values.clear();
        for ((prefix, _), depth) in self.input.values.iter().zip(&self.depths) {
            let rest = Datum::msgpack(strip_prefix(map, prefix)?);
            let value = Reader::new(rest).packed(*depth).ok().filter(|value| !is_schemaless_map(*value))?;
            values.push(value.bytes);
            map = &rest.bytes[value.bytes.len()..];
        }
        if !strip_prefix(map, &self.input.end)?.is_empty() {
            return None;
        }

        changed.clear();
        changed.resize_with(values.len(), || None);
        for (index, change) in &self.changes {
            let value = match &mut changed[*index] {
                Some(value) => value,
                unread => unread.insert(Datum::msgpack(values[*index]).to_value().ok()?),
            };
            change.apply(value, &mut alterations).ok()?;
        }

        out.clear();
        for (prefix, index) in &self.output.values {
            append(out, prefix);
            match &changed[*index] {
                Some(value) => value.pack(None, out).ok()?,
                None => append(out, values[*index]),
            }
        }
        append(out, &self.output.end);
        Some(alterations.count)
    }
}
