//! How a task applies its three converters to a batch.

use std::sync::Arc;

use ferrule_model::batch::{Descriptor, Encoding, Header, Record, Slot, Span};
use ferrule_model::config::Settings;
use ferrule_model::{Alterations, Batch, DataError, Datum, Error};

use super::converter::{Context, Converter, ConverterClass, RecordPart};
use super::registry::{RegistryRequest, RegistryResponse, SchemaRegistry};
use crate::stage::{Failure, StageOutput};

/// Growing a buffer copies it, so room for a batch is reserved by how the last one grew, up to this much.
const MAX_RESERVED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// Every key, value and header becomes bytes or null.
    ToTopic,
    FromTopic,
}

/// A converter that is set up for one part of a task's records.
pub struct ConfiguredConverter {
    class: &'static str,
    part: RecordPart,
    /// Whether a value that would be altered is a bad record.
    strict: bool,
    /// The size of the last batch after its conversion, in eighths of its size before.
    growth: usize,
    converter: Box<dyn Converter>,
    /// The headers that the converter has added to the record at hand.
    added_headers: Vec<(&'static str, Vec<u8>)>,
}

impl ConverterClass {
    /// `strict` is the connector's `errors.strict`.
    pub fn configure(&self, part: RecordPart, settings: Settings, strict: bool) -> Result<ConfiguredConverter, Error> {
        Ok(ConfiguredConverter::new(self.name, part, strict, self.build_with(part.name(), settings)?))
    }
}

struct LeftNull;

impl Converter for LeftNull {
    fn write(&mut self, _: Datum<'_>, _: &mut Vec<u8>, _: &mut Context<'_>) -> Result<Encoding, DataError> {
        Ok(Encoding::Null)
    }

    fn read(&mut self, _: Option<&[u8]>, _: &mut Batch, _: &mut Context<'_>) -> Result<Slot, DataError> {
        Ok(Slot::default())
    }
}

impl ConfiguredConverter {
    fn new(class: &'static str, part: RecordPart, strict: bool, converter: Box<dyn Converter>) -> Self {
        Self { class, part, strict, growth: 8, converter, added_headers: Vec::new() }
    }

    /// Stands in for a plugin, which fills in its part afterwards. Until then that part is null.
    pub fn for_plugin(part: RecordPart) -> Self {
        Self::new("", part, true, Box::new(LeftNull))
    }

    /// Returns `None` if the converter does not use a registry.
    pub fn registry(&mut self) -> Option<&mut SchemaRegistry> {
        self.converter.registry()
    }

    /// Returns `None` after adding a failure to `out`.
    #[inline]
    fn convert(
        &mut self,
        direction: Direction,
        datum: Datum<'_>,
        record: Record<'_>,
        input: u32,
        out: &mut StageOutput,
    ) -> Option<Slot> {
        let alterations = Alterations::new(self.strict);
        self.added_headers.clear();
        let mut context =
            Context { topic: record.topic(), alterations, record, added_headers: &mut self.added_headers };
        let converted = match direction {
            Direction::FromTopic => {
                let bytes = (datum.encoding != Encoding::Null).then_some(datum.bytes);
                self.converter.read(bytes, &mut out.batch, &mut context)
            }
            Direction::ToTopic => {
                let data = &mut out.batch.data;
                let start = data.len();
                let written = self.converter.write(datum, data, &mut context);
                written.map(|encoding| Slot { encoding, schema: 0, span: Span::between(start, data.len()) })
            }
        };
        let alterations = context.alterations;
        self.report(converted, alterations, input, out)
    }

    /// Adds to `out` either the failure or the count of altered values.
    #[inline]
    fn report<T>(
        &self,
        result: Result<T, DataError>,
        alterations: Alterations,
        input: u32,
        out: &mut StageOutput,
    ) -> Option<T> {
        match result {
            Ok(converted) => {
                out.altered += alterations.count;
                Some(converted)
            }
            Err(error) => {
                let stage = self.part.stage();
                out.failures.push(Failure { input, stage, class: self.class.into(), message: error.to_string() });
                None
            }
        }
    }

    /// Plugins must see names in UTF-8, but a topic may hold any bytes.
    fn convert_header_name(&self, name: &[u8], input: u32, out: &mut StageOutput) -> Option<Span> {
        let text = String::from_utf8_lossy(name);
        if text.as_bytes() != name {
            let mut alterations = Alterations::new(self.strict);
            let allowed = alterations.allow("a header's name is not UTF-8. Correct its producer");
            self.report(allowed, alterations, input, out)?;
        }
        Some(out.batch.add_bytes(text.as_bytes()))
    }
}

/// One task's converters.
pub struct Converters {
    pub key: ConfiguredConverter,
    pub value: ConfiguredConverter,
    pub header: ConfiguredConverter,
}

impl Converters {
    /// Converts a whole batch without Schema Registry. A record that needs the registry fails.
    pub fn convert(&mut self, direction: Direction, batch: &Batch) -> StageOutput {
        let mut out = StageOutput::default();
        while let Some((part, request)) = self.convert_until_request(direction, batch, &mut out) {
            self.respond(part, request, Err("it is not available here".into()));
        }
        out
    }

