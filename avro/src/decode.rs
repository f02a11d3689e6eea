//! From Avro's binary encoding to a packed value, in one pass.

use std::borrow::Cow;

use ferrule_model::bytes::check_size;
use ferrule_model::json::hash_spread;
use ferrule_model::msgpack::{self, Item, NIL};
use ferrule_model::{Alterations, DataError, MAX_DEPTH};

use crate::ANYTHING_FIELD_COUNT;
use crate::options::MappingOptions;
use crate::schema::{AvroSchema, AvroSchemaRef, AvroType};
use ferrule_model::java_map::reorder_entries;

const ARRAY_32: u8 = 0xdd;
const MAP_32: u8 = 0xdf;
/// The limit for an array whose items take no input, since its count alone would decide how large it gets.
const MAX_EMPTY_ITEM_BYTES: usize = 4096;

pub struct Decoder<'a> {
    pub input: &'a [u8],
    pub out: &'a mut Vec<u8>,
    pub options: MappingOptions,
    pub alterations: &'a mut Alterations,
}

fn malformed() -> DataError {
    DataError::new("the bytes do not fit their Avro schema")
}

impl<'a> Decoder<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], DataError> {
        self.input.split_off(..len).ok_or_else(malformed)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DataError> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    #[inline]
    fn long(&mut self) -> Result<i64, DataError> {
        let mut bits = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.input.split_off_first().ok_or_else(malformed)?;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        Err(malformed())
    }

    fn boolean(&mut self) -> Result<bool, DataError> {
        let [byte] = self.fixed()?;
        if byte > 1 {
            self.alterations.allow("a boolean is neither 0 nor 1. Correct its producer")?;
        }
        Ok(byte == 1)
    }

    fn int(&mut self) -> Result<i32, DataError> {
        self.long()?.try_into().map_err(|_| malformed())
    }

    fn index(&mut self) -> Result<usize, DataError> {
        self.long()?.try_into().map_err(|_| malformed())
    }

    fn length_prefixed(&mut self) -> Result<&'a [u8], DataError> {
        self.index().and_then(|len| self.take(len))
    }

    #[inline]
    fn pack(&mut self, item: Item<'_>) {
        msgpack::pack(item, true, self.out);
    }

    /// Copies a string to the output, and returns it too.
    fn copy_string(&mut self) -> Result<Cow<'a, str>, DataError> {
        let text = String::from_utf8_lossy(self.length_prefixed()?);
        if matches!(text, Cow::Owned(_)) {
            self.alterations.allow("a string is not UTF-8. Have its producer write it as bytes")?;
        }
        self.pack(Item::String(&text));
        Ok(text)
    }

    /// Reads the blocks of an array or map. Their total count is known only at the end, so `marker` has 32 bits for it.
    fn blocks(
        &mut self,
        marker: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), DataError>,
    ) -> Result<(), DataError> {
        let start = self.out.len();
        let mut total = 0u32;
        self.out.extend([marker, 0, 0, 0, 0]);
        loop {
            let count = self.long()?;
            if count == 0 {
                break;
            }
            if count < 0 {
                // A negative count is followed by the block's size in bytes, which is not needed.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let unread = self.input.len();
                item(self)?;
                check_size(self.out)?;
                if self.input.len() == unread && self.out.len() - start > MAX_EMPTY_ITEM_BYTES {
                    return Err(DataError::new(format!(
                        "an array of empty items would pass {MAX_EMPTY_ITEM_BYTES} bytes"
                    )));
                }
                total += 1;
            }
        }
        self.out[start + 1..start + 5].copy_from_slice(&total.to_be_bytes());
        Ok(())
    }

    /// Recursion follows the schema, whose depth is limited.
    pub fn value(&mut self, avro: &AvroSchema) -> Result<(), DataError> {
        let item = match &avro.ty {
            AvroType::Null => Item::Null,
            AvroType::Boolean => Item::Boolean(self.boolean()?),
            AvroType::Int => {
                let wide = self.int()?;
                let narrow = match avro.text_property("connect.type") {
                    Some("int8") => (wide as i8).into(),
                    Some("int16") => (wide as i16).into(),
                    _ => wide,
                };
                if narrow != wide {
                    self.alterations.allow("the number is out of range for its connect.type. Correct the schema")?;
                }
                Item::Int32(narrow)
            }
            AvroType::Long => Item::Int64(self.long()?),
            AvroType::Float => Item::Float32(f32::from_le_bytes(self.fixed()?)),
            AvroType::Double => Item::Float64(f64::from_le_bytes(self.fixed()?)),
            AvroType::Bytes => Item::Bytes(self.length_prefixed()?),
            AvroType::Fixed(size) => Item::Bytes(self.take(*size)?),
            AvroType::Enum(symbols) => Item::String(symbols.get(self.index()?).ok_or_else(malformed)?),
            AvroType::String => return self.copy_string().map(drop),
            AvroType::Array(items) => {
                return match avro.map_entry() {
                    Some((key, value)) => self.blocks(MAP_32, |this| {
                        this.value(&key.avro)?;
                        this.value(&value.avro)
                    }),
                    None => self.blocks(ARRAY_32, |this| this.value(items)),
                };
            }
            AvroType::Map(values) => return self.map(values),
            AvroType::Record(fields) => {
                self.pack(Item::Array { len: fields.len(), items: None });
                return fields
                    .iter()
                    .try_for_each(|field| self.value(&field.avro).map_err(|error| error.in_field(&field.name)));
            }
            AvroType::Union(branches) => return self.union(branches),
            AvroType::Anything => return self.anything(0),
        };
        self.pack(item);
        Ok(())
    }

    fn map(&mut self, values: &AvroSchema) -> Result<(), DataError> {
        let mut entries = Vec::new();
        self.blocks(MAP_32, |this| {
            let start = this.out.len();
            let key = this.copy_string()?;
            this.value(values)?;
            entries.push((hash_spread(&key), start..this.out.len()));
            Ok(())
        })?;
        let capacity = entries.len();
        reorder_entries(self.out, entries, capacity);
        Ok(())
    }

    fn union(&mut self, branches: &[AvroSchemaRef]) -> Result<(), DataError> {
        let chosen = self.index()?;
        let branch = branches.get(chosen).ok_or_else(malformed)?;
        if branch.is_null() || self.options.single_branch(branches).is_some() {
            return self.value(branch);
        }
        // The union becomes a struct with a field for each branch that is not null.
        let fields = branches.iter().enumerate().filter(|(_, branch)| !branch.is_null());
        self.pack(Item::Array { len: fields.clone().count(), items: None });
        for (at, _) in fields {
            if at == chosen {
                self.value(branch)?;
            } else {
                self.out.push(NIL);
            }
        }
        Ok(())
    }

    /// Reads a value with no schema. It is a record of optional fields, of which at most one is set.
    fn anything(&mut self, depth: usize) -> Result<(), DataError> {
        let start = self.out.len();
        for field in 0..ANYTHING_FIELD_COUNT {
            let is_set = self.long()? != 0;
            if !is_set {
                continue;
            }
            if self.out.len() > start || depth > MAX_DEPTH {
                return Err(malformed());
            }
            self.anything_field(field, depth)?;
        }
        if self.out.len() == start {
            self.out.push(NIL);
        }
        Ok(())
    }

    fn anything_field(&mut self, field: usize, depth: usize) -> Result<(), DataError> {
        let item = match field {
            0 => Item::Boolean(self.boolean()?),
            1 => Item::Bytes(self.length_prefixed()?),
            2 => Item::Float64(f64::from_le_bytes(self.fixed()?)),
            3 => Item::Float32(f32::from_le_bytes(self.fixed()?)),
            4 => Item::Int32(self.int()?),
            5 => Item::Int64(self.long()?),
            6 => return self.copy_string().map(drop),
            7 => return self.blocks(ARRAY_32, |this| this.anything(depth + 1)),
            _ => return self.blocks(MAP_32, |this| (0..2).try_for_each(|_| this.anything(depth + 1))),
        };
        msgpack::pack(item, false, self.out);
        Ok(())
    }
}
