//! A transform that makes a record of each word.

use ferrule_sdk::files;
use ferrule_sdk::prelude::*;

pub struct Splitter(Config);

impl Plugin for Splitter {
    const CLASS: &str = "test.Splitter";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![Key::new("outage", KeyType::String, "While this file exists, calls fail.").grants(Grant::ReadPath)]
    }
}

impl Transform for Splitter {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self(config.clone()))
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        if self.0.text("outage").or(self.0.text("peek")).map(files::status).transpose()?.flatten().is_some() {
            return Err(Error::retriable("an outage"));
        }
        let Value::String(text) = record.value().to_value()? else { return Err(Error::bad_record("not text")) };
        for word in text.split_whitespace() {
            if word == "bad" {
                return Err(Error::bad_record("a bad word"));
            }
            out.push(record.topic(), record.key(), word)?;
        }
        Ok(())
    }
}
