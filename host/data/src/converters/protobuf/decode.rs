//! From a Protobuf message to a packed value.

use std::collections::{BTreeSet, HashMap};

use ferrule_model::msgpack::{Item, NIL, Reader, pack, utf8};
use ferrule_model::{Alterations, DataError, Datum};

use super::plan::{FieldPlan, Form, Integer, Label, Member, MessagePlan};
use super::well_known;
use super::wire::{self, DELIMITED, Fields, Occurrence, VARINT, Wire};
use crate::converters::converter::check_size;

type Done = Result<(), DataError>;

pub struct Decoder<'a> {
    pub out: &'a mut Vec<u8>,
    pub alterations: &'a mut Alterations,
    pub skips_unknown_fields: bool,
}

/// Returns a repeated field's values. A reader must take numbers both packed and one by one.
fn repeated_values<'a>(occurrences: &[Occurrence<'a>], wire_type: u8) -> Result<Vec<Wire<'a>>, DataError> {
    let mut values = Vec::new();
    for occurrence in occurrences {
        match occurrence.value {
            Wire::Bytes(mut packed) if wire_type != DELIMITED => {
                while !packed.is_empty() {
                    values.push(Wire::take(wire_type, &mut packed)?);
                }
            }
            value => values.push(value),
        }
    }
    Ok(values)
}

