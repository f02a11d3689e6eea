//! A sink that writes each call to its `file`, and misbehaves as its settings say.

use ferrule_sdk::files::{self, File, Mode};
use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;

pub struct Recording {
    config: Config,
    file: File,
}

impl Plugin for Recording {
    const CLASS: &str = "test.Recording";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![
            Key::new("file", KeyType::String, "").required().grants(Grant::WritePath),
            Key::new("outage", KeyType::String, "While this file exists, puts fail.").grants(Grant::ReadPath),
        ]
    }
}

impl Sink for Recording {
    fn task_configs(config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        Ok((0..max_tasks)
            .map(|id| config.clone().into_iter().chain([("id".into(), id.to_string())]).collect())
            .collect())
    }

    fn start(config: &Config, group: &str) -> Result<Self> {
        let sink = Self { config: config.clone(), file: File::open(config.text("file").unwrap(), Mode::Append)? };
        sink.record_call(json!({ "call": "start", "group": group }))?;
        Ok(sink)
    }

    fn keeps_positions(&self) -> bool {
        self.config.text("keyed").is_some()
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.record_call(
            json!({ "call": "open", "partitions": partitions.iter().map(|at| at.partition).collect::<Json>() }),
        )?;
        let seek = self.config.optional("seek")?;
        Ok(partitions.iter().filter_map(|at| Some((at.clone(), seek?))).collect())
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        if self.config.text("outage").map(files::status).transpose()?.flatten().is_some() {
            self.record_call(json!({ "call": "refuse" }))?;
            return Err(Error::retriable("an outage"));
        }
        for record in batch.iter() {
            let value = as_text(record.value())?;
            assert_ne!(Some(value.as_str()), self.config.text("trap.on"), "the config says so");
            if Some(value.as_str()) == self.config.text("reject") {
                record.reject("the sink does not like it");
                continue;
            }
            let topic = record.original_topic();
            let partition = record.original_partition();
            let offset = record.offset();
            let key = as_text(record.key())?;
            if record.is_replayed() && self.keeps_positions() && self.has_newer(&key, offset)? {
                continue;
            }
            self.record_call(json!({
                "call": "put", "topic": topic, "partition": partition, "offset": offset, "key": key, "value": value,
                "headers": record.headers().len(), "replayed": record.is_replayed(),
            }))?;
        }
        Ok(())
    }

    fn flush(&mut self, mut current: Offsets) -> Result<Offsets> {
        let shift: i64 = self.config.optional("flush.shift")?.unwrap_or(0);
        current.values_mut().for_each(|offset| *offset += shift);
        Ok(current)
    }

    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.record_call(
            json!({ "call": "close", "partitions": partitions.iter().map(|at| at.partition).collect::<Json>() }),
        )
    }
}

impl Recording {
    fn has_newer(&self, key: &str, offset: i64) -> Result<bool> {
        let calls = self.file.read(0, 1 << 20)?;
        let mut calls =
            calls.split(|byte| *byte == b'\n').filter_map(|line| String::from_utf8_lossy(line).parse::<Json>().ok());
        Ok(calls.any(|call| call["key"] == key && call["offset"].as_i64() > Some(offset)))
    }

    fn record_call(&self, mut call: Json) -> Result<()> {
        call["task"] = self.config.get::<u32>("id")?.into();
        Ok(self.file.append(format!("{call}\n").as_bytes())?)
    }
}

fn as_text(datum: Datum<'_>) -> Result<String> {
    let mut out = Vec::new();
    text::write(datum, &mut out)?;
    Ok(String::from_utf8_lossy(&out).into())
}
