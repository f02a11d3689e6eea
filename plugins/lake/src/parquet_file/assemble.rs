//! Puts rows together from the primitive columns of a row group. Columns are matched by their ids.

use ferrule_sdk::model::msgpack::Item;
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::reader::ColumnReader;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use crate::rows::columns::{Column, ColumnType};
use crate::rows::{NULL, put, put_array, put_decimal, unscaled};

const BATCH_ROWS: usize = 1024;

fn unreadable(reason: &str) -> ParquetError {
    ParquetError::General(reason.into())
}

/// A column as one file has it.
pub enum Node {
    /// The file is older than the column, which may have an initial value.
    Missing(Option<Box<[u8]>>),
    Primitive {
        /// An index into [`Plan::leaves`].
        leaf: usize,
    },
    Nested {
        kind: Kind,
        children: Vec<Node>,
        /// The leaves within it.
        leaves: std::ops::Range<usize>,
        /// The definition level from which it is not null.
        definition: i16,
        /// The repetition level of a list's or a map's later items.
        repetition: i16,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Struct,
    List,
    Map,
}

pub struct Plan {
    nodes: Vec<Node>,
    /// Each primitive column to read, as its index in the file and the type that is wanted.
    pub leaves: Vec<(usize, ColumnType)>,
}

fn repetition_of(field: &Type) -> Option<Repetition> {
    field.get_basic_info().has_repetition().then(|| field.get_basic_info().repetition())
}

impl Plan {
    pub fn new(file: &SchemaDescriptor, columns: &[Column]) -> Result<Self> {
        let fields = file.root_schema().get_fields();
        if fields.iter().any(|field| !field.get_basic_info().has_id()) {
            return Err(unreadable(
                "its columns have no field ids. Rewrite the table's data files with another engine",
            ));
        }
        let mut plan = Self { nodes: Vec::new(), leaves: Vec::new() };
        plan.nodes = plan.nodes(file, fields, columns, (0, 0))?;
        Ok(plan)
    }

    fn nodes(
        &mut self,
        file: &SchemaDescriptor,
        fields: &[TypePtr],
        columns: &[Column],
        levels: (i16, i16),
    ) -> Result<Vec<Node>> {
        let node = |column: &Column| {
            let field =
                fields.iter().find(|field| field.get_basic_info().has_id() && field.get_basic_info().id() == column.id);
            match field {
                Some(field) => self.node(file, field, column, levels),
                None => Ok(Node::Missing(column.initial_value.clone())),
            }
        };
        columns.iter().map(node).collect()
    }

    fn add_leaf(&mut self, file: &SchemaDescriptor, field: &Type, ty: &ColumnType) -> Result<usize> {
        let index = file.columns().iter().position(|leaf| std::ptr::eq(leaf.self_type(), field));
        self.leaves.push((
            index.ok_or_else(|| unreadable("a column is nested in the file, but not in the table"))?,
            ty.clone(),
        ));
        Ok(self.leaves.len() - 1)
    }

    fn node(
        &mut self,
        file: &SchemaDescriptor,
        field: &Type,
        column: &Column,
        (definition, repetition): (i16, i16),
    ) -> Result<Node> {
        let definition = definition + i16::from(repetition_of(field) == Some(Repetition::OPTIONAL));
        let kind = match column.ty {
            ColumnType::Struct(_) => Kind::Struct,
            ColumnType::List(_) => Kind::List,
            ColumnType::Map(_) => Kind::Map,
            _ => return Ok(Node::Primitive { leaf: self.add_leaf(file, field, &column.ty)? }),
        };
        let (fields, inner) = match (field, kind) {
            (Type::GroupType { fields, .. }, Kind::Struct) => (&fields[..], (definition, repetition)),
            (Type::GroupType { fields, .. }, _)
                if fields.len() == 1
                    && fields[0].is_group()
                    && repetition_of(&fields[0]) == Some(Repetition::REPEATED) =>
            {
                (fields[0].get_fields(), (definition + 1, repetition + 1))
            }
            _ => return Err(unreadable("a nested column does not have the standard layout")),
        };
        let first = self.leaves.len();
        let children = self.nodes(file, fields, column.ty.children(), inner)?;
        if self.leaves.len() == first {
            return Err(unreadable("a nested column has none of the table's fields"));
        }
        Ok(Node::Nested { kind, children, leaves: first..self.leaves.len(), definition, repetition: inner.1 })
    }

