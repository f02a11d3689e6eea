//! Converts parsed JSON to MessagePack, either exactly or as leniently as Connect does.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::document::{Kind, Node};
use super::floats::{Float, is_printed_from, round_trips};
use super::write::required_null;
use crate::calendar::DAY_MS;
use crate::msgpack::{self, Item, too_deep};
use crate::text::check_size;
use crate::{Alterations, DataError, Decimal, Field, Logical, MAX_DEPTH, Schema, Type};

const LONE_SURROGATE: &str = "a string has half of a surrogate pair. Have its producer write whole characters";

/// What the names of an object's members are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Names {
    Fields,
    /// Keys are the user's data, so an error does not quote them.
    MapKeys,
}

/// A [`ValueReader`] that changes values to fit.
#[derive(Debug)]
pub struct Unpacker {
    pub replace_null_with_default: bool,
    /// Counts values that were changed to fit, as Connect changes them: 300 read as int8, text read as 0.
    pub altered: u64,
}

impl Unpacker {
    /// Appends the value in MessagePack.
    pub fn read(&mut self, node: Node<'_>, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        let mut reader = ValueReader {
            replace_null_with_default: self.replace_null_with_default,
            alterations: Alterations::ALLOWED,
        };
        reader.read(node, schema, out)?;
        self.altered += reader.alterations.count;
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ValueReader {
    pub replace_null_with_default: bool,
    pub alterations: Alterations,
}

impl ValueReader {
    /// Returns a reader that gives each value as it was written, or an error.
    pub fn exact() -> Self {
        Self { replace_null_with_default: false, alterations: Alterations::REFUSED }
    }

    /// Appends the value in MessagePack.
    pub fn read(&mut self, node: Node<'_>, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        self.read_at_depth(node, schema, 0, out)
    }

    #[inline(always)]
    pub(super) fn read_at_depth(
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
            (_, Some(schema)) => self.read_typed(Some(node), schema, out)?,
            (_, None) => self.read_schemaless(node, depth, out)?,
        }
        Ok(())
    }

    fn read_schemaless(&mut self, node: Node<'_>, depth: usize, out: &mut Vec<u8>) -> Result<(), DataError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut pack = |item: Item<'_>| msgpack::pack(item, false, out);
        match node.kind() {
            Kind::Null => pack(Item::Null),
            Kind::True | Kind::False => pack(Item::Boolean(node.kind() == Kind::True)),
            Kind::Integer if let Ok(number) = node.source().parse() => pack(Item::Int64(number)),
            Kind::Fraction
                if let Ok(number) = node.source().parse::<f64>()
                    && round_trips(node.source(), number) =>
            {
                pack(Item::Float64(self.normalise_zero(number)));
            }
            Kind::Integer | Kind::Fraction if self.alterations.is_strict() => {
                let Decimal { unscaled, scale } = node.source().parse()?;
                pack(msgpack::decimal_item(&unscaled, scale)?);
            }
            Kind::Integer => pack(Item::Int64(self.integer(node, &Type::Int64, 64)?)),
            Kind::Fraction => {
                self.alterations.count += 1;
                pack(Item::Float64(self.normalise_zero(node.source().parse().unwrap_or_default())));
            }
            Kind::String { .. } => pack(Item::String(&self.text(node)?.unwrap_or_default())),
            Kind::Array => {
                pack(Item::Array { len: node.children().count(), items: None });
                node.children().try_for_each(|item| self.read_schemaless(item, depth + 1, out))?;
            }
            Kind::Object => {
                let members = in_hash_order(node);
                self.check_names(node, members.len(), Names::Fields)?;
                pack(Item::Map { len: members.len(), keys: None, values: None });
                for (name, value) in members {
                    msgpack::pack(Item::String(&name), false, out);
                    self.read_schemaless(value, depth + 1, out).map_err(|error| error.in_field(&shortened(&name)))?;
                }
            }
        }
        Ok(())
    }

