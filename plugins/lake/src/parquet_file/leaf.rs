//! One primitive column's values in the row group that is being built, and its statistics for the whole file.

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
    fn widen<T: PartialOrd + Copy>(&mut self, values: impl Iterator<Item = T>, to_bound: impl Fn(T) -> Bound) {
        let mut extremes = None;
        for value in values {
            let (low, high) = extremes.get_or_insert((value, value));
            if value < *low {
                *low = value;
            } else if value > *high {
                *high = value;
            }
        }
        let Some((low, high)) = extremes.map(|(low, high)| (to_bound(low), to_bound(high))) else { return };
        self.bounds = Some(match self.bounds.take() {
            Some((lowest, highest)) => {
                (if low < lowest { low } else { lowest }, if high > highest { high } else { highest })
            }
            None => (low, high),
        });
    }
}

/// Puts the first 16 bytes in front as a number. That keeps the order, and decides most comparisons without a call.
#[inline]
fn with_sort_key(bytes: &[u8]) -> (u128, &[u8]) {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    (u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded)), bytes)
}

pub struct Leaf {
    pub descriptor: ColumnDescPtr,
    physical: Physical,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// Depending on the type, each is a number, a double's bits, or the end of a value in `bytes`.
    words: Vec<i64>,
    bytes: Vec<u8>,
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

    #[inline]
    pub fn push_levels(&mut self, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        if self.metrics.is_repeated {
            self.repetitions.push(repetition);
        }
    }

    #[inline]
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
                }
                append(&mut self.bytes, bytes);
                self.bytes.len() as i64
            }
            _ => return Err(DataError::new("a row does not fit its file's columns")),
        };
        self.words.push(word);
        Ok(())
    }

    fn update_metrics(&mut self) {
        let Self { words, bytes, metrics, .. } = self;
        metrics.values += self.definitions.len() as i64;
        metrics.nulls += (self.definitions.len() - words.len()) as i64;
        let starts = std::iter::once(&0).chain(words.iter());
        let slices = starts.zip(words.iter()).map(|(start, end)| &bytes[*start as usize..*end as usize]);
        match (self.physical, &metrics.ty) {
            (Physical::BOOLEAN | Physical::INT32 | Physical::INT64, _) => {
                metrics.widen(words.iter().copied(), |number| Bound::Integer(number.into()));
            }
            (Physical::FLOAT | Physical::DOUBLE, _) => {
                let numbers = words.iter().map(|bits| f64::from_bits(*bits as u64));
                metrics.nans += numbers.clone().filter(|number| number.is_nan()).count() as i64;
                metrics.widen(numbers.filter(|number| !number.is_nan()), Bound::Float);
            }
            (_, ColumnType::Decimal { .. }) => metrics.widen(slices.map(unscaled), Bound::Integer),
            _ => metrics.widen(slices.map(with_sort_key), |(_, bytes)| Bound::Bytes(bytes.into())),
        }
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

    /// Writes the row group's values, and frees them.
    pub fn write(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        self.update_metrics();
        let bytes = Bytes::from(std::mem::take(&mut self.bytes));
        let slice = |start, end| ByteArray::from(bytes.slice(start as usize..end as usize));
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
        }?;
        self.definitions = Vec::new();
        self.repetitions = Vec::new();
        self.words = Vec::new();
        Ok(())
    }
}
