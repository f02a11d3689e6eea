//! Turns each new row of an outbox table into the message that it describes.

mod cell;
mod expansion;

use std::borrow::Cow;
use std::collections::BTreeSet;

use ferrule_lib_common::counters;
use ferrule_lib_common::old_keys::{self, OldKey};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_lib_common::values::Members;
use ferrule_lib_events::names::Adjustment;
use ferrule_sdk::model::Field;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use self::cell::{Cell, Nulls};
use self::expansion::{Expansion, Shape};
use crate::envelope::{self, SchemaCache, pack_struct};
use crate::rewrite::Rewrite;

const PLACEMENT: &str = "table.fields.additional.placement";
const ON_MISSING: &str = "table.field.additional.missing";
const ON_UPDATE: &str = "table.op.invalid.behavior";
const ON_NULL: &str = "table.json.payload.null.behavior";
const ON_EMPTY_ARRAY: &str = "table.json.payload.empty.array.behavior";
const FILL_DEFAULTS: &str = "replace.null.with.default";

fn replaced_keys() -> [OldKey; 3] {
    [
        OldKey::renamed("table.field.event.payload.id", "table.field.event.key"),
        OldKey::renamed("debezium.op.invalid.behavior", ON_UPDATE),
        OldKey::renamed("debezium.expand.json.payload", "table.expand.json.payload"),
    ]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Header,
    Envelope,
    Partition,
}

struct Placement {
    column: String,
    place: Place,
    name: String,
}

pub struct EventRouter {
    id_column: String,
    key_column: String,
    payload_column: String,
    route_column: String,
    time_column: Option<String>,
    version_column: Option<String>,
    placements: Vec<Placement>,
    needs_placed_columns: bool,
    topic: Rewrite,
    empty_is_tombstone: bool,
    nulls: Nulls,
    expansion: Option<Expansion>,
    /// The level at which an update is logged. It is `None` if an update is a bad record.
    update_level: Option<Level>,
    payload_schemas: SchemaCache<Shape, SchemaRef>,
    /// The variants are the route, the version and the payload's shape.
    envelope_schemas: SchemaCache<(String, Option<i32>, Option<Shape>), SchemaRef>,
}

/// A payload of JSON text, as a struct.
struct Expanded {
    bytes: Vec<u8>,
    schema: SchemaRef,
    shape: Shape,
}

fn placement(text: &str) -> Result<Placement, Problem> {
    let wrong =
        || Problem::invalid(PLACEMENT, text, "Write COLUMN:header, COLUMN:envelope or COLUMN:partition, and any :NAME");
    let ([column, place, name] | [column @ name, place]) = Vec::from_iter(text.split(':').map(str::trim))[..] else {
        return Err(wrong());
    };
    let place = match place.to_ascii_lowercase().as_str() {
        "header" => Place::Header,
        "envelope" => Place::Envelope,
        "partition" => Place::Partition,
        _ => return Err(wrong()),
    };
    Ok(Placement { column: column.into(), place, name: name.into() })
}

fn placements(config: &Config) -> Result<Vec<Placement>, Problem> {
    let items = config.list(PLACEMENT);
    let placements =
        items.iter().filter(|item| !item.is_empty()).map(|item| placement(item)).collect::<Result<Vec<_>, _>>()?;
    let mut names = BTreeSet::from(["payload"]);
    let mut in_envelope = placements.iter().filter(|placement| placement.place == Place::Envelope);
    if let Some(twice) = in_envelope.find(|placement| !names.insert(&placement.name)) {
        let message = format!("the envelope would have two fields named {}. Write COLUMN:envelope:NAME", twice.name);
        return Err(Problem::new(PLACEMENT, message));
    }
    Ok(placements)
}

impl EventRouter {
    fn new(config: &Config) -> Result<Self, Problem> {
        let column = |name: &str| config.given(&format!("table.field.event.{name}")).map(String::from);
        let keeps = |key| config.given(key).map_or(config.is_strict(), |_| !config.is(key, "ignore"));
        let fills_defaults = config.given(FILL_DEFAULTS).map_or(!config.is_strict(), |_| config.is_on(FILL_DEFAULTS));
        Ok(Self {
            nulls: if fills_defaults { Nulls::BecomeDefaults } else { Nulls::Stay },
            id_column: column("id").unwrap_or_default(),
            key_column: column("key").unwrap_or_default(),
            payload_column: column("payload").unwrap_or_default(),
            route_column: config.given("route.by.field").unwrap_or_default().into(),
            time_column: column("timestamp"),
            version_column: column("schema.version"),
            placements: placements(config)?,
            needs_placed_columns: !config.is(ON_MISSING, "ignore")
                && !config.is("table.fields.additional.error.on.missing", "false"),
            topic: Rewrite::read(config, "route.topic.regex", "route.topic.replacement")?,
            empty_is_tombstone: config.is_on("route.tombstone.on.empty.payload"),
            expansion: config.is_on("table.expand.json.payload").then(|| Expansion {
                is_strict: config.is_strict(),
                keeps_nulls: keeps(ON_NULL),
                keeps_empty_arrays: keeps(ON_EMPTY_ARRAY),
                names: Adjustment::named(&config.chosen("field.name.adjustment.mode")),
            }),
            update_level: (!config.is(ON_UPDATE, "fatal"))
                .then(|| if config.is(ON_UPDATE, "error") { Level::Error } else { Level::Warn }),
            payload_schemas: SchemaCache::default(),
            envelope_schemas: SchemaCache::default(),
        })
    }