    /// Converts the records that `out` does not account for yet, and returns `None` when the batch is done.
    ///
    /// If a record needs something from Schema Registry, this stops before it and returns the request. Pass the
    /// response to [`Converters::respond`], and call this again with the same `out`.
    pub fn convert_until_request(
        &mut self,
        direction: Direction,
        batch: &Batch,
        out: &mut StageOutput,
    ) -> Option<(RecordPart, RegistryRequest)> {
        // Each record that is done has either one output or one failure.
        let done = out.inputs.len() + out.failures.len();
        if done == 0 {
            let expected_bytes = (batch.data.len() / 8).saturating_mul(self.value.growth + 1);
            out.batch.topics.clone_from(&batch.topics);
            out.batch.data.reserve(expected_bytes.min(MAX_RESERVED_BYTES));
            out.batch.records.reserve(batch.len());
            out.inputs.reserve(batch.len());
        }
        let mut last_headers = None;
        for input in done..batch.len() {
            let data_len = out.batch.data.len();
            let header_count = out.batch.headers.len();
            let altered = out.altered;
            if self.convert_record(direction, batch.record(input), input as u32, &mut last_headers, out).is_some() {
                continue;
            }
            out.batch.data.truncate(data_len);
            out.batch.headers.truncate(header_count);
            if let Some(request) = self.take_request() {
                out.failures.pop();
                out.altered = altered;
                return Some(request);
            }
        }
        self.value.growth = out.batch.data.len() * 8 / batch.data.len().max(1);
        // A schema that the registry lacked or refused may be there for the next batch.
        for part in RecordPart::ALL {
            if let Some(registry) = self.registry(part) {
                registry.forget_responses();
            }
        }
        None
    }

    pub fn respond(&mut self, part: RecordPart, request: RegistryRequest, response: RegistryResponse) {
        if let Some(registry) = self.registry(part) {
            registry.respond(request, response);
        }
    }

    fn take_request(&mut self) -> Option<(RecordPart, RegistryRequest)> {
        RecordPart::ALL.into_iter().find_map(|part| Some((part, self.registry(part)?.take_request()?)))
    }

    fn registry(&mut self, part: RecordPart) -> Option<&mut SchemaRegistry> {
        let configured = match part {
            RecordPart::Key => &mut self.key,
            RecordPart::Value => &mut self.value,
            RecordPart::Header => &mut self.header,
        };
        configured.registry()
    }

    /// `last_headers` has an earlier record and its converted headers, which the next record can often share.
    #[inline]
    fn convert_record<'a>(
        &mut self,
        direction: Direction,
        record: Record<'a>,
        input: u32,
        last_headers: &mut Option<(Record<'a>, Span)>,
        out: &mut StageOutput,
    ) -> Option<()> {
        let key = self.key.convert(direction, record.key(), record, input, out)?;
        let value = self.value.convert(direction, record.value(), record, input, out)?;

        let headers = match *last_headers {
            Some((last, converted)) if have_same_topic_and_headers(last, record) => converted,
            _ => {
                let first = out.batch.headers.len();
                let altered = out.altered;
                for (name, value) in record.headers() {
                    let value = self.header.convert(direction, value, record, input, out)?;
                    let name = self.header.convert_header_name(name, input, out)?;
                    out.batch.headers.push(Header { name, value });
                }
                let converted = Span::between(first, out.batch.headers.len());
                // Headers that were altered are not shared, so that each record's alterations are counted.
                *last_headers = (out.altered == altered).then_some((record, converted));
                converted
            }
        };
        out.batch.records.push(Descriptor { key, value, headers, ..*record.descriptor });
        for (name, value) in self.key.added_headers.iter().chain(&self.value.added_headers) {
            let value = out.batch.add_datum(Datum::bytes(value));
            out.batch.push_header(name.as_bytes(), value);
        }
        out.inputs.push(input);
        Some(())
    }
}

/// Both records must be of one batch.
#[inline]
fn have_same_topic_and_headers(one: Record<'_>, other: Record<'_>) -> bool {
    fn comparable<'a>((name, value): (&'a [u8], Datum<'a>)) -> impl PartialEq + 'a {
        (name, value.encoding, value.schema.map(Arc::as_ptr), value.bytes)
    }
    one.descriptor.topic == other.descriptor.topic
        && (one.descriptor.headers == other.descriptor.headers
            || one.headers().map(comparable).eq(other.headers().map(comparable)))
}
