//! The parts of a record that an expression can name.

use std::fmt;

use ferrule_model::batch::Record;
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{DataError, Datum};

use super::EvaluationError;
use crate::values::members::member;

pub const ROOTS: &str = "topic, partition, timestamp, offset, key, value and headers";

/// A record whose parts are packed.
pub struct Subject<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    /// Only a sink's records have an offset.
    pub offset: Option<i64>,
    pub key: Datum<'a>,
    pub value: Datum<'a>,
    pub headers: Headers<'a>,
}

pub enum Headers<'a> {
    Of(Record<'a>),
    Listed(Vec<(&'a [u8], Datum<'a>)>),
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn of(record: Record<'a>, offset: Option<i64>) -> Self {
        Self {
            topic: record.topic(),
            partition: record.partition(),
            timestamp: record.timestamp(),
            offset,
            key: record.key(),
            value: record.value(),
            headers: Headers::Of(record),
        }
    }

    pub(super) fn headers(&self) -> Vec<(&'a [u8], Datum<'a>)> {
        match &self.headers {
            Headers::Of(record) => record.headers().collect(),
            Headers::Listed(headers) => headers.clone(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Topic,
    Partition,
    Timestamp,
    Offset,
    Key,
    Value,
    Headers,
}

impl Root {
    const NAMED: [(&str, Self); 7] = [
        ("topic", Self::Topic),
        ("partition", Self::Partition),
        ("timestamp", Self::Timestamp),
        ("offset", Self::Offset),
        ("key", Self::Key),
        ("value", Self::Value),
        ("headers", Self::Headers),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.into_iter().find(|(own, _)| *own == name).map(|(_, root)| root)
    }
}

/// A root, and the names of the fields or keys below it.
#[derive(Clone)]
pub struct Path {
    pub root: Root,
    pub names: Vec<String>,
}

pub enum Found<'a> {
    Number(Option<i64>),
    Packed(Datum<'a>),
    AllHeaders,
    /// The name at this position leads nowhere. The value before it may be null.
    Missing {
        position: usize,
        is_below_null: bool,
    },
}

impl<'a> Found<'a> {
    /// Returns a scalar, or the start of a container.
    #[inline]
    pub fn item(&self) -> Option<Item<'a>> {
        match self {
            Self::Number(number) => Some(number.map_or(Item::Null, Item::Int64)),
            Self::Packed(datum) => Reader::new(*datum).next(datum.schema(), 0).ok(),
            Self::AllHeaders | Self::Missing { .. } => None,
        }
    }
}

impl Path {
    #[inline]
    pub fn find<'a>(&self, subject: &Subject<'a>) -> Result<Found<'a>, DataError> {
        let missing = |position, is_below_null| Found::Missing { position, is_below_null };
        let number = |number| if self.names.is_empty() { Found::Number(number) } else { missing(0, false) };
        let (mut datum, start) = match (self.root, self.names.first()) {
            (Root::Value, _) => (subject.value, 0),
            (Root::Key, _) => (subject.key, 0),
            (Root::Topic, _) => (Datum::text(subject.topic), 0),
            (Root::Partition, _) => return Ok(number(subject.partition.map(Into::into))),
            (Root::Timestamp, _) => return Ok(number(subject.timestamp)),
            (Root::Offset, _) => return Ok(number(subject.offset)),
            (Root::Headers, None) => return Ok(Found::AllHeaders),
            (Root::Headers, Some(name)) => {
                match subject.headers().into_iter().rfind(|(own, _)| *own == name.as_bytes()) {
                    Some((_, header)) => (header, 1),
                    None => return Ok(missing(0, false)),
                }
            }
        };
        for (position, name) in self.names.iter().enumerate().skip(start) {
            match member(datum, name)? {
                Some(inner) => datum = inner,
                None => return Ok(missing(position, datum.is_null())),
            }
        }
        Ok(Found::Packed(datum))
    }

    pub fn missing(&self, position: usize, is_below_null: bool) -> EvaluationError {
        let start = |len: usize| Self { root: self.root, names: self.names[..len].into() };
        let parent = start(position);
        EvaluationError::Missing(if is_below_null {
            format!("{parent} is null, so the record has no {self}. Test for that first, as in {parent} == null || ...")
        } else {
            format!(
                "the record has no {0}. Correct the name, test for it with has({0}), or set topic.regex",
                start(position + 1)
            )
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let root = Root::NAMED.iter().find(|(_, root)| *root == self.root).map_or("", |(name, _)| name);
        f.write_str(root)?;
        self.names.iter().try_for_each(|name| write!(f, ".{name}"))
    }
}
