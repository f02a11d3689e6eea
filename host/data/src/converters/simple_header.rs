use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::{Batch, DataError, Datum, Value};

use super::converter::{Context, Converter, ConverterClass};
use crate::values::REPLACE_NULL_KEY;
use crate::values::header_parse::{parse_exactly, parse_leniently, scalar};
use crate::values::header_write::HeaderWriter;

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.storage.SimpleHeaderConverter",
    for_records: false,
    for_headers: true,
    keys: Vec::new,
    build: |config| {
        let with_defaults = config.text(REPLACE_NULL_KEY).map(|value| value.trim().eq_ignore_ascii_case("true"));
        Ok(Box::new(SimpleHeaderConverter { with_defaults }))
    },
};

struct SimpleHeaderConverter {
    /// Connect's converter has no such key and always writes defaults, so unset it follows `errors.strict`.
    with_defaults: Option<bool>,
}

impl Converter for SimpleHeaderConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError> {
        let value = datum.to_value()?;
        if matches!(value, Value::Null) {
            return Ok(Encoding::Null);
        }
        let with_defaults = self.with_defaults.unwrap_or(!context.alterations.is_strict());
        HeaderWriter { alterations: context.alterations, with_defaults }.write(value, datum.schema(), out)?;
        Ok(Encoding::Bytes)
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(Slot::default()) };
        let is_strict = context.alterations.is_strict();
        let parsed = match str::from_utf8(bytes) {
            Ok(text) if is_strict => parse_exactly(text),
            Ok(text) => parse_leniently(text),
            Err(_) if is_strict => scalar(Value::Bytes(bytes.into())),
            Err(_) => {
                context.alterations.count += 1;
                parse_leniently(&String::from_utf8_lossy(bytes))
            }
        };
        if parsed.value == Value::Null {
            return Ok(Slot::default());
        }
        out.add_value(&parsed.value, parsed.schema.as_ref())
    }
}
