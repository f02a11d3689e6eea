//! Appends each record's value to a file, as a line of JSON.

use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::model::json::Writer;
use ferrule_sdk::prelude::*;

const JSON: Writer = Writer { numeric_decimals: true, replace_null_with_default: false };

struct JsonLines {
    file: File,
}

impl Plugin for JsonLines {
    const CLASS: &str = "{{class}}";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        // The plugin can reach only what the operator writes under a key that has a grant.
        vec![Key::new("file", KeyType::String, "The file to append to.").required().grants(Grant::WritePath)]
    }
}

impl Sink for JsonLines {
    fn start(config: &Config, _group: &str) -> Result<Self> {
        Ok(Self { file: File::open(&config.get::<String>("file")?, Mode::Append)? })
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        let mut lines = Vec::new();
        for record in batch.iter() {
            let value = record.value();
            let start = lines.len();
            match JSON.write(value, value.schema(), &mut lines) {
                Ok(()) => lines.push(b'\n'),
                Err(error) => {
                    lines.truncate(start);
                    // The connector's errors.tolerance decides between failing and a dead letter.
                    record.reject(error);
                }
            }
        }
        Ok(self.file.append(&lines)?)
    }

    /// The worker commits only the offsets that this returns.
    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        // Not retriable: a second sync may succeed although the data is lost.
        self.file.sync().map_err(|error| Error::fatal(error.message))?;
        Ok(current)
    }
}

export!(sink JsonLines);

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::{SinkTask, TestRecord};

    use super::*;

    #[test]
    fn each_value_is_a_line() -> Result<()> {
        let path = std::env::temp_dir().join(format!("json-lines-{}", std::process::id()));
        let mut task = SinkTask::<JsonLines>::start(&[("file", path.to_str().unwrap())])?;
        task.put(&[TestRecord::new("t", "text"), TestRecord::new("t", 7)])?;
        task.flush()?;
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "\"text\"\n7\n");
        std::fs::remove_file(path).unwrap();
        Ok(())
    }
}