    /// Returns `None` if the payload stays as it is.
    fn expand(&mut self, payload: &Cell<'_>) -> Option<Expanded> {
        let expansion = self.expansion.as_ref()?;
        let (shape, json) = match expansion.parse(payload.text()?) {
            Ok(parsed) => parsed,
            Err(reason) => {
                counters::add("payloads_unexpanded", 1, Level::Warn, format_args!("a payload stays text: {reason}"));
                return None;
            }
        };
        let mut bytes = Vec::new();
        shape.pack(&json, &mut bytes);
        let make = || expansion.schema(&shape, &self.payload_column).into();
        let schema = self.payload_schemas.get(payload.schema, shape.clone(), make).clone();
        Some(Expanded { bytes, schema, shape })
    }

    /// The record's time is that of the row's column, if it has one, and otherwise the change event's.
    fn timestamp(&self, envelope: &Members<'_>, row: &Members<'_>) -> Result<Option<i64>> {
        if let Some(column) = &self.time_column
            && let Some(millis) = Cell::of(row, column, self.nulls)?.millis()?
        {
            return Ok(Some(millis));
        }
        Cell::of(envelope, "ts_ms", Nulls::Stay)?.number()
    }

    pub fn drop_update(&self) -> Result<()> {
        let Some(level) = self.update_level else {
            return Err(Error::bad_record(format!("a row of the outbox was updated, which {ON_UPDATE} forbids")));
        };
        counters::add("outbox_updates_dropped", 1, level, "an update in the outbox is no event, and is dropped");
        Ok(())
    }

    /// Pushes the message that a new row describes.
    pub fn route(
        &mut self,
        envelope: &Members<'_>,
        row: &Members<'_>,
        row_schema: &SchemaRef,
        out: &mut Outputs<'_>,
    ) -> Result<()> {
        let nulls = self.nulls;
        let cell = |column: &str| Cell::of(row, column, nulls);
        let id = cell(&self.id_column)?;
        let key = cell(&self.key_column)?;
        let payload = cell(&self.payload_column)?;
        let route = cell(&self.route_column)?;
        let no_route = || Error::bad_record(format!("the column {} holds no text to route by", self.route_column));
        let route = route.text().ok_or_else(no_route)?;
        let timestamp = self.timestamp(envelope, row)?;
        let is_empty = payload.datum().is_null() || payload.text().is_some_and(|text| text.trim().is_empty());
        let expanded = self.expand(&payload);
        let payload =
            expanded.as_ref().map_or(payload, |new| Cell { bytes: Cow::from(&new.bytes), schema: &new.schema });
        let present =
            self.placements.iter().filter(|placement| self.needs_placed_columns || row.has(&placement.column));
        let placed = present.map(|placement| Ok((placement, cell(&placement.column)?))).collect::<Result<Vec<_>>>()?;
        let placed_in = |place: Place| {
            let cells = placed.iter().filter(move |(placement, _)| placement.place == place);
            cells.map(|(placement, cell)| (placement.name.as_str(), cell))
        };

        let envelope_bytes;
        let value = if is_empty && self.empty_is_tombstone {
            Datum::NULL
        } else if self.placements.iter().any(|placement| placement.place == Place::Envelope) {
            let version =
                self.version_column.as_ref().map(|column| cell(column)?.small_number()).transpose()?.flatten();
            let fields = || [("payload", &payload)].into_iter().chain(placed_in(Place::Envelope));
            let variant = (route.into(), version, expanded.as_ref().map(|new| new.shape.clone()));
            let schema = self.envelope_schemas.get(row_schema, variant, || {
                let fields = fields().map(|(name, cell)| Field::new(name, cell.schema.clone()));
                let schema = Schema::new(Type::Struct(fields.collect())).named(envelope_name(row_schema, route));
                if let Some(version) = version { schema.with_version(version) } else { schema }.into()
            });
            envelope_bytes = pack_struct(&Vec::from_iter(fields().map(|(_, cell)| Cow::from(&*cell.bytes))));
            Datum::msgpack(&envelope_bytes).with_schema(schema)
        } else {
            payload.datum()
        };

        let partition =
            placed_in(Place::Partition).next_back().map(|(_, cell)| cell.small_number()).transpose()?.flatten();
        let pushed = out.push(self.topic.apply(route)?.as_deref().unwrap_or(route), key.datum(), value)?;
        let mut pushed =
            pushed.partition(partition.unwrap_or(-1)).timestamp(timestamp.unwrap_or(-1)).header("id", id.datum())?;
        for (name, cell) in placed_in(Place::Header) {
            pushed = pushed.header(name, cell.datum())?;
        }
        Ok(())
    }
}