    /// `node` is `None` for a member that was left out. The recursion follows the schema, whose depth is limited.
    fn read_typed(&mut self, node: Option<Node<'_>>, schema: &Schema, out: &mut Vec<u8>) -> Result<(), DataError> {
        let is_absent = node.is_none();
        let Some(node) = node.filter(|node| !node.is_null()) else {
            match &schema.default {
                Some(default) if self.replace_null_with_default => out.extend_from_slice(default),
                _ if schema.is_optional() => out.push(msgpack::NIL),
                // A required member that was left out can only mean its default.
                Some(default) if is_absent => out.extend_from_slice(default),
                _ => return Err(required_null(schema)),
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
                if !matches!(node.kind(), Kind::True | Kind::False) {
                    self.allow_mismatch(schema.ty())?;
                }
                pack(Item::Boolean(node.kind() == Kind::True));
            }
            (ty @ Type::Int8, _) => pack(Item::Int64(self.integer(node, ty, 8)?)),
            (ty @ Type::Int16, _) => pack(Item::Int64(self.integer(node, ty, 16)?)),
            (ty @ Type::Int32, _) => pack(Item::Int64(self.integer(node, ty, 32)?)),
            (ty @ Type::Int64, _) => pack(Item::Int64(self.integer(node, ty, 64)?)),
            (ty @ Type::Float32, _) => pack(Item::Float32(self.float::<f32>(node, ty)? as f32)),
            (ty @ Type::Float64, _) => pack(Item::Float64(self.float::<f64>(node, ty)?)),
            (Type::String | Type::Bytes, _) => match self.text(node)? {
                Some(text) if matches!(schema.ty(), Type::String) => pack(Item::String(&text)),
                Some(text) => pack(Item::Bytes(&base64(&text)?)),
                None => {
                    self.allow_mismatch(schema.ty())?;
                    pack(Item::Null);
                }
            },
            (Type::Array(items), _) => {
                // Connect takes an object's values for items, and a scalar for an empty array.
                if node.kind() != Kind::Array {
                    self.allow_mismatch(schema.ty())?;
                }
                let stride = if node.kind() == Kind::Object { 2 } else { 1 };
                let mut children = node.children().skip(stride - 1).step_by(stride);
                pack(Item::Array { len: children.clone().count(), items: None });
                children.try_for_each(|item| self.read_typed(Some(item), items, out))?;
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
            self.check_names(node, members.len(), Names::MapKeys)?;
            msgpack::pack(Item::Map { len: members.len(), keys: None, values: None }, true, out);
            return members.try_for_each(|(name, value)| {
                msgpack::pack(Item::String(&name), true, out);
                self.read_typed(Some(value), values, out)
            });
        }
        let is_pair = |entry: Node<'_>| entry.kind() == Kind::Array && entry.children().count() == 2;
        if node.kind() != Kind::Array || !node.children().all(is_pair) {
            return Err(DataError::new("a map whose keys are not strings must be a JSON array of [key, value] pairs"));
        }
        msgpack::pack(Item::Map { len: node.children().count(), keys: None, values: None }, true, out);
        node.children().try_for_each(|entry| {
            entry.children().zip([keys, values]).try_for_each(|(part, schema)| self.read_typed(Some(part), schema, out))
        })
    }

    fn structure(&mut self, node: Node<'_>, fields: &[Field], out: &mut Vec<u8>) -> Result<(), DataError> {
        if node.kind() != Kind::Object {
            return Err(DataError::new("a struct must be a JSON object"));
        }
        msgpack::pack(Item::Struct(fields), true, out);
        // Connect's own output has the members in the schema's order.
        if node.has_members(fields.iter().map(Field::name)) {
            let mut children = node.children();
            return fields.iter().try_for_each(|field| self.field(field, children.nth(1), out));
        }
        let mut members: BTreeMap<_, _> = node.members().collect();
        self.check_names(node, members.len(), Names::Fields)?;
        fields.iter().try_for_each(|field| self.field(field, members.remove(field.name()), out))?;
        members.keys().try_for_each(|name| {
            let name = shortened(name);
            self.alterations.allow(format_args!("the schema lacks the member '{name}'. Add it to the schema"))
        })
    }

    #[inline]
    fn field(&mut self, field: &Field, value: Option<Node<'_>>, out: &mut Vec<u8>) -> Result<(), DataError> {
        let start = out.len();
        self.read_typed(value, field.schema(), out).map_err(|error| error.in_field(field.name()))?;
        if out[start] == msgpack::NIL && !field.schema().is_optional() {
            return Err(required_null(field.schema()).in_field(field.name()));
        }
        Ok(())
    }

    /// Checks for names that are repeated or malformed. `distinct` counts the object's different names.
    fn check_names(&mut self, object: Node<'_>, distinct: usize, names: Names) -> Result<(), DataError> {
        let mut count = 0;
        for name in object.children().step_by(2) {
            count += 1;
            if name.has_lone_surrogate() {
                self.alterations.allow(LONE_SURROGATE)?;
            }
        }
        if count == distinct {
            return Ok(());
        }
        let mut seen = BTreeSet::new();
        let repeated = object.members().find(|(name, _)| !seen.insert(name.clone())).filter(|_| names == Names::Fields);
        let what = repeated.map_or("a key".into(), |(name, _)| format!("the member '{}'", shortened(&name)));
        self.alterations.allow(format_args!("an object has {what} twice. Have its producer write it once"))
    }

    #[inline]
    fn text<'a>(&mut self, node: Node<'a>) -> Result<Option<Cow<'a, str>>, DataError> {
        if node.has_lone_surrogate() {
            self.alterations.allow(LONE_SURROGATE)?;
        }
        Ok(node.as_str())
    }

    #[cold]
    fn allow_mismatch(&mut self, ty: &Type) -> Result<(), DataError> {
        let name = ty.name();
        self.alterations.allow(format_args!("the schema says {name}, which cannot hold the value. Correct the schema"))
    }

    /// Narrows as Java does: a fraction is cut off, and what is left wraps.
    fn integer(&mut self, node: Node<'_>, ty: &Type, bits: u32) -> Result<i64, DataError> {
        let (wide, exact) = match node.kind() {
            Kind::Integer | Kind::Fraction => match node.source().parse() {
                Ok(number) => (number, true),
                Err(_) => node.source().parse::<Decimal>().map_or((0, false), |number| number.wrapping_integer()),
            },
            _ => (0, false),
        };
        let narrowed = wide << (64 - bits) >> (64 - bits);
        if !exact || narrowed != wide {
            self.allow_mismatch(ty)?;
        }
        Ok(narrowed)
    }

    /// The result can be narrowed to an `F` without loss, unless `alterations` has allowed a change.
    #[inline]
    fn float<F: Float>(&mut self, node: Node<'_>, ty: &Type) -> Result<f64, DataError> {
        let text = node.source();
        match (node.kind(), text) {
            (Kind::Integer | Kind::Fraction, _) => {
                if let Ok(number) = text.parse::<F>()
                    && is_printed_from(text, number)
                {
                    return Ok(self.normalise_zero(number.into()));
                }
                self.allow_mismatch(ty)?;
                Ok(self.normalise_zero(text.parse().unwrap_or_default()))
            }
            // The converter writes these as strings, which Connect reads back as 0.
            (_, "\"NaN\"") if self.alterations.is_strict() => Ok(f64::NAN),
            (_, "\"Infinity\"") if self.alterations.is_strict() => Ok(f64::INFINITY),
            (_, "\"-Infinity\"") if self.alterations.is_strict() => Ok(f64::NEG_INFINITY),
            _ => self.allow_mismatch(ty).map(|()| 0.0),
        }
    }

    /// Connect reads through `BigDecimal`, which has no negative zero. Adding 0.0 removes the sign too.
    #[inline]
    fn normalise_zero(&self, number: f64) -> f64 {
        if self.alterations.is_strict() { number } else { number + 0.0 }
    }

    fn temporal(&mut self, node: Node<'_>, logical: Logical) -> Result<i64, DataError> {
        let number = if node.kind() == Kind::Integer { node.source().parse::<i64>().ok() } else { None };
        let (range, problem) = match logical {
            Logical::Date => (i32::MIN.into()..=i32::MAX.into(), "a Date must be a 32-bit integer"),
            Logical::Time => (0..=DAY_MS, "a Time must be an integer from 0 to 86400000"),
            _ => (i64::MIN..=i64::MAX, "a Timestamp must be a 64-bit integer"),
        };
        number.filter(|number| range.contains(number)).ok_or_else(|| DataError::new(problem))
    }
}

