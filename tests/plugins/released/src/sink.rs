use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{Leftover, sink_control, subscription};

/// Writes a line for each record. Its first put fails for a moment.
pub struct Writer {
    file: File,
    has_failed: bool,
    restarts: bool,
}

impl Plugin for Writer {
    const CLASS: &str = "released.Writer";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![Key::new("file", KeyType::String, "").required().grants(Grant::WritePath)]
    }

    fn leftovers(config: &Config) -> Result<Vec<Leftover>> {
        Ok(vec![Leftover { kind: "file".into(), name: config.get("file")?, server: "disk".into() }])
    }

    fn remove_leftovers(_: &Config, leftovers: &[Leftover]) -> Result<()> {
        for Leftover { kind, name, server } in leftovers {
            runtime::log(Level::Info, format!("asked to remove the {kind} {name} on {server}"));
        }
        Ok(())
    }
}

impl Sink for Writer {
    fn start(config: &Config, _: &str) -> Result<Self> {
        let file = File::open(&config.get::<String>("file")?, Mode::Append)?;
        Ok(Self { file, has_failed: false, restarts: config.text("restarts").is_some() })
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        let group = subscription::group();
        for TopicPartition { topic, .. } in partitions {
            let is_known = subscription::topic_identity(topic).is_some();
            runtime::log(Level::Info, format!("{group:?} knows the identity of {topic}: {is_known}"));
            runtime::log(Level::Info, format!("{topic} has {:?} partitions", subscription::partition_count(topic)));
        }
        Ok(Offsets::new())
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        if self.restarts && sink_control::restart_note().as_deref() != Some("again") {
            return Err(sink_control::restart("once more", "again"));
        }
        sink_control::request_flush(Duration::from_millis(1));
        if !std::mem::replace(&mut self.has_failed, true) {
            runtime::retry_after(Duration::from_millis(1));
            return Err(Error::retriable("not yet"));
        }
        for record in batch.iter() {
            let mut line = format!("{} ", record.offset()).into_bytes();
            text::write(record.value(), &mut line)?;
            if line.ends_with(b"rejected") {
                record.reject("it says so");
                continue;
            }
            for (name, value) in record.headers() {
                line.extend([b" ", name, b"="].concat());
                text::write(value, &mut line)?;
            }
            self.file.append(&[&line[..], b"\n"].concat())?;
        }
        Ok(())
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        runtime::log(Level::Info, format!("the flush is {:?}", sink_control::flush_reason()));
        Ok(current)
    }

    fn alter_offsets(_: &Config, changes: &OffsetChanges) -> Result<bool> {
        Err(Error::bad_config(format!("the sink refuses {} changes", changes.len())))
    }
}
