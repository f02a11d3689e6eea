//! Hides words in every text of a record's value.

use ferrule_sdk::prelude::*;

struct Redact {
    words: Vec<String>,
}

impl Plugin for Redact {
    const CLASS: &str = "{{class}}";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![Key::new("words", KeyType::List, "The words to hide.").default("secret")]
    }
}

impl Transform for Redact {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self { words: config.list("words").into_iter().filter(|word| !word.is_empty()).collect() })
    }

    /// Push nothing to drop the record, or several records to split it. `Error::bad_record` rejects it.
    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let mut value = record.value().to_value()?;
        self.redact(&mut value);
        match record.value().schema {
            Some(schema) => out.push(record.topic(), record.key(), (schema, &value))?,
            None => out.push(record.topic(), record.key(), &value)?,
        };
        Ok(())
    }
}

impl Redact {
    fn redact(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.words.iter().for_each(|word| *text = text.replace(word, "***")),
            Value::Array(items) | Value::Struct(items) => items.iter_mut().for_each(|item| self.redact(item)),
            Value::Map(entries) => entries.iter_mut().for_each(|(_, item)| self.redact(item)),
            _ => {}
        }
    }
}

export!(transform Redact);

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::{TestRecord, transform};

    use super::*;

    #[test]
    fn a_word_is_hidden() -> Result<()> {
        let outputs = transform::<Redact>(&[("words", "pin")], TestRecord::new("t", "my pin"))?;
        assert_eq!(outputs, [TestRecord::new("t", "my ***")]);
        Ok(())
    }
}
