use std::borrow::Cow;

use ferrule_sdk::console;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::lines::Lines;
use crate::tail::{Found, Tail, fingerprint};

const MAX_LINE_BYTES: usize = 32 << 20;
const FINGERPRINT: &str = "fingerprint";

pub struct FileSource {
    /// `None` reads standard input.
    tail: Option<Tail>,
    lines: Lines,
    partition: Json,
    topic: String,
    batch_size: usize,
    schema: SchemaRef,
}

impl Plugin for FileSource {
    const CLASS: &str = "org.apache.kafka.connect.file.FileStreamSourceConnector";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![
            Key::new("file", KeyType::String, "The file to follow. Without it, the worker's standard input is read.")
                .importance(Importance::High)
                .grants(Grant::ReadPath),
            Key::new("topic", KeyType::String, "The topic that gets one record per line.").required().non_empty(),
            Key::new("batch.size", KeyType::Int, "The most lines to hand over at once.")
                .default(2000)
                .importance(Importance::Low),
        ]
    }
}

impl Source for FileSource {
    fn start(config: &Config) -> Result<Self> {
        let path = config.text("file").filter(|path| !path.is_empty());
        let partition = json!({ "filename": path });
        let tail = match (path, position(&partition)?) {
            (Some(path), Some(stored)) => {
                let known = stored.state.get(FINGERPRINT).filter(|_| !stored.stale);
                let known = known.and_then(|bytes| bytes[..].try_into().ok());
                Some(Tail::new(path, byte_position(&stored.offset)?, known))
            }
            (path, _) => path.map(|path| Tail::new(path, 0, None)),
        };
        Ok(Self {
            tail,
            lines: Lines::default(),
            partition,
            topic: config.get("topic")?,
            batch_size: config.get::<i32>("batch.size")?.max(1) as usize,
            schema: Schema::new(Type::String).into(),
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let result = self.fill(out);
        if !out.is_empty() {
            out.checkpoint(&self.partition, &json!({ "position": self.lines.position() }))
                .put(FINGERPRINT, fingerprint(self.lines.context()));
        }
        result
    }

    /// Standard input cannot be read again.
    fn transaction_support(config: &Config) -> TransactionSupport {
        TransactionSupport { exactly_once: config.text("file").is_some_and(|path| !path.is_empty()), boundaries: false }
    }

    fn alter_offsets(config: &Config, changes: &[OffsetChange]) -> Result<bool> {
        if config.text("file").is_none_or(str::is_empty) {
            return Err(Error::bad_config("Offsets cannot be changed while 'file' is unset: standard input has none"));
        }
        for OffsetChange { partition, offset } in changes {
            let Some(offset) = offset else { continue };
            if partition.as_ref().is_none_or(|partition| partition.get("filename").is_none()) {
                return Err(Error::bad_config("Partition objects should contain the key 'filename'"));
            }
            byte_position(offset)?;
        }
        Ok(true)
    }
}

impl FileSource {
    fn fill(&mut self, out: &mut SourceBatch) -> Result<()> {
        while out.len() < self.batch_size && !out.is_full() {
            if let Some(line) = self.lines.next_line() {
                push_line(line, &self.topic, &self.schema, out)?;
                continue;
            }
            if self.lines.pending() > MAX_LINE_BYTES {
                return Err(Error::bad_record(format!(
                    "the line at byte {} is longer than {MAX_LINE_BYTES} bytes. Shorten it, or move the offset past it",
                    self.lines.position()
                )));
            }
            let found = match &mut self.tail {
                Some(tail) => tail.read(&mut self.lines)?,
                None if out.is_empty() => read_console(&mut self.lines)?,
                None => Found::Nothing,
            };
            match (found, &mut self.tail) {
                (Found::Data, _) => {}
                (Found::Nothing, Some(tail)) if out.is_empty() => return tail.wait(),
                (Found::Nothing, _) => break,
                (Found::End, tail) => {
                    if let Some(line) = self.lines.rest() {
                        push_line(line, &self.topic, &self.schema, out)?;
                    }
                    match tail {
                        Some(tail) => tail.restart(&mut self.lines),
                        None if out.is_empty() => {
                            runtime::wait(Duration::MAX);
                            break;
                        }
                        None => break,
                    }
                }
            }
        }
        Ok(())
    }
}

fn read_console(lines: &mut Lines) -> Result<Found> {
    Ok(match console::read(Duration::MAX)? {
        None => Found::Nothing,
        Some(data) if data.is_empty() => Found::End,
        Some(data) => {
            lines.add(&data);
            Found::Data
        }
    })
}

fn push_line(line: &[u8], topic: &str, schema: &SchemaRef, out: &mut SourceBatch) -> Result<()> {
    let text = simdutf8::basic::from_utf8(line).map(Cow::Borrowed).unwrap_or_else(|_| {
        runtime::log(Level::Warn, "a line is not UTF-8; its invalid bytes were replaced with U+FFFD");
        runtime::count("lines_not_utf8", 1);
        String::from_utf8_lossy(line)
    });
    out.push(topic, (), Datum::text(&text).with_schema(schema))?;
    Ok(())
}

fn byte_position(offset: &Json) -> Result<u64> {
    let wrong = |what: &str| Error::bad_config(format!("The value for the 'position' key in the offset {what}"));
    let position = offset["position"].as_i64().ok_or_else(|| wrong("is expected to be a Long value"))?;
    position.try_into().map_err(|_| wrong("should be a non-negative value"))
}
