//! One primitive column's values in the row group that is being built, and its statistics for the whole file.

use std::collections::HashSet;

use bytes::Bytes;
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::bytes::append;
use ferrule_sdk::model::msgpack::Item;
use parquet::basic::Type as Physical;
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescPtr;

use crate::rows::columns::{Column, ColumnType};
use crate::rows::unscaled;

/// This many values go to the column's writer at once.
const CHUNK_LEVELS: usize = 4096;
/// A column with more distinct values than this holds is cheaper without a dictionary.
pub const DICTIONARY_BYTES: usize = 256 << 10;
/// This many values are enough to tell that.
const SAMPLED_VALUES: usize = 32 << 10;
const LENGTH_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Bound {
    /// This is also a boolean, a date, a time or an unscaled decimal.
    Integer(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Metrics {
    pub id: i32,
    pub ty: ColumnType,
    /// The column is within a list or a map.
    pub is_repeated: bool,
    pub stored_bytes: i64,
    /// Nulls count as values.
    pub values: i64,
    pub nulls: i64,
    pub nans: i64,
    /// The lowest and the highest value.
    pub bounds: Option<(Bound, Bound)>,
}

impl Metrics {
    fn widen(&mut self, (low, high): (Bound, Bound)) {
        self.bounds = Some(match self.bounds.take() {
            Some((lowest, highest)) => {
                (if low < lowest { low } else { lowest }, if high > highest { high } else { highest })
            }
            None => (low, high),
        });
    }
}

fn bounds<T: PartialOrd + Copy>(
    mut values: impl Iterator<Item = T>,
    to_bound: impl Fn(T) -> Bound,
) -> Option<(Bound, Bound)> {
    let mut low = values.next()?;
    let mut high = low;
    for value in values {
        if value < low {
            low = value;
        } else if value > high {
            high = value;
        }
    }
    Some((to_bound(low), to_bound(high)))
}

/// Puts the first 16 bytes and the length in front as numbers. That keeps the order, and decides most comparisons
/// without a call. Only a longer value needs its bytes compared.
#[inline]
fn sort_key(bytes: &[u8]) -> (u128, usize, Option<&[u8]>) {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    let start = u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    (start, bytes.len().min(17), Some(bytes).filter(|bytes| bytes.len() > 16))
}

fn from_sort_key((start, len, long): (u128, usize, Option<&[u8]>)) -> Bound {
    Bound::Bytes(long.map_or_else(|| start.to_be_bytes()[..len].into(), Vec::from))
}

pub struct Leaf {
    pub descriptor: ColumnDescPtr,
    physical: Physical,
    pub definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// Depending on the type, each is a number, a double's bits, or the end of a value in `bytes`.
    pub words: Vec<i64>,
    /// These are in the plain encoding, where a value of no fixed length follows its length.
    pub bytes: Vec<u8>,
    pub metrics: Metrics,
}

impl Leaf {
    pub fn new(descriptor: ColumnDescPtr, column: &Column) -> Self {
        let is_repeated = descriptor.max_rep_level() > 0;
        let ty = column.ty.clone();
        let metrics =
            Metrics { id: column.id, ty, is_repeated, stored_bytes: 0, values: 0, nulls: 0, nans: 0, bounds: None };
        Self {
            physical: descriptor.physical_type(),
            descriptor,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            words: Vec::new(),
            bytes: Vec::new(),
            metrics,
        }
    }

    #[inline(always)]
    pub fn push_levels(&mut self, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        if self.metrics.is_repeated {
            self.repetitions.push(repetition);
        }
    }

    #[inline(always)]
    pub fn push_value(&mut self, item: Item<'_>) -> Result<(), DataError> {
        let word = match (item, self.physical) {
            (Item::Int64(number), Physical::INT32 | Physical::INT64) => number,
            (Item::Boolean(flag), Physical::BOOLEAN) => flag.into(),
            (Item::Float64(number), Physical::DOUBLE) => number.to_bits() as i64,
            (Item::Float32(number), Physical::FLOAT | Physical::DOUBLE) => f64::from(number).to_bits() as i64,
            (Item::Bytes(decimal), Physical::INT32 | Physical::INT64) => unscaled(decimal) as i64,
            (Item::Bytes(bytes), physical @ (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY)) => {
                if physical == Physical::FIXED_LEN_BYTE_ARRAY {
                    // A decimal's sign fills its fixed length.
                    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
                    let missing = (self.descriptor.type_length() as usize).saturating_sub(bytes.len());
                    self.bytes.extend(std::iter::repeat_n(sign, missing));
                } else {
                    self.bytes.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
                }
                append(&mut self.bytes, bytes);
                self.bytes.len() as i64
            }
            _ => return Err(DataError::new("a row does not fit its file's columns")),
        };
        self.words.push(word);
        Ok(())
    }

    fn prefix_len(&self) -> usize {
        if self.physical == Physical::BYTE_ARRAY { LENGTH_BYTES } else { 0 }
    }

    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let prefix_len = self.prefix_len();
        let starts = std::iter::once(&0).chain(&self.words);
        starts.zip(&self.words).map(move |(start, end)| &self.bytes[*start as usize + prefix_len..*end as usize])
    }

    /// Adds the row group to the metrics, and returns its own bounds.
    pub fn update_metrics(&mut self) -> Option<(Bound, Bound)> {
        self.metrics.values += self.definitions.len() as i64;
        self.metrics.nulls += (self.definitions.len() - self.words.len()) as i64;
        let own = match (self.physical, &self.metrics.ty) {
            (Physical::BOOLEAN | Physical::INT32 | Physical::INT64, _) => {
                bounds(self.words.iter().copied(), |number| Bound::Integer(number.into()))
            }
            (Physical::FLOAT | Physical::DOUBLE, _) => {
                let numbers = self.words.iter().map(|bits| f64::from_bits(*bits as u64));
                self.metrics.nans += numbers.clone().filter(|number| number.is_nan()).count() as i64;
                bounds(numbers.filter(|number| !number.is_nan()), Bound::Float)
            }
            (_, ColumnType::Decimal { .. }) => bounds(self.slices().map(unscaled), Bound::Integer),
            _ => bounds(self.slices().map(sort_key), from_sort_key),
        };
        own.inspect(|own| self.metrics.widen(own.clone()))
    }

    /// Whether it has one string or none for each row, and a dictionary would soon be full.
    pub fn has_distinct_strings(&self) -> bool {
        let is_string = matches!(self.metrics.ty, ColumnType::String | ColumnType::Binary);
        if !is_string || self.metrics.is_repeated || self.bytes.len() < DICTIONARY_BYTES {
            return false;
        }
        let mut seen = HashSet::new();
        let mut bytes = 0;
        self.slices().take(SAMPLED_VALUES).filter(|value| seen.insert(*value)).any(|value| {
            bytes += LENGTH_BYTES + value.len();
            bytes >= DICTIONARY_BYTES
        })
    }

    /// `value` gets the previous word and the value's own.
    fn write_as<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        value: impl Fn(i64, i64) -> T::T,
    ) -> Result<()> {
        let max_definition = self.descriptor.max_def_level();
        let mut words = self.words.iter();
        let mut previous = 0;
        let mut values = Vec::new();
        let mut start = 0;
        while start < self.definitions.len() {
            let mut end = self.definitions.len().min(start + CHUNK_LEVELS);
            // A chunk must not end within a row.
            while self.repetitions.get(end).is_some_and(|level| *level > 0) {
                end += 1;
            }
            let definitions = &self.definitions[start..end];
            let count = definitions.iter().filter(|level| **level == max_definition).count();
            values.clear();
            values.extend(words.by_ref().take(count).map(|word| value(std::mem::replace(&mut previous, *word), *word)));
            writer.write_batch(&values, Some(definitions), self.repetitions.get(start..end))?;
            start = end;
        }
        Ok(())
    }

    pub fn write(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        let prefix_len = self.prefix_len();
        let bytes = Bytes::from(std::mem::take(&mut self.bytes));
        let slice = |start, end| ByteArray::from(bytes.slice(start as usize + prefix_len..end as usize));
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => self.write_as(writer, |_, word| word != 0),
            ColumnWriter::Int32ColumnWriter(writer) => self.write_as(writer, |_, word| word as i32),
            ColumnWriter::Int64ColumnWriter(writer) => self.write_as(writer, |_, word| word),
            ColumnWriter::FloatColumnWriter(writer) => {
                self.write_as(writer, |_, bits| f64::from_bits(bits as u64) as f32)
            }
            ColumnWriter::DoubleColumnWriter(writer) => self.write_as(writer, |_, bits| f64::from_bits(bits as u64)),
            ColumnWriter::ByteArrayColumnWriter(writer) => self.write_as(writer, slice),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                self.write_as(writer, |start, end| slice(start, end).into())
            }
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no column has this type"),
        }
    }

    /// Frees the row group's values.
    pub fn clear(&mut self) {
        (self.definitions, self.repetitions, self.words, self.bytes) = Default::default();
    }
}
