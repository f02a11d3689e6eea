//! From a packed value to a Protobuf message, in one pass.

use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{Alterations, DataError, Datum, Decimal, Field, Schema};

use super::plan::{FieldPlan, Form, Integer, Label, Member, MessagePlan};
use super::settings::{Nulls, OPTIONAL_KEY, Options};
use super::well_known;
use super::wire::{self, DELIMITED, FIXED_32, FIXED_64, VARINT, put_bytes, put_key, put_varint};
use crate::converters::converter::check_size;

type Done = Result<(), DataError>;

pub struct Encoder<'a, 'b> {
    pub reader: &'b mut Reader<'a>,
    pub out: &'b mut Vec<u8>,
    pub options: Options,
    pub alterations: &'b mut Alterations,
}

fn mismatch(item: Item<'_>) -> DataError {
    DataError::new(format!("this {} does not fit its Protobuf type", item.type_name()))
}

#[inline]
fn integer_bits(integer: Integer, number: i64) -> Result<u64, DataError> {
    let fits = match integer {
        Integer::Int64 | Integer::Sint64 | Integer::Sfixed64 => true,
        Integer::Int32 | Integer::Sint32 | Integer::Sfixed32 => i32::try_from(number).is_ok(),
        Integer::Uint32 | Integer::Fixed32 => u32::try_from(number).is_ok(),
        Integer::Uint64 | Integer::Fixed64 => number >= 0,
    };
    match integer {
        _ if !fits => Err(DataError::new("the number is out of range for its Protobuf type")),
        Integer::Sint32 | Integer::Sint64 => Ok(wire::zigzag(number)),
        _ => Ok(number.cast_unsigned()),
    }
}

/// Returns what a value that is a number on the wire is written as.
#[inline]
fn bits(item: Item<'_>, form: &Form) -> Result<u64, DataError> {
    match (form, item) {
        (Form::Integer(integer), _) if let Some(number) = item.integer() => integer_bits(*integer, number),
        (Form::Bool, Item::Boolean(flag)) => Ok(flag.into()),
        (Form::Float, Item::Float32(number)) => Ok(number.to_bits().into()),
        (Form::Double, Item::Float32(number)) => Ok(f64::from(number).to_bits()),
        (Form::Double, Item::Float64(number)) => Ok(number.to_bits()),
        (Form::Enum(symbols), Item::String(symbol)) => {
            let number = symbols.by_name.get(symbol).copied().or_else(|| symbol.parse().ok());
            let number = number.ok_or_else(|| DataError::new("the text is not one of the enum's symbols"))?;
            Ok(i64::from(number).cast_unsigned())
        }
        _ => Err(mismatch(item)),
    }
}

#[inline]
fn put_bits(bits: u64, wire_type: u8, out: &mut Vec<u8>) {
    match wire_type {
        FIXED_32 => out.extend((bits as u32).to_le_bytes()),
        FIXED_64 => out.extend(bits.to_le_bytes()),
        _ => put_varint(bits, out),
    }
}

