//! Writes text after a prefix that names the format, and refuses to read what lacks it.

use ferrule_sdk::prelude::*;

struct Prefixed {
    prefix: String,
    schema: SchemaRef,
}

impl Plugin for Prefixed {
    const CLASS: &str = "{{class}}";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![Key::new("prefix", KeyType::String, "What each message starts with.").default("v1:")]
    }
}

impl Converter for Prefixed {
    fn start(config: &Config, _part: RecordPart) -> Result<Self> {
        Ok(Self { prefix: config.get("prefix")?, schema: Schema::new(Type::String).into() })
    }

    /// A key also comes as the record's value. `Error::bad_record` rejects the record.
    fn write(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()> {
        match record.value().to_value()? {
            Value::Null => Ok(()),
            Value::String(text) => out.set(format!("{}{text}", self.prefix).as_bytes()),
            _ => Err(Error::bad_record("this converter takes only text")),
        }
    }

    fn read(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()> {
        if record.value().is_null() {
            return Ok(());
        }
        let message = str::from_utf8(record.value().bytes).map_err(Error::bad_record)?;
        let text = message.strip_prefix(&self.prefix).ok_or_else(|| Error::bad_record("the prefix is missing"))?;
        out.set(Datum::text(text).with_schema(&self.schema))
    }
}

export!(converter Prefixed);

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::ConverterTask;

    use super::*;

    #[test]
    fn text_comes_back() -> Result<()> {
        let mut task = ConverterTask::<Prefixed>::start(&[("prefix", "a:")])?;
        assert_eq!(task.write(&"text".into(), None)?, Some(b"a:text".into()));
        assert_eq!(task.read(b"a:text")?.0, "text".into());
        assert!(task.read(b"b:text").is_err());
        Ok(())
    }
}
