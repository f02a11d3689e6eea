//! The source, which sends each line of a file as a record.

use ferrule_sdk::console;
use ferrule_sdk::model::Alterations;
use ferrule_sdk::model::batch::Encoding;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::bookmark::Bookmark;
use crate::lines::Lines;
use crate::tail::{ReadOutcome, Tail};

const MAX_LINE_BYTES: usize = 32 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct FileSource {
    /// Without a file, standard input is read.
    tail: Option<Tail>,
    lines: Lines,
    partition: Json,
    batch_size: usize,
    /// Whether reading has moved to a new file, so that the stored offset must be replaced even if no line is sent.
    has_restarted: bool,
    records: RecordFormat,
}

/// How lines become records.
struct RecordFormat {
    topic: String,
    schema: SchemaRef,
    is_strict: bool,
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
        let bookmark = match position(&partition)?.filter(|_| path.is_some()) {
            Some(stored) => Bookmark::stored(byte_position(&stored.offset)?, &stored),
            None => Bookmark::default(),
        };
        let is_strict = Alterations::of(config.settings()).is_strict();
        Ok(Self {
            tail: path.map(|path| Tail::new(path, bookmark, is_strict)),
            lines: Lines::default(),
            partition,
            batch_size: config.get::<i32>("batch.size")?.max(1) as usize,
            has_restarted: false,
            records: RecordFormat { topic: config.get("topic")?, schema: Schema::new(Type::String).into(), is_strict },
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let result = self.fill(out);
        if self.has_restarted || !out.is_empty() {
            self.has_restarted = false;
            Bookmark::store(
                &self.lines,
                out.checkpoint(&self.partition, &json!({ "position": self.lines.position() })),
            );
        }
        result
    }

    fn keep_alive(&mut self) -> Result<()> {
        self.tail.as_mut().map_or(Ok(()), |tail| tail.check_for_unread(&self.lines))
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
            let position = self.lines.position();
            if let Some(line) = self.lines.next_line() {
                self.records.push(line, position, out)?;
                continue;
            }
            if self.lines.pending() > MAX_LINE_BYTES {
                return Err(Error::bad_record(format!(
                    "the line at byte {} is longer than {MAX_LINE_BYTES} bytes. Shorten it, or move the offset past it",
                    self.lines.position()
                )));
            }
            let outcome = match &mut self.tail {
                Some(tail) => tail.read(&mut self.lines)?,
                None if out.is_empty() => read_console(&mut self.lines)?,
                None => ReadOutcome::Nothing,
            };
            if let ReadOutcome::End = outcome
                && let Some(line) = self.lines.rest()
            {
                self.records.push(line, position, out)?;
            }
            match (outcome, &mut self.tail) {
                (ReadOutcome::Data, _) => {}
                (ReadOutcome::Nothing, Some(tail)) if out.is_empty() && !self.has_restarted => return tail.wait(),
                (ReadOutcome::End, Some(tail)) => {
                    tail.restart(&mut self.lines);
                    self.has_restarted = true;
                }
                // Standard input has ended for good.
                (ReadOutcome::End, None) if out.is_empty() => {
                    runtime::wait(Duration::MAX);
                    break;
                }
                _ => break,
            }
        }
        Ok(())
    }
}

fn read_console(lines: &mut Lines) -> Result<ReadOutcome> {
    Ok(match console::read(Duration::MAX)? {
        None => ReadOutcome::Nothing,
        Some(data) if data.is_empty() => ReadOutcome::End,
        Some(data) => {
            lines.add(&data);
            ReadOutcome::Data
        }
    })
}

impl RecordFormat {
    /// `position` is where the line starts.
    #[inline]
    fn push(&self, line: &[u8], position: u64, out: &mut SourceBatch) -> Result<()> {
        let starts_the_file = position == 0 && self.is_strict;
        let mut line = if starts_the_file { line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line) } else { line };
        let replaced;
        if simdutf8::basic::from_utf8(line).is_err() {
            runtime::log(Level::Warn, format!("the line at byte {position} is not UTF-8"));
            runtime::count("lines_not_utf8", 1);
            if !self.is_strict {
                replaced = String::from_utf8_lossy(line).into_owned();
                line = replaced.as_bytes();
            }
        }
        // The worker makes a bad record of text that is not UTF-8, and its dead letter has the line's own bytes.
        out.push(&self.topic, (), Datum { encoding: Encoding::Text, schema: Some(&self.schema), bytes: line })?;
        Ok(())
    }
}

fn byte_position(offset: &Json) -> Result<u64> {
    let wrong = |what: &str| Error::bad_config(format!("The value for the 'position' key in the offset {what}"));
    let position = offset["position"].as_i64().ok_or_else(|| wrong("is expected to be a Long value"))?;
    position.try_into().map_err(|_| wrong("should be a non-negative value"))
}