impl<'a> Encoder<'a, '_> {
    pub fn root(&mut self, schema: Option<&'a Schema>, form: &Form) -> Done {
        let item = self.reader.next(schema, 0)?;
        self.content(item, form, 0)?;
        check_size(self.out)
    }

    /// Writes a value that has a length on the wire, without that length.
    fn content(&mut self, item: Item<'a>, form: &Form, depth: usize) -> Done {
        match (form, item, item.integer()) {
            (Form::Struct(plan), Item::Struct(fields), _) => return self.members(fields, &plan.members, depth + 1),
            (Form::Wrapper(MessagePlan { members, .. }), ..) if let [Member::Field(plan)] = &members[..] => {
                return self.field(item, plan, depth);
            }
            (Form::String, Item::String(text), _) => self.out.extend_from_slice(text.as_bytes()),
            (Form::Bytes, Item::Bytes(bytes), _) => self.out.extend_from_slice(bytes),
            (Form::Decimal { .. }, Item::Decimal { unscaled, scale }, _) => {
                well_known::put_decimal(unscaled, scale, self.out);
            }
            (Form::Decimal { .. }, Item::String(text), _) => {
                let Decimal { unscaled, scale } = text.parse()?;
                well_known::put_decimal(&unscaled, scale, self.out);
            }
            (Form::Date, _, Some(days)) => well_known::put_date(days, self.out),
            (Form::Time(unit), _, Some(time)) => well_known::put_time(time, *unit, self.out),
            (Form::Timestamp(unit), _, Some(time)) => well_known::put_timestamp(time, *unit, self.out),
            (Form::Json(message), Item::String(text), _) => self.out.extend(message.encode(text)?),
            _ => return Err(mismatch(item)),
        }
        Ok(())
    }

    fn members(&mut self, fields: &'a [Field], members: &[Member], depth: usize) -> Done {
        for (field, member) in fields.iter().zip(members) {
            self.member(field.schema(), member, depth).map_err(|error| error.in_field(field.name()))?;
        }
        Ok(())
    }

    #[inline]
    fn member(&mut self, schema: &'a Schema, member: &Member, depth: usize) -> Done {
        let Member::Field(plan) = member else { return self.unusual_member(schema, member, depth) };
        match self.reader.next(Some(schema), depth)? {
            Item::Null => self.null(schema, plan, depth),
            item => self.field(item, plan, depth),
        }
    }

    fn is_next_null(&self) -> Result<bool, DataError> {
        Ok(self.reader.clone().delimited()?.is_null())
    }

    fn unusual_member(&mut self, schema: &'a Schema, member: &Member, depth: usize) -> Done {
        if self.is_next_null()? {
            return self.reader.skip(Some(schema), depth);
        }
        let Member::OneOf { members, .. } = member else {
            self.alterations.allow(
                "the registered Protobuf schema has no place for it. Register one that has, drop it with ReplaceField",
            )?;
            return self.reader.skip(Some(schema), depth);
        };
        self.reader.next(Some(schema), depth)?;
        let mut is_set = false;
        for (field, member) in schema.fields().iter().zip(members) {
            if self.is_next_null()? {
                self.reader.skip(None, depth + 1)?;
                continue;
            }
            if std::mem::replace(&mut is_set, true) {
                return Err(DataError::new("several fields of a oneof are set"));
            }
            self.member(field.schema(), member, depth + 1).map_err(|error| error.in_field(field.name()))?;
        }
        Ok(())
    }

    fn null(&mut self, schema: &Schema, plan: &FieldPlan, depth: usize) -> Done {
        if let Some(default) = &plan.default {
            let mut reader = Reader::new(Datum::msgpack(default));
            let item = reader.next(Some(schema), depth)?;
            let Self { out, options, alterations, .. } = self;
            return Encoder { reader: &mut reader, out, options: *options, alterations }.field(item, plan, depth);
        }
        match (plan.label, plan.null_flag) {
            _ if !plan.is_optional => Err(DataError::new("null where the schema requires a value")),
            (Label::Required, _) => Err(DataError::new("null where the registered Protobuf schema requires a value")),
            (Label::Explicit, _) => Ok(()),
            (_, Some(flag)) => {
                wire::put_integer(flag, 1, self.out);
                Ok(())
            }
            _ => self.allow_zero_for_null(),
        }
    }

    fn allow_zero_for_null(&mut self) -> Done {
        if self.options.nulls == Nulls::Zero {
            return Ok(());
        }
        self.alterations.allow(format_args!(
            "the registered Protobuf schema would turn a null into zero. Make the field optional, set {OPTIONAL_KEY}=false"
        ))
    }

    #[inline]
    fn field(&mut self, item: Item<'a>, plan: &FieldPlan, depth: usize) -> Done {
        match plan.label {
            Label::Repeated { is_packed } => self.repeated(item, plan, is_packed, depth + 1),
            label => self.single(item, plan, label == Label::Implicit, depth),
        }
    }

    #[inline]
    fn single(&mut self, item: Item<'a>, plan: &FieldPlan, omits_zero: bool, depth: usize) -> Done {
        let wire_type = plan.form.wire_type();
        let bytes = match (&plan.form, item) {
            (Form::String, Item::String(text)) => text.as_bytes(),
            (Form::Bytes, Item::Bytes(bytes)) => bytes,
            _ if wire_type == DELIMITED => {
                put_key(plan.number, DELIMITED, self.out);
                let start = wire::begin_delimited(self.out);
                self.content(item, &plan.form, depth)?;
                wire::end_delimited(start, self.out);
                return Ok(());
            }
            _ => {
                let bits = bits(item, &plan.form)?;
                if bits != 0 || !omits_zero {
                    put_key(plan.number, wire_type, self.out);
                    put_bits(bits, wire_type, self.out);
                }
                return Ok(());
            }
        };
        if !bytes.is_empty() || !omits_zero {
            put_key(plan.number, DELIMITED, self.out);
            put_bytes(bytes, self.out);
        }
        Ok(())
    }

    fn repeated(&mut self, item: Item<'a>, plan: &FieldPlan, is_packed: bool, depth: usize) -> Done {
        match (item, &plan.form) {
            (Item::Array { len: 0, .. }, _) => Ok(()),
            (Item::Array { len, items }, _) => self.array(len, items, plan, is_packed, depth),
            (Item::Map { len, keys: Some(keys), values: Some(values) }, Form::Entry(entry)) => {
                (0..len).try_for_each(|_| {
                    put_key(plan.number, DELIMITED, self.out);
                    let start = wire::begin_delimited(self.out);
                    for (schema, member) in [keys, values].into_iter().zip(&entry.members) {
                        self.member(schema, member, depth)?;
                    }
                    wire::end_delimited(start, self.out);
                    check_size(self.out)
                })
            }
            _ => Err(mismatch(item)),
        }
    }

    /// A null item is written as zero, and its index is added to the field's companion.
    fn array(
        &mut self,
        len: usize,
        items: Option<&'a Schema>,
        plan: &FieldPlan,
        is_packed: bool,
        depth: usize,
    ) -> Done {
        let wire_type = plan.form.wire_type();
        let packed_start = is_packed.then(|| {
            put_key(plan.number, DELIMITED, self.out);
            wire::begin_delimited(self.out)
        });
        let mut null_indexes = Vec::new();
        for index in 0..len {
            match self.reader.next(items, depth)? {
                Item::Null if items.is_some_and(|items| !items.is_optional()) => {
                    return Err(DataError::new("null where the schema requires a value"));
                }
                Item::Null => {
                    null_indexes.push(index as u64);
                    if !is_packed {
                        put_key(plan.number, wire_type, self.out);
                    }
                    put_bits(0, wire_type, self.out);
                }
                item if is_packed => put_bits(bits(item, &plan.form)?, wire_type, self.out),
                item => self.single(item, plan, false, depth)?,
            }
            check_size(self.out)?;
        }
        if let Some(start) = packed_start {
            wire::end_delimited(start, self.out);
        }
        for index in null_indexes {
            let Some(companion) = plan.null_indexes else { return self.allow_zero_for_null() };
            put_key(companion, VARINT, self.out);
            put_varint(index, self.out);
        }
        Ok(())
    }
}
