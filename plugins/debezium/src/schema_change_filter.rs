//! Drops schema change events by their type.

use ferrule_lib_common::values::{Members, children};
use ferrule_sdk::prelude::*;

const EXCLUDED: &str = "schema.change.event.exclude.list";
const TYPES: [&str; 5] = ["CREATE", "ALTER", "DROP", "TRUNCATE", "DATABASE"];

pub struct SchemaChangeEventFilter {
    excluded: Vec<String>,
}

impl SchemaChangeEventFilter {
    fn new(config: &Config) -> Result<Self, Problem> {
        let excluded = Vec::from_iter(config.list(EXCLUDED).iter().map(|name| name.to_ascii_uppercase()));
        match excluded.iter().find(|name| !TYPES.contains(&name.as_str())) {
            Some(unknown) => Err(Problem::invalid(EXCLUDED, unknown, format!("Choose from {}", TYPES.join(", ")))),
            None => Ok(Self { excluded }),
        }
    }

    fn excludes(&self, value: Datum<'_>) -> Result<bool> {
        let name = value.schema().and_then(Schema::name).unwrap_or_default();
        if value.is_null() || !name.ends_with("SchemaChangeValue") {
            return Ok(false);
        }
        let changes = children(Members::of(value)?.get("tableChanges"))?;
        let kind = match changes.first() {
            Some(first) => Members::of(*first)?.text("type").unwrap_or_default(),
            None => "DATABASE",
        };
        Ok(self.excluded.iter().any(|excluded| excluded == kind))
    }
}

impl Plugin for SchemaChangeEventFilter {
    const CLASS: &str = "io.debezium.transforms.SchemaChangeEventFilter";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let about = format!("The types of event to drop, of {}.", TYPES.join(", "));
        vec![Key::new(EXCLUDED, KeyType::List, &about).required().non_empty()]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }
}

impl Transform for SchemaChangeEventFilter {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        if !self.excludes(record.value())? {
            out.keep();
        }
        Ok(())
    }
}
