use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{Reader, Readers};

use crate::{imports, newer_imports};

/// Sends what the imports answer and a typed record, and at a later start only a reader's record and its position.
/// With `brokers`, it sends only what the imports of 0.2 answer.
pub struct Reporter(Option<Config>);

impl Plugin for Reporter {
    const CLASS: &str = "released.Reporter";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        let text = |name| Key::new(name, KeyType::String, "");
        vec![
            text("topic").required().non_empty().importance(Importance::High),
            text("file").grants(Grant::WritePath),
            text("url").grants(Grant::Url(Vec::new())),
            text("host").grants(Grant::Host("port".into())),
            Key::new("port", KeyType::Int, "").between(1, 65_535),
            text("database.host").grants(Grant::Host("database.port".into())),
            Key::new("database.password", KeyType::Password, ""),
            text("brokers").grants(Grant::Host(String::new())),
            text("mood").default("glad").one_of(&["glad", "sad"]),
        ]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter((config.text("mood") == Some("sad")).then(|| Problem::new("mood", "cheer up")))
    }

    fn differences(_: &Config, version: Option<&str>) -> Result<Vec<String>> {
        Ok(vec![format!("from {version:?}")])
    }

    fn hand_back(_: &Config) -> Result<HandBackPlan> {
        let [settings, first_start] = ["always", "first"].map(|key| vec![(key.into(), "yes".into())]);
        Ok(HandBackPlan { settings, first_start, started_topic: Some("started".into()) })
    }
}

impl Source for Reporter {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self(Some(config.clone())))
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let Some(config) = self.0.take() else {
            runtime::wait(Duration::MAX);
            return Ok(());
        };
        let topic = config.get::<String>("topic")?;
        if config.text("brokers").is_some() {
            return newer_imports::all(&config)?.iter().try_for_each(|line| out.push(&topic, (), &**line).map(drop));
        }
        let partition = json!({ "part": 0 });
        if let Some(stored) = position(&partition)? {
            let mut readers = Readers::open(1)?;
            readers.ask(0, topic.as_bytes(), out)?;
            while readers.take(out, Duration::MAX)?.is_none_or(|answer| answer.note != b"note") {}
            out.push(&topic, (), &*format!("position {} {:?} {}", stored.offset, stored.state, stored.stale))?;
            out.checkpoint(&partition, &json!({ "starts": 2 })).delete("entry");
            return Ok(());
        }
        for line in [
            imports::runtime(),
            imports::files(&config.get::<String>("file")?)?,
            imports::console(),
            imports::tcp(&config.get::<String>("host")?, config.get("port")?)?,
            imports::http(&config.get::<String>("url")?)?,
            imports::odbc(&config)?,
            "rejected".into(),
        ] {
            out.push(&topic, (), &*line)?;
        }
        let fields = [("price", Schema::of(Logical::Decimal { scale: 2 })), ("day", Schema::of(Logical::Date))];
        let row = Value::Struct(vec![Decimal { unscaled: vec![4, 210], scale: 2 }.into(), Value::Date(1)]);
        let record = out.push(&topic, "key", (&SchemaRef::new(Schema::structure(fields)), &row))?;
        record.partition(0).timestamp(5).header("own", "header")?;
        out.checkpoint(&partition, &json!({ "starts": 1 })).put("entry", [7]).boundary(Boundary::Commit);
        Ok(())
    }

    fn durable(&mut self, _: &Json, offset: &Json) -> Result<()> {
        runtime::log(Level::Info, format!("durable at {offset}"));
        Ok(())
    }

    fn signal(&mut self, signal: &Json) -> Result<()> {
        assert_ne!(signal["type"], "panic", "the signal says so");
        Err(Error::bad_config(format!("{} is not known", signal["type"])))
    }

    fn start_reader(_: &Config) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Self(None)))
    }

    fn transaction_support(_: &Config) -> TransactionSupport {
        TransactionSupport { exactly_once: true, boundaries: true }
    }

    fn alter_offsets(_: &Config, changes: &[OffsetChange]) -> Result<bool> {
        Err(Error::bad_config(format!("the source refuses {} changes", changes.len())))
    }
}

impl Reader for Reporter {
    fn read(&mut self, topic: &[u8], out: &mut SourceBatch) -> Result<Vec<u8>> {
        out.push(&String::from_utf8_lossy(topic), (), "read")?;
        Ok(b"note".into())
    }
}
