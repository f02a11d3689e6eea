//! Gives a change event's timestamps in another time zone.

mod conversion;
mod rules;

use std::borrow::Cow;

use ferrule_lib_common::settings::{ConfigExt, text, time_zone};
use ferrule_lib_common::values::{Members, item};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use self::conversion::Conversion;
use self::rules::{EXCLUDE, INCLUDE, Rules, Selection};
use crate::envelope::{self, pack_struct, packed};

const ZONE: &str = "converted.timezone";

pub struct TimezoneConverter {
    conversion: Conversion,
    rules: Rules,
}

impl TimezoneConverter {
    fn new(config: &Config) -> Result<Self, Problem> {
        let conversion = Conversion { zone: time_zone(ZONE, config.given(ZONE))?, is_strict: config.is_strict() };
        Ok(Self { conversion, rules: Rules::new(config)? })
    }

    /// Returns one of the envelope's fields in MessagePack.
    fn convert_block<'a>(&self, name: &str, block: Datum<'a>, selection: &Selection<'_>) -> Result<Cow<'a, [u8]>> {
        if block.is_null() || !matches!(name, "before" | "after" | "source") {
            return Ok(packed(block).into());
        }
        let mut fields = Vec::new();
        for (field, value) in Members::of(block)?.0 {
            let converted = if selection.has(name, field) { self.convert(name, field, value) } else { Ok(None) };
            let converted = converted.map_err(|reason| Error::bad_record(format!("{name}.{field}: {reason}")))?;
            let Some(converted) = converted else {
                fields.push(packed(value).into());
                continue;
            };
            let mut out = Vec::new();
            converted.pack(None, &mut out)?;
            fields.push(out.into());
        }
        Ok(pack_struct(&fields).into())
    }

    /// Returns `None` for a value that stays as it is.
    fn convert(&self, block: &str, field: &str, value: Datum<'_>) -> Result<Option<Value>, &'static str> {
        let conversion = &self.conversion;
        let kind = match value.schema().and_then(Schema::name) {
            Some(name) => name.trim_start_matches("io.debezium.time."),
            None if block == "source" => field,
            None => return Ok(None),
        };
        let Ok(value) = item(value) else { return Ok(None) };
        Ok(Some(match (kind, value, value.integer()) {
            ("ZonedTimestamp", Item::String(text), _) => conversion.zoned_timestamp(text)?.into(),
            ("ZonedTime", Item::String(text), _) => conversion.zoned_time(text)?.into(),
            ("Timestamp" | "org.apache.kafka.connect.data.Timestamp", _, Some(millis)) => {
                conversion.wall_clock_to_utc(millis, 1000)?.into()
            }
            ("MicroTimestamp", _, Some(micros)) => conversion.wall_clock_to_utc(micros, 1_000_000)?.into(),
            ("NanoTimestamp", _, Some(nanos)) => conversion.wall_clock_to_utc(nanos, 1_000_000_000)?.into(),
            ("ts_ms", _, Some(millis)) => conversion.utc_to_wall_clock(millis, 1000)?.into(),
            ("ts_us", _, Some(micros)) => conversion.utc_to_wall_clock(micros, 1_000_000)?.into(),
            ("ts_ns", _, Some(nanos)) => conversion.utc_to_wall_clock(nanos, 1_000_000_000)?.into(),
            _ => return Ok(None),
        }))
    }
}

impl Plugin for TimezoneConverter {
    const CLASS: &str = "io.debezium.transforms.TimezoneConverter";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let list = |key, verb: &str| {
            let about = format!("What to {verb}, as source:TABLE, topic:TOPIC or NAME, each with any :FIELD.");
            Key::new(key, KeyType::List, &about)
        };
        vec![
            text(ZONE, "A zone such as Europe/Oslo, or an offset such as +01:00.").required().non_empty(),
            list(INCLUDE, "convert"),
            list(EXCLUDE, "leave alone"),
        ]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }

    fn differences(config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        let note = "near a change of daylight saving time, a zoned timestamp gets the offset that the zone had at that \
                    instant. For Debezium's offset, set errors.strict=false";
        Ok(Vec::from_iter(config.is_strict().then(|| note.into())))
    }
}

impl Transform for TimezoneConverter {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let Some((schema, event)) = envelope::open(record.value())? else {
            out.keep();
            return Ok(());
        };
        let table = Members::of(event.get("source"))?.text("table");
        let selection = self.rules.selection(record.topic(), table);
        let blocks = event.0.iter().map(|(name, block)| self.convert_block(name, *block, &selection));
        let value = pack_struct(&blocks.collect::<Result<Vec<_>>>()?);
        out.push(record.topic(), record.key(), Datum::msgpack(&value).with_schema(schema))?;
        Ok(())
    }
}
