use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;
use ferrule_sdk::schema_registry;

const SCHEMA: &str = r#""string""#;

/// Writes a value as text, after the id of a registered schema. It looks that id up when it reads.
pub struct Labeller;

impl Plugin for Labeller {
    const CLASS: &str = "released.Labeller";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        Vec::new()
    }
}

impl Converter for Labeller {
    const USES_REGISTRY: bool = true;

    fn start(_: &Config, _: RecordPart) -> Result<Self> {
        Ok(Self)
    }

    fn write(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()> {
        let id = schema_registry::writer_schema(record.topic(), None, "AVRO", SCHEMA)?.id;
        out.write_bytes(|bytes| {
            bytes.extend(format!("{id}:").bytes());
            text::write(record.value(), bytes)?;
            Ok(())
        })
    }

    fn read(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()> {
        let message = String::from_utf8_lossy(record.value().bytes).into_owned();
        let (id, text) = message.split_once(':').ok_or_else(|| Error::bad_record("there is no id"))?;
        let id = id.parse().map_err(Error::bad_record)?;
        let is_same = schema_registry::by_id(id)?.id == schema_registry::reader_schema(record.topic(), None, id)?.id;
        out.set(&*format!("{text} {is_same}"))
    }
}