impl Plugin for EventRouter {
    const CLASS: &str = "io.debezium.transforms.outbox.EventRouter";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            text("table.field.event.id", "The column for the header id.").default("id").non_empty(),
            text("table.field.event.key", "The column for the key.").default("aggregateid").non_empty(),
            text("table.field.event.payload", "The column for the value.").default("payload").non_empty(),
            text("table.field.event.timestamp", "The column for the record's time. By default it is the event's."),
            text("table.field.event.schema.version", "The column for the version of the envelope's schema."),
            Key::new(
                PLACEMENT,
                KeyType::List,
                "More columns, each as COLUMN:header, :envelope or :partition, and any :NAME.",
            ),
            choice(ON_MISSING, &["error", "ignore"], "Whether a row that lacks one of them is a bad record."),
            flag(
                "table.fields.additional.error.on.missing",
                true,
                "The older key for whether such a row is a bad record.",
            ),
            text("route.by.field", "The column that the topic is made from.").default("aggregatetype").non_empty(),
            text("route.topic.regex", "A regex for the whole of that column.").default("(?<routedByValue>.*)"),
            text("route.topic.replacement", "The topic, with ${NAME} or $1 for a group.")
                .default("outbox.event.${routedByValue}"),
            flag("route.tombstone.on.empty.payload", false, "Whether a null or blank payload gives a tombstone."),
            flag("table.expand.json.payload", false, "Whether a payload of JSON text becomes a struct."),
            text(ON_NULL, "Whether a null in a payload gets a field. By default it does, unless errors.strict=false.")
                .one_of_ignoring_case(&["optional_bytes", "ignore"]),
            text(ON_EMPTY_ARRAY, "Whether an empty array in a payload gets a field, with the same default.")
                .one_of_ignoring_case(&["optional_string", "ignore"]),
            Key::new(
                FILL_DEFAULTS,
                KeyType::Boolean,
                "Whether a null becomes its column's default. By default only with errors.strict=false.",
            ),
            choice(
                "field.name.adjustment.mode",
                &Adjustment::CHOICES,
                "How the names of those fields are made valid for Avro.",
            ),
            choice(
                ON_UPDATE,
                &["warn", "error", "fatal"],
                "Whether an update is logged and dropped, or is a bad record.",
            ),
        ]
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        old_keys::honour(&replaced_keys(), settings)
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        old_keys::notes(&replaced_keys(), config)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        let own = Self::new(config)?;
        let mut notes = Vec::new();
        if own.nulls == Nulls::Stay {
            notes
                .push(format!("a null stays null. To put the column's default in its place, set {FILL_DEFAULTS}=true"));
        }
        if config.is_strict() && own.expansion.is_some() {
            let unset = [ON_NULL, ON_EMPTY_ARRAY].into_iter().filter(|key| config.given(key).is_none());
            notes.extend(
                unset.map(|key| format!("an expanded payload keeps all its members. To drop some, set {key}=ignore")),
            );
            notes.push(
                "a payload stays text if expanding it would round a number. To round, set errors.strict=false".into(),
            );
        }
        Ok(notes)
    }
}

/// The route goes before the last part of the row's name.
fn envelope_name(row: &Schema, route: &str) -> String {
    row.name().map_or(route.into(), |name| {
        let (start, end) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
        format!("{start}{route}.{end}")
    })
}

impl Transform for EventRouter {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let envelope = match envelope::open(record.value())? {
            Some((_, envelope)) => envelope,
            None if record.value().is_null() => return Ok(()),
            None => {
                out.keep();
                return Ok(());
            }
        };
        let after = envelope.get("after");
        let Some(row_schema) = after.schema.filter(|_| !after.is_null()) else { return Ok(()) };
        if envelope.text("op") != Some("u") {
            return self.route(&envelope, &Members::of(after)?, row_schema, out);
        }
        self.drop_update()
    }
}
