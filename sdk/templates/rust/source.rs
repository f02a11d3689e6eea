//! Follows a growing file, and sends each of its lines.

use ferrule_sdk::files::{self, File, Mode};
use ferrule_sdk::prelude::*;

const READ_BYTES: u32 = 1 << 20;

struct Lines {
    path: String,
    topic: String,
    file: File,
    partition: Json,
    position: u64,
}

impl Plugin for Lines {
    const CLASS: &str = "{{class}}";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        vec![
            // The plugin can reach only what the operator writes under a key that has a grant.
            Key::new("file", KeyType::String, "The file to follow.").required().grants(Grant::ReadPath),
            Key::new("topic", KeyType::String, "The topic that gets the lines.").required().non_empty(),
        ]
    }
}

impl Source for Lines {
    fn start(config: &Config) -> Result<Self> {
        let path: String = config.get("file")?;
        let partition = json!({ "file": path });
        let position = match position(&partition)? {
            Some(stored) => stored.offset["position"].as_u64().ok_or(Error::fatal("the offset has no position"))?,
            None => 0,
        };
        Ok(Self { file: File::open(&path, Mode::Read)?, topic: config.get("topic")?, path, partition, position })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let chunk = self.file.read(self.position, READ_BYTES)?;
        for line in chunk.split_inclusive(|byte| *byte == b'\n') {
            // A line with no end is still being written.
            let Some(text) = line.strip_suffix(b"\n") else { break };
            out.push(&self.topic, (), &*String::from_utf8_lossy(text))?;
            self.position += line.len() as u64;
            if out.is_full() {
                break;
            }
        }
        if !out.is_empty() {
            // The worker stores this once the records before it are delivered.
            out.checkpoint(&self.partition, &json!({ "position": self.position }));
        } else if chunk.len() == READ_BYTES as usize {
            return Err(Error::fatal(format!("the line at byte {} is longer than {READ_BYTES} bytes", self.position)));
        } else {
            files::wait_for_change(&self.path, Duration::from_secs(60))?;
        }
        Ok(())
    }
}

export!(source Lines);

#[cfg(test)]
mod tests {
    use ferrule_sdk::testing::SourceTask;

    use super::*;

    #[test]
    fn a_restart_repeats_no_line() -> Result<()> {
        let mut task = SourceTask::<Lines>::start(&[("file", "input.txt"), ("topic", "lines")])?;
        assert_eq!(task.poll()?[0].value, Value::from("a first line"));
        task.restart()?;
        assert_eq!(task.poll()?, []);
        Ok(())
    }
}
