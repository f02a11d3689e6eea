//! From parsed JSON to a packed value, as leniently as Connect.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::document::{Kind, Node};
use super::write::required_null;
use crate::calendar::DAY_MS;
use crate::msgpack::{self, Item, too_deep};
use crate::text::check_size;
use crate::{DataError, Decimal, Field, Logical, MAX_DEPTH, Schema, Type};

#[derive(Debug)]
pub struct Unpacker {
    pub replace_null_with_default: bool,
    /// Counts values that were changed to fit, as Connect changes them: 300 read as int8, text read as 0.
    pub altered: u64,
}

impl Unpacker {
    /// Appends the value in MessagePack.
    pub fn read(&mut self, node: Node<'_>, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        self.nested(node, schema, 0, out)
    }

    #[inline(always)]
    pub(super) fn nested(
        &mut self,
        node: Node<'_>,
        schema: Option<&Schema>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DataError> {
        match (node.kind(), schema) {
            (Kind::String { escaped: false }, _) if schema.is_none_or(|schema| matches!(schema.ty(), Type::String)) => {
                msgpack::pack(Item::String(&node.as_str().unwrap_or_default()), false, out);
            }
            (Kind::Integer, _)
                if let Ok(number) = node.source().parse()
                    && schema.is_none_or(|schema| schema.integers.contains(&number)) =>
            {
                msgpack::pack(Item::Int64(number), false, out);
            }
            (_, Some(schema)) => self.typed(Some(node), schema, out)?,
            (_, None) => self.untyped(node, depth, out)?,
        }
        Ok(())
    }

    fn untyped(&mut self, node: Node<'_>, depth: usize, out: &mut Vec<u8>) -> Result<(), DataError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut pack = |item: Item<'_>| msgpack::pack(item, false, out);
        match node.kind() {
            Kind::Null => pack(Item::Null),
            Kind::True | Kind::False => pack(Item::Boolean(node.kind() == Kind::True)),
            Kind::Integer => pack(Item::Int64(self.integer(node, 64))),
            Kind::Fraction => pack(Item::Float64(self.float(node))),
            Kind::String { .. } => pack(Item::String(&node.as_str().unwrap_or_default())),
            Kind::Array => {
                pack(Item::Array { len: node.children().count(), items: None });
                node.children().try_for_each(|item| self.untyped(item, depth + 1, out))?;
            }
            Kind::Object => {
                let members = in_hash_order(node);
                pack(Item::Map { len: members.len(), keys: None, values: None });
                for (name, value) in members {
                    msgpack::pack(Item::String(&name), false, out);
                    self.untyped(value, depth + 1, out)?;
                }
            }
        }
        Ok(())
    }

    /// Recursion follows the schema, whose depth is limited.
    fn typed(&mut self, node: Option<Node<'_>>, schema: &Schema, out: &mut Vec<u8>) -> Result<(), DataError> {
        let Some(node) = node.filter(|node| !node.is_null()) else {
            match &schema.default {
                Some(default) if self.replace_null_with_default => out.extend_from_slice(default),
                _ if schema.is_optional() => out.push(msgpack::NIL),
                _ => return Err(required_null()),
            }
            return check_size(out);
        };
        let mut pack = |item: Item<'_>| msgpack::pack(item, true, out);
        match (schema.ty(), schema.logical()) {
            (_, Some(Logical::Decimal { scale })) => {
                pack(msgpack::decimal_item(&decimal(node, scale)?, scale)?);
                check_size(out)?;
            }
            (_, Some(logical)) => pack(Item::Int64(self.temporal(node, logical)?)),
            (Type::Boolean, _) => {
                self.altered += u64::from(!matches!(node.kind(), Kind::True | Kind::False));
                pack(Item::Boolean(node.kind() == Kind::True));
            }
            (Type::Int8, _) => pack(Item::Int64(self.integer(node, 8))),
            (Type::Int16, _) => pack(Item::Int64(self.integer(node, 16))),
            (Type::Int32, _) => pack(Item::Int64(self.integer(node, 32))),
            (Type::Int64, _) => pack(Item::Int64(self.integer(node, 64))),
            (Type::Float32, _) => pack(Item::Float32(self.float(node) as f32)),
            (Type::Float64, _) => pack(Item::Float64(self.float(node))),
            (Type::String | Type::Bytes, _) => match node.as_str() {
                Some(text) if matches!(schema.ty(), Type::String) => pack(Item::String(&text)),
                Some(text) => pack(Item::Bytes(&base64(&text)?)),
                None => {
                    self.altered += 1;
                    pack(Item::Null);
                }
            },
            (Type::Array(items), _) => {
                // Connect takes an object's values for items, and a scalar for an empty array.
                self.altered += u64::from(node.kind() != Kind::Array);
                let stride = if node.kind() == Kind::Object { 2 } else { 1 };
                let mut children = node.children().skip(stride - 1).step_by(stride);
                pack(Item::Array { len: children.clone().count(), items: None });
                children.try_for_each(|item| self.typed(Some(item), items, out))?;
            }
            (Type::Map(keys, values), _) => self.map(node, keys, values, out)?,
            (Type::Struct(fields), _) => self.structure(node, fields, out)?,
        }
        Ok(())
    }

    fn map(&mut self, node: Node<'_>, keys: &Schema, values: &Schema, out: &mut Vec<u8>) -> Result<(), DataError> {
        if matches!(keys.ty(), Type::String) {
            if node.kind() != Kind::Object {
                return Err(DataError::new("a map with string keys must be a JSON object"));
            }
            let mut members = in_hash_order(node);
            msgpack::pack(Item::Map { len: members.len(), keys: None, values: None }, true, out);
            return members.try_for_each(|(name, value)| {
                msgpack::pack(Item::String(&name), true, out);
                self.typed(Some(value), values, out)
            });
        }
        let is_pair = |entry: Node<'_>| entry.kind() == Kind::Array && entry.children().count() == 2;
        if node.kind() != Kind::Array || !node.children().all(is_pair) {
            return Err(DataError::new("a map whose keys are not strings must be a JSON array of [key, value] pairs"));
        }
        msgpack::pack(Item::Map { len: node.children().count(), keys: None, values: None }, true, out);
        node.children().try_for_each(|entry| {
            entry.children().zip([keys, values]).try_for_each(|(part, schema)| self.typed(Some(part), schema, out))
        })
    }

    fn structure(&mut self, node: Node<'_>, fields: &[Field], out: &mut Vec<u8>) -> Result<(), DataError> {
        if node.kind() != Kind::Object {
            return Err(DataError::new("a struct must be a JSON object"));
        }
        msgpack::pack(Item::Struct(fields), true, out);
        let mut read = |field: &Field, value: Option<Node<'_>>| {
            let start = out.len();
            self.typed(value, field.schema(), out).map_err(|error| error.in_field(field.name()))?;
            if out[start] == msgpack::NIL && !field.schema().is_optional() {
                return Err(required_null().in_field(field.name()));
            }
            Ok(())
        };
        // Connect's own output has the members in the schema's order.
        if node.has_members(fields.iter().map(Field::name)) {
            let mut children = node.children();
            fields.iter().try_for_each(|field| read(field, children.nth(1)))
        } else {
            let members: std::collections::BTreeMap<_, _> = node.members().collect();
            fields.iter().try_for_each(|field| read(field, members.get(field.name()).copied()))
        }
    }