impl Decoder<'_> {
    pub fn root(&mut self, message: &[u8], form: &Form) -> Done {
        self.value(Wire::Bytes(message), form)
    }

    fn put(&mut self, item: Item<'_>) {
        pack(item, true, self.out);
    }

    fn value(&mut self, value: Wire<'_>, form: &Form) -> Done {
        let bits = || value.number(form.wire_type());
        let fields = || Fields::parse(value.bytes()?);
        let number = match form {
            Form::Integer(integer) => self.integer(*integer, bits()?)?,
            Form::Date => well_known::date(&fields()?)?,
            Form::Time(unit) => well_known::time(&fields()?, *unit, self.alterations)?,
            Form::Timestamp(unit) => well_known::timestamp(&fields()?, *unit, self.alterations)?,
            Form::Struct(plan) => {
                self.put(Item::Array { len: plan.members.len(), items: None });
                return self.message(&fields()?, plan);
            }
            Form::Wrapper(plan) | Form::Entry(plan) => return self.message(&fields()?, plan),
            _ => return self.scalar(value, form),
        };
        self.put(Item::Int64(number));
        Ok(())
    }

    fn integer(&mut self, integer: Integer, bits: u64) -> Result<i64, DataError> {
        Ok(match integer {
            Integer::Int32 | Integer::Sfixed32 => (bits as i32).into(),
            Integer::Uint32 | Integer::Fixed32 => (bits as u32).into(),
            Integer::Sint32 => wire::unzigzag((bits as u32).into()),
            Integer::Sint64 => wire::unzigzag(bits),
            Integer::Uint64 | Integer::Fixed64 if bits.cast_signed() < 0 => {
                self.alterations.allow("the unsigned number is too large for an int64. Declare it as bytes or text")?;
                bits.cast_signed()
            }
            _ => bits.cast_signed(),
        })
    }

    fn scalar(&mut self, value: Wire<'_>, form: &Form) -> Done {
        let bits = || value.number(form.wire_type());
        match form {
            Form::Bool => self.put(Item::Boolean(bits()? != 0)),
            Form::Float => self.put(Item::Float32(f32::from_bits(bits()? as u32))),
            Form::Double => self.put(Item::Float64(f64::from_bits(bits()?))),
            Form::String => self.put(Item::String(utf8(value.bytes()?)?)),
            Form::Json(message) => self.put(Item::String(&message.decode(value.bytes()?)?)),
            // A number that has no symbol is carried as its digits, as in Protobuf's JSON.
            Form::Enum(symbols) => match symbols.by_number.get(&(bits()? as i32)) {
                Some(symbol) => self.put(Item::String(symbol)),
                None => self.put(Item::String(&(bits()? as i32).to_string())),
            },
            Form::Decimal { scale } => {
                let decimal = well_known::decimal(&Fields::parse(value.bytes()?)?)?;
                let Some(scale) = *scale else {
                    self.put(Item::String(&decimal.to_string()));
                    return Ok(());
                };
                let too_fine = || DataError::new(format!("the decimal does not fit the schema's scale of {scale}"));
                self.put(Item::Bytes(&decimal.rescale(scale).ok_or_else(too_fine)?.unscaled));
            }
            _ => self.put(Item::Bytes(value.bytes()?)),
        }
        Ok(())
    }

    fn message(&mut self, fields: &Fields<'_>, plan: &MessagePlan) -> Done {
        let unknown = fields.all().iter().find(|field| !plan.numbers.contains(&field.number));
        if let Some(Occurrence { number, .. }) = unknown.filter(|_| !self.skips_unknown_fields) {
            self.alterations.allow(format_args!(
                "the message has a field {number}, which its schema lacks. Have its producer register the schema that it uses"
            ))?;
        }
        plan.members.iter().try_for_each(|member| self.member(fields, member))?;
        check_size(self.out)
    }

    fn member(&mut self, fields: &Fields<'_>, member: &Member) -> Done {
        match member {
            Member::Field(plan) => self.field(fields, plan).map_err(|error| error.in_field(&plan.name)),
            Member::OneOf { members, is_optional } => self.one_of(fields, members, *is_optional),
            Member::Unplaced => {
                self.out.push(NIL);
                Ok(())
            }
        }
    }

    /// If several of its fields are on the wire, the last one counts.
    fn one_of(&mut self, fields: &Fields<'_>, members: &[Member], is_optional: bool) -> Done {
        let position = |member: &Member| match member {
            Member::Field(plan) => fields.get(plan.number).last().map(|last| last.position),
            _ => None,
        };
        let last = members.iter().filter_map(position).max();
        if last.is_none() && is_optional {
            self.out.push(NIL);
            return Ok(());
        }
        self.put(Item::Array { len: members.len(), items: None });
        for member in members {
            let is_set = last.is_some() && position(member) == last;
            self.member(fields, if is_set { member } else { &Member::Unplaced })?;
        }
        Ok(())
    }

    fn field(&mut self, fields: &Fields<'_>, plan: &FieldPlan) -> Done {
        let is_message = plan.form.wire_type() == DELIMITED && !matches!(plan.form, Form::String | Form::Bytes);
        match (plan.label, fields.get(plan.number)) {
            (Label::Repeated { .. }, _) => self.repeated(fields, plan),
            (Label::Implicit, []) => self.value(Wire::zero(plan.form.wire_type()), &plan.form),
            (_, []) if plan.is_optional => self.member(fields, &Member::Unplaced),
            (_, []) => Err(DataError::new("it is missing, and the schema requires it")),
            // The occurrences of a message are merged.
            (_, all @ [_, _, ..]) if is_message => {
                let parts = all.iter().map(|part| part.value.bytes()).collect::<Result<Vec<_>, _>>()?;
                self.value(Wire::Bytes(&parts.concat()), &plan.form)
            }
            (_, [.., last]) => self.value(last.value, &plan.form),
        }
    }

    fn repeated(&mut self, fields: &Fields<'_>, plan: &FieldPlan) -> Done {
        if plan.is_optional && plan.null_flag.map_or(Ok(0), |flag| fields.integer(flag))? != 0 {
            return self.member(fields, &Member::Unplaced);
        }
        let values = repeated_values(fields.get(plan.number), plan.form.wire_type())?;
        if matches!(plan.form, Form::Entry(_)) {
            return self.map(&values, &plan.form);
        }
        let null_indexes = repeated_values(plan.null_indexes.map_or(&[], |companion| fields.get(companion)), VARINT)?;
        let null_indexes = null_indexes.iter().map(|index| index.number(VARINT)).collect::<Result<BTreeSet<_>, _>>()?;
        self.put(Item::Array { len: values.len(), items: None });
        for (index, value) in (0..).zip(values) {
            if null_indexes.contains(&index) {
                self.out.push(NIL);
            } else {
                self.value(value, &plan.form)?;
            }
            check_size(self.out)?;
        }
        Ok(())
    }

    /// A key that comes again replaces its earlier value.
    fn map(&mut self, entries: &[Wire<'_>], form: &Form) -> Done {
        let start = self.out.len();
        entries.iter().try_for_each(|entry| self.value(*entry, form))?;
        let packed = self.out.split_off(start);
        let mut reader = Reader::new(Datum::msgpack(&packed));
        let mut positions = HashMap::new();
        let mut distinct = Vec::new();
        for _ in entries {
            let entry = [reader.delimited()?.bytes, reader.delimited()?.bytes];
            let position = *positions.entry(entry[0]).or_insert(distinct.len());
            match distinct.get_mut(position) {
                Some(earlier) => *earlier = entry,
                None => distinct.push(entry),
            }
        }
        self.put(Item::Map { len: distinct.len(), keys: None, values: None });
        self.out.extend(distinct.into_flattened().into_iter().flatten());
        Ok(())
    }
}