/// Shortens a name for an error message, since one from a record may have any length.
fn shortened(name: &str) -> String {
    format!("{name:.100}")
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

/// Returns the hash from which Java's `HashMap` takes a string's bucket.
#[inline]
pub fn hash_spread(name: &str) -> u32 {
    let step = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = if name.is_ascii() {
        // Hashing four bytes at a time lets the CPU overlap the multiplications.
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

/// Returns an object's members as Java's `HashMap` would list them, since that order shows in what sinks write.
pub(super) fn in_hash_order(object: Node<'_>) -> impl ExactSizeIterator<Item = (Cow<'_, str>, Node<'_>)> {
    /// The name and the value are token indices, which keeps a member small and quick to sort.
    struct Member {
        hash: u32,
        name: u32,
        value: u32,
    }
    let name = move |member: &Member| object.at(member.name).as_str().unwrap_or_default();
    let mut members = Vec::with_capacity(16);
    let mut children = object.children();
    while let Some((key, value)) = children.next().zip(children.next()) {
        let hash = hash_spread(&key.as_str().unwrap_or_default());
        members.push(Member { hash, name: key.token_index(), value: value.token_index() });
    }
    let repeats_a_hash = |at: usize| members[..at].iter().any(|earlier| earlier.hash == members[at].hash);
    if members.len() > 16 || (1..members.len()).any(repeats_a_hash) {
        // A repeated name keeps its first position and its last value.
        members.sort_by(|a, b| a.hash.cmp(&b.hash).then_with(|| name(a).cmp(&name(b))));
        members.dedup_by(|later, first| {
            let is_repeated = later.hash == first.hash && name(later) == name(first);
            if is_repeated {
                first.value = later.value;
            }
            is_repeated
        });
    }
    let buckets = (members.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    // Members are listed by bucket, and within a bucket in the order of the text.
    members.sort_unstable_by_key(|member| u64::from(member.hash & (buckets - 1)) << 32 | u64::from(member.name));
    members.into_iter().map(move |member| (name(&member), object.at(member.value)))
}