    /// Narrows as Java does: a fraction is cut off, and what is left wraps.
    fn integer(&mut self, node: Node<'_>, bits: u32) -> i64 {
        let (wide, exact) = match node.kind() {
            Kind::Integer | Kind::Fraction => match node.source().parse() {
                Ok(number) => (number, true),
                Err(_) => node.source().parse::<Decimal>().map_or((0, false), |number| number.wrapping_integer()),
            },
            _ => (0, false),
        };
        let narrowed = wide << (64 - bits) >> (64 - bits);
        self.altered += u64::from(!exact || narrowed != wide);
        narrowed
    }

    fn float(&mut self, node: Node<'_>) -> f64 {
        match node.kind() {
            // Connect reads through `BigDecimal`, which has no negative zero.
            Kind::Integer | Kind::Fraction => node.source().parse::<f64>().unwrap_or_default() + 0.0,
            _ => {
                self.altered += 1;
                0.0
            }
        }
    }

    fn temporal(&mut self, node: Node<'_>, logical: Logical) -> Result<i64, DataError> {
        let number = (node.kind() == Kind::Integer).then(|| node.source().parse::<i64>().ok()).flatten();
        let (range, name) = match logical {
            Logical::Date => (i32::MIN.into()..=i32::MAX.into(), "a Date must be a 32-bit integer"),
            Logical::Time => (0..=DAY_MS, "a Time must be an integer from 0 to 86400000"),
            _ => (i64::MIN..=i64::MAX, "a Timestamp must be a 64-bit integer"),
        };
        number.filter(|number| range.contains(number)).ok_or_else(|| DataError::new(name))
    }
}

