//! Plugins with the mistakes that the conformance kit is there to find.

use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::prelude::*;
use ferrule_sdk::{Leftover, subscription};

macro_rules! plugin {
    ($name:ident, $($key:expr),*) => {
        impl Plugin for $name {
            const CLASS: &str = concat!("test.", stringify!($name));
            const VERSION: &str = "1.0.0";

            fn keys() -> Vec<Key> {
                vec![$($key),*]
            }
        }
    };
}

/// Its checkpoints are a record ahead, and it is slow to stop.
struct Hasty(i64);
plugin!(Hasty, Key::new("topic", KeyType::String, "A topic.").default("").non_empty());

impl Source for Hasty {
    fn start(_: &Config) -> Result<Self> {
        Ok(Self(position(&json!({}))?.and_then(|stored| stored.offset["next"].as_i64()).unwrap_or(0)))
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        out.push("t", (), &Value::from(self.0))?;
        self.0 += 1;
        out.checkpoint(&json!({}), &json!({ "next": self.0 + 1 }));
        Ok(())
    }

    fn stop(self) {
        runtime::wait(Duration::from_secs(60));
    }
}

/// It fails when records are delivered again, like a sink that inserts where it should upsert.
struct Brittle(File);
plugin!(Brittle, Key::new("file", KeyType::String, "A file.").required().grants(Grant::WritePath));

impl Sink for Brittle {
    fn start(config: &Config, _: &str) -> Result<Self> {
        Ok(Self(File::open(&config.get::<String>("file")?, Mode::Append)?))
    }

    fn put(&mut self, _: &SinkBatch) -> Result<()> {
        if self.0.status()?.size > 0 {
            Err(Error::fatal("it has been written before"))
        } else {
            Ok(self.0.append(b"x")?)
        }
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }
}

/// It holds each record until the next one comes.
struct Hoarder(Option<Value>);
plugin!(Hoarder,);

impl Transform for Hoarder {
    fn start(_: &Config) -> Result<Self> {
        Ok(Self(None))
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let held = self.0.replace(record.value().to_value()?);
        held.map_or(Ok(()), |value| out.push(record.topic(), (), &value).map(drop))
    }
}

/// It has no fault, but the kit cannot invent a config for it.
struct Needy;
plugin!(Needy, Key::new("account", KeyType::String, "An account.").required());

impl Transform for Needy {
    fn start(_: &Config) -> Result<Self> {
        Ok(Self)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        out.push(record.topic(), record.key(), record.value()).map(drop)
    }
}

/// It keeps its position by the topic's name alone, and only pretends to remove its leftovers.
struct Careless(File);

impl Careless {
    fn file(config: &Config) -> Result<File> {
        Ok(File::open(&config.get::<String>("file")?, Mode::Append)?)
    }
}

impl Plugin for Careless {
    const CLASS: &str = "test.Careless";
    const VERSION: &str = "1.0.0";

    fn keys() -> Vec<Key> {
        vec![Key::new("file", KeyType::String, "A file.").required().grants(Grant::WritePath)]
    }

    fn leftovers(config: &Config) -> Result<Vec<Leftover>> {
        let marks = Leftover { kind: "file".into(), name: "marks".into(), server: "disk".into() };
        Ok(Vec::from_iter((Self::file(config)?.status()?.size > 0).then_some(marks)))
    }

    fn remove_leftovers(_: &Config, _: &[Leftover]) -> Result<()> {
        Ok(())
    }
}

impl Sink for Careless {
    fn start(config: &Config, _: &str) -> Result<Self> {
        Self::file(config).map(Self)
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        let position = self.0.status()?.size as i64;
        let known = partitions.iter().filter(|at| subscription::topic_identity(&at.topic).is_some());
        Ok(known.map(|at| (at.clone(), position)).collect())
    }

    fn put(&mut self, _: &SinkBatch) -> Result<()> {
        Ok(self.0.append(b".")?)
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }
}

export!(source Hasty, sink Careless, sink Brittle, transform Hoarder, transform Needy);
