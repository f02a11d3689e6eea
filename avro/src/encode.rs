//! From a packed value to Avro's binary encoding, in one pass.

use ferrule_model::bytes::check_size;
use ferrule_model::json::hash_spread;
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{Alterations, DataError, Datum, Field, Schema};

use crate::ANYTHING_FIELD_COUNT;
use crate::plan::{EncodeAs, EncodingPlan, FieldPlan, FieldSource};
use ferrule_model::java_map::{DEFAULT_CAPACITY, reorder_entries};

pub struct Encoder<'a, 'b> {
    reader: &'b mut Reader<'a>,
    out: &'b mut Vec<u8>,
    alterations: &'b mut Alterations,
}

pub fn bytes(item: Item<'_>) -> Option<&[u8]> {
    match item {
        Item::String(text) => Some(text.as_bytes()),
        Item::Bytes(bytes) | Item::Decimal { unscaled: bytes, .. } => Some(bytes),
        _ => None,
    }
}

impl<'a> Encoder<'a, '_> {
    pub fn write(
        datum: Datum<'a>,
        schema: Option<&'a Schema>,
        plan: &EncodingPlan,
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(), DataError> {
        Reader::whole(datum, |reader| Encoder { reader, out, alterations }.next(schema, plan, 0))
    }

    fn check_not_rounded(&mut self, number: i64, float: f64) -> Result<(), DataError> {
        if float as i128 != i128::from(number) {
            self.alterations.allow("the registered Avro type would round the integer. Register a long")?;
        }
        Ok(())
    }

    #[inline]
    fn long(&mut self, number: i64) {
        let mut rest = (number << 1 ^ number >> 63) as u64;
        while rest >= 0x80 {
            self.out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.out.push(rest as u8);
    }

    fn length_prefixed(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.out.extend_from_slice(bytes);
    }

    /// Writes the items of an array or map as one block.
    fn block(&mut self, len: usize, mut item: impl FnMut(&mut Self) -> Result<(), DataError>) -> Result<(), DataError> {
        if len > 0 {
            self.long(len as i64);
            for _ in 0..len {
                item(self)?;
                check_size(self.out)?;
            }
        }
        self.out.push(0);
        Ok(())
    }

    fn next(&mut self, schema: Option<&'a Schema>, plan: &EncodingPlan, depth: usize) -> Result<(), DataError> {
        let item = self.reader.next(schema, depth)?;
        self.item(item, plan, depth)
    }

    fn null(&mut self, plan: &EncodingPlan) -> Result<(), DataError> {
        self.long(plan.null_branch.ok_or_else(|| DataError::new("null where the schema requires a value"))?);
        Ok(())
    }

    fn item(&mut self, item: Item<'a>, plan: &EncodingPlan, depth: usize) -> Result<(), DataError> {
        if matches!(plan.form, EncodeAs::Anything) {
            return self.anything(item, plan, depth);
        }
        if matches!(item, Item::Null) {
            return self.null(plan);
        }
        if let Some(branch) = plan.value_branch {
            self.long(branch);
        }
        match (&plan.form, item, item.integer(), bytes(item)) {
            (EncodeAs::Boolean, Item::Boolean(flag), ..) => self.out.push(flag.into()),
            (EncodeAs::Integer, _, Some(n), _) => self.long(n),
            (EncodeAs::Float, Item::Float32(n), ..) => self.out.extend(n.to_le_bytes()),
            (EncodeAs::Float, _, Some(n), _) => {
                self.check_not_rounded(n, (n as f32).into())?;
                self.out.extend((n as f32).to_le_bytes());
            }
            (EncodeAs::Double, Item::Float64(n), ..) => self.out.extend(n.to_le_bytes()),
            (EncodeAs::Double, Item::Float32(n), ..) => self.out.extend(f64::from(n).to_le_bytes()),
            (EncodeAs::Double, _, Some(n), _) => {
                self.check_not_rounded(n, n as f64)?;
                self.out.extend((n as f64).to_le_bytes());
            }
            (EncodeAs::LengthPrefixed, .., Some(bytes)) => self.length_prefixed(bytes),
            (&EncodeAs::Fixed(size), Item::Decimal { unscaled, .. }, ..) if unscaled.len() <= size => {
                let sign = if unscaled[0] < 0x80 { 0 } else { 0xff };
                self.out.extend(std::iter::repeat_n(sign, size - unscaled.len()).chain(unscaled.iter().copied()));
            }
            (&EncodeAs::Fixed(size), .., Some(bytes)) if bytes.len() == size => self.out.extend_from_slice(bytes),
            (EncodeAs::Enum(symbols), Item::String(text), ..) => {
                let at = symbols.iter().position(|symbol| symbol == text);
                self.long(at.ok_or_else(|| DataError::new("the text is not one of the enum's symbols"))? as i64);
            }
            (EncodeAs::Array(plan), Item::Array { len, items }, ..) => {
                self.block(len, |this| this.next(items, plan, depth + 1))?
            }
            (EncodeAs::Entries(plans), Item::Map { len, keys, values }, ..) => self.block(len, |this| {
                this.next(keys, &plans[0], depth + 1)?;
                this.next(values, &plans[1], depth + 1)
            })?,
            (EncodeAs::Map(plan), Item::Map { len, keys, values }, ..) => {
                let mut entries = Vec::new();
                self.block(len, |this| {
                    let start = this.out.len();
                    let key = this.reader.next(keys, depth + 1)?;
                    let Item::String(key) = key else { return Err(DataError::new("an Avro map's key cannot be null")) };
                    this.length_prefixed(key.as_bytes());
                    this.next(values, plan, depth + 1)?;
                    entries.push((hash_spread(key), start..this.out.len()));
                    Ok(())
                })?;
                reorder_entries(self.out, entries, DEFAULT_CAPACITY);
            }
            (EncodeAs::Record { fields: plans, layout }, Item::Struct(fields), ..) => {
                self.record(fields, plans, layout.as_deref(), depth + 1)?;
            }
            (EncodeAs::Union(branches), Item::Struct(fields), ..) => self.union(fields, branches, plan, depth + 1)?,
            _ => return Err(DataError::new(format!("this {} does not fit its Avro type", item.type_name()))),
        }
        Ok(())
    }

    /// Writes the first field that is not null, as its branch of the union.
    fn union(
        &mut self,
        fields: &'a [Field],
        branches: &[EncodingPlan],
        union: &EncodingPlan,
        depth: usize,
    ) -> Result<(), DataError> {
        let start = self.out.len();
        for (field, branch) in fields.iter().zip(branches) {
            if self.out.len() > start {
                self.skip_field(field, depth).map_err(|error| error.in_field(field.name()))?;
                continue;
            }
            match self.reader.next(Some(field.schema()), depth)? {
                Item::Null => {}
                item => self.item(item, branch, depth)?,
            }
        }
        if self.out.len() == start { self.null(union) } else { Ok(()) }
    }

    /// Skips a field for which the Avro schema has no place. Unless the field is null, that loses a value.
    fn skip_field(&mut self, field: &'a Field, depth: usize) -> Result<(), DataError> {
        if !matches!(self.reader.clone().next(Some(field.schema()), depth)?, Item::Null) {
            self.alterations.allow(
                "the registered Avro schema has no place for it. Register one that has, drop it with ReplaceField",
            )?;
        }
        self.reader.skip(Some(field.schema()), depth)
    }

    fn record(
        &mut self,
        fields: &'a [Field],
        plans: &[FieldPlan],
        layout: Option<&[FieldSource]>,
        depth: usize,
    ) -> Result<(), DataError> {
        let start = self.out.len();
        // If the fields must be reordered, this notes where each one ends.
        let mut ends = Vec::new();
        for (field, plan) in fields.iter().zip(plans) {
            self.field(field, plan, depth).map_err(|error| error.in_field(field.name()))?;
            if layout.is_some() {
                ends.push(self.out.len() - start);
            }
        }
        let Some(layout) = layout else { return Ok(()) };
        let written = self.out.split_off(start);
        for source in layout {
            self.out.extend_from_slice(match *source {
                FieldSource::Field(0) => &written[..ends[0]],
                FieldSource::Field(at) => &written[ends[at - 1]..ends[at]],
                FieldSource::Default(ref default) => default,
            });
        }
        Ok(())
    }

    #[inline]
    fn field(
        &mut self,
        field: &'a Field,
        FieldPlan { plan, default }: &FieldPlan,
        depth: usize,
    ) -> Result<(), DataError> {
        let Some(plan) = plan else { return self.skip_field(field, depth) };
        match (self.reader.next(Some(field.schema()), depth)?, default) {
            (Item::Null, Some(default)) => {
                self.out.extend_from_slice(default);
                check_size(self.out)
            }
            (item, _) => self.item(item, plan, depth),
        }
    }

    /// Writes a value with no schema, as a record of optional fields of which the one for the value's type is set.
    fn anything(&mut self, item: Item<'a>, plan: &EncodingPlan, depth: usize) -> Result<(), DataError> {
        let (field, form) = match item {
            Item::Null => {
                self.unset_fields(ANYTHING_FIELD_COUNT);
                return Ok(());
            }
            Item::Boolean(_) => (0, EncodeAs::Boolean),
            Item::Bytes(_) => (1, EncodeAs::LengthPrefixed),
            Item::Float64(_) => (2, EncodeAs::Double),
            Item::Float32(_) => (3, EncodeAs::Float),
            Item::Int8(_) | Item::Int16(_) | Item::Int32(_) => (4, EncodeAs::Integer),
            Item::Int64(_) => (5, EncodeAs::Integer),
            Item::String(_) => (6, EncodeAs::LengthPrefixed),
            Item::Array { .. } => (7, EncodeAs::Anything),
            Item::Map { .. } => (8, EncodeAs::Anything),
            _ => return Err(DataError::new(format!("a {} needs a schema to be written as Avro", item.type_name()))),
        };
        self.unset_fields(field);
        self.long(1);
        match item {
            Item::Array { len, .. } => self.block(len, |this| this.next(None, plan, depth + 1))?,
            Item::Map { len, .. } => {
                self.block(len, |this| (0..2).try_for_each(|_| this.next(None, plan, depth + 1)))?
            }
            scalar => self.item(scalar, &EncodingPlan::outside_union(form), depth)?,
        }
        self.unset_fields(ANYTHING_FIELD_COUNT - field - 1);
        Ok(())
    }

    /// Each field of `Anything` is a union whose branch 0 is null.
    fn unset_fields(&mut self, count: usize) {
        self.out.extend(std::iter::repeat_n(0, count));
    }
}