fn base64(text: &str) -> Result<Vec<u8>, DataError> {
    BASE64_STANDARD.decode(text).map_err(|_| DataError::new("bytes must be written in padded base64"))
}

fn decimal(node: Node<'_>, scale: i32) -> Result<Vec<u8>, DataError> {
    match node.as_str() {
        Some(text) => base64(&text),
        None => match node.source().parse::<Decimal>()?.rescale(scale) {
            Some(decimal) => Ok(decimal.unscaled),
            None => Err(DataError::new(format!("the decimal does not fit the schema's scale of {scale}"))),
        },
    }
}

/// What Java's `HashMap` takes a string's bucket from.
#[inline]
pub fn hash_spread(name: &str) -> u32 {
    let step = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = if name.is_ascii() {
        // Four steps at once do not wait for each other.
        let (fours, rest) = name.as_bytes().as_chunks::<4>();
        let four_steps = |hash: u32, four: &[u8; 4]| {
            hash.wrapping_mul(31u32.pow(4)).wrapping_add(four.map(u16::from).into_iter().fold(0, step))
        };
        rest.iter().copied().map(u16::from).fold(fours.iter().fold(0, four_steps), step)
    } else {
        name.encode_utf16().fold(0, step)
    };
    hash ^ hash >> 16
}

/// An object's members as Java's `HashMap` would list them, since that order shows in what sinks write.
pub(super) fn in_hash_order(object: Node<'_>) -> impl ExactSizeIterator<Item = (Cow<'_, str>, Node<'_>)> {
    let name = move |place: u32| object.at(place).as_str().unwrap_or_default();
    // The hash, and the places of the name and of the value.
    let (mut members, mut children) = (Vec::with_capacity(16), object.children());
    while let Some((key, value)) = children.next().zip(children.next()) {
        members.push((hash_spread(&key.as_str().unwrap_or_default()), key.place(), value.place()));
    }
    let may_repeat =
        members.len() > 16 || (1..members.len()).any(|at| members[..at].iter().any(|other| other.0 == members[at].0));
    if may_repeat {
        // A repeated name keeps its first place and its last value.
        members.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| name(a.1).cmp(&name(b.1))));
        members.dedup_by(|later, first| {
            let repeated = later.0 == first.0 && name(later.1) == name(first.1);
            if repeated {
                first.2 = later.2;
            }
            repeated
        });
    }
    let buckets = (members.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    members.sort_unstable_by_key(|(hash, key, _)| u64::from(hash & (buckets - 1)) << 32 | u64::from(*key));
    members.into_iter().map(move |(_, key, value)| (name(key), object.at(value)))
}