    pub fn assemble(&self, cursors: &mut [Cursor], out: &mut Vec<u8>) -> Result<()> {
        put_array(out, self.nodes.len());
        for node in &self.nodes {
            match node {
                // This spares most values a call.
                Node::Primitive { leaf } => cursors[*leaf].take(out)?,
                _ => node.assemble(cursors, out)?,
            }
        }
        Ok(())
    }
}

impl Node {
    fn assemble(&self, cursors: &mut [Cursor], out: &mut Vec<u8>) -> Result<()> {
        let (kind, children, leaves, definition, repetition) = match self {
            Self::Missing(initial_value) => {
                out.extend_from_slice(initial_value.as_deref().unwrap_or(NULL));
                return Ok(());
            }
            Self::Primitive { leaf } => return cursors[*leaf].take(out),
            Self::Nested { kind, children, leaves, definition, repetition } => {
                (*kind, children, leaves, *definition, *repetition)
            }
        };
        let first = &cursors[leaves.start];
        let len = match kind {
            _ if first.definition() < definition => None,
            Kind::Struct => Some(children.len()),
            _ if first.definition() == definition => Some(0),
            _ => Some(first.count_items(repetition)),
        };
        match (len, kind) {
            (None, _) => put(out, Item::Null),
            (Some(len), Kind::Map) => put(out, Item::Map { len, keys: None, values: None }),
            (Some(len), _) => put_array(out, len),
        }
        let rounds = if kind == Kind::Struct { usize::from(len.is_some()) } else { len.unwrap_or_default() };
        if rounds == 0 {
            cursors[leaves.clone()].iter_mut().for_each(|cursor| cursor.level += 1);
        }
        (0..rounds).try_for_each(|_| children.iter().try_for_each(|child| child.assemble(cursors, out)))
    }
}

#[derive(Default)]
struct Values {
    booleans: Vec<bool>,
    ints: Vec<i32>,
    longs: Vec<i64>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    bytes: Vec<ByteArray>,
    fixed: Vec<FixedLenByteArray>,
}

/// Reads one primitive column, a batch of rows at a time.
pub struct Cursor {
    reader: ColumnReader,
    descriptor: ColumnDescPtr,
    wanted: ColumnType,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Values,
    level: usize,
    value: usize,
}

impl Cursor {
    pub fn new(reader: ColumnReader, descriptor: ColumnDescPtr, wanted: ColumnType) -> Result<Self> {
        let is_millis =
            matches!(descriptor.converted_type(), ConvertedType::TIME_MILLIS | ConvertedType::TIMESTAMP_MILLIS);
        let is_nanos =
            matches!(descriptor.logical_type_ref(), Some(LogicalType::Timestamp(time)) if time.unit == TimeUnit::NANOS);
        if is_millis || is_nanos || descriptor.physical_type() == Physical::INT96 {
            return Err(unreadable(
                "a time is not in microseconds. Rewrite the table's data files with another engine",
            ));
        }
        let (definitions, repetitions, values) = Default::default();
        Ok(Self { reader, descriptor, wanted, definitions, repetitions, values, level: 0, value: 0 })
    }

    /// Returns how many rows it has read.
    pub fn fill(&mut self) -> Result<usize> {
        self.definitions.clear();
        self.repetitions.clear();
        self.values = Values::default();
        self.level = 0;
        self.value = 0;
        let (definitions, repetitions) = (Some(&mut self.definitions), Some(&mut self.repetitions));
        let values = &mut self.values;
        let (rows, ..) = match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.booleans)
            }
            ColumnReader::Int32ColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.ints)
            }
            ColumnReader::Int64ColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.longs)
            }
            ColumnReader::FloatColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.floats)
            }
            ColumnReader::DoubleColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.doubles)
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.bytes)
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                reader.read_records(BATCH_ROWS, definitions, repetitions, &mut values.fixed)
            }
            ColumnReader::Int96ColumnReader(_) => unreachable!("a cursor refuses this type"),
        }?;
        Ok(rows)
    }

    /// A column with nothing optional on its way has no levels.
    fn definition(&self) -> i16 {
        self.definitions.get(self.level).copied().unwrap_or_default()
    }

    /// Counts the items of the list or map that starts here.
    fn count_items(&self, repetition: i16) -> usize {
        let later = self.repetitions.iter().skip(self.level + 1).take_while(|level| **level >= repetition);
        1 + later.filter(|level| **level == repetition).count()
    }

    #[inline(always)]
    fn take(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let is_null = self.definition() < self.descriptor.max_def_level();
        self.level += 1;
        if is_null {
            put(out, Item::Null);
            return Ok(());
        }
        let (at, values) = (self.value, &self.values);
        self.value += 1;
        let item = match self.descriptor.physical_type() {
            Physical::BOOLEAN => values.booleans.get(at).copied().map(Item::Boolean),
            Physical::INT32 => values.ints.get(at).map(|number| Item::Int64((*number).into())),
            Physical::INT64 | Physical::INT96 => values.longs.get(at).copied().map(Item::Int64),
            Physical::FLOAT => values.floats.get(at).copied().map(Item::Float32),
            Physical::DOUBLE => values.doubles.get(at).copied().map(Item::Float64),
            Physical::BYTE_ARRAY => values.bytes.get(at).map(|bytes| Item::Bytes(bytes.data())),
            Physical::FIXED_LEN_BYTE_ARRAY => values.fixed.get(at).map(|bytes| Item::Bytes(bytes.data())),
        };
        match (item.ok_or_else(|| unreadable("a column has too few values"))?, &self.wanted) {
            (Item::Int64(number), ColumnType::Decimal { .. }) => put_decimal(out, number.into()),
            (Item::Bytes(bytes), ColumnType::Decimal { .. }) => put_decimal(out, unscaled(bytes)),
            (Item::Float32(number), ColumnType::Double) => put(out, Item::Float64(number.into())),
            (item, _) => put(out, item),
        }
        Ok(())
    }
}
