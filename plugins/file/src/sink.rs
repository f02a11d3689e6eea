//! The sink, which appends each value to a file as a line.

use ferrule_sdk::console;
use ferrule_sdk::files::{self, File, Mode};
use ferrule_sdk::model::batch::Encoding;
use ferrule_sdk::model::{Alterations, text};
use ferrule_sdk::prelude::*;

pub struct FileSink {
    /// Without a file, lines go to standard output.
    output: Option<Output>,
    buffer: Vec<u8>,
    dates: text::Dates,
}

impl Plugin for FileSink {
    const CLASS: &str = "org.apache.kafka.connect.file.FileStreamSinkConnector";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![
            Key::new("file", KeyType::String, "The file to append to. Without it, the worker's standard output.")
                .importance(Importance::High)
                .grants(Grant::WritePath),
        ]
    }
}

impl Sink for FileSink {
    fn start(config: &Config, _group: &str) -> Result<Self> {
        let output = config.text("file").filter(|path| !path.is_empty()).map(Output::open).transpose()?;
        Ok(Self { output, buffer: Vec::new(), dates: Alterations::of(config.settings()).into() })
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.buffer.clear();
        for record in batch.iter() {
            let value = record.value();
            let line_start = self.buffer.len();
            if matches!(value.encoding, Encoding::Text | Encoding::Bytes) {
                self.buffer.extend_from_slice(value.bytes);
            } else if let Err(error) = text::write_with(self.dates, value, &mut self.buffer) {
                self.buffer.truncate(line_start);
                record.reject(error);
                continue;
            }
            self.buffer.push(b'\n');
        }
        match &mut self.output {
            Some(output) => output.append(&self.buffer),
            None => Ok(console::write(&self.buffer)?),
        }
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        if let Some(output) = &self.output {
            output.sync()?;
        }
        Ok(current)
    }

    fn alter_offsets(_config: &Config, _changes: &OffsetChanges) -> Result<bool> {
        Ok(true)
    }
}

struct Output {
    path: String,
    file: File,
    identity: (u64, u64),
    /// A crash or a failed write may have left half a line.
    may_end_mid_line: bool,
}

impl Output {
    fn open(path: &str) -> Result<Self> {
        let file = File::open(path, Mode::Append)?;
        Ok(Self { path: path.into(), identity: file.status()?.identity, file, may_end_mid_line: true })
    }

    fn append(&mut self, lines: &[u8]) -> Result<()> {
        // Lines written to a file that was moved away or removed would be lost from view.
        if files::status(&self.path)?.is_none_or(|named| named.identity != self.identity) {
            self.sync()?;
            *self = Self::open(&self.path)?;
        }
        if self.may_end_mid_line {
            let size = self.file.status()?.size;
            if size > 0 && self.file.read(size - 1, 1)? != b"\n" {
                // If the size has changed, another task is writing, and has ended the line itself.
                self.file.append_at(size, b"\n")?;
            }
        }
        self.may_end_mid_line = true;
        self.file.append(lines)?;
        self.may_end_mid_line = false;
        Ok(())
    }

    /// A failure is never retried: after a failed sync the kernel may have dropped the data, and a second one would succeed.
    fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|error| Error::fatal(error.message))
    }
}
