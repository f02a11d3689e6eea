use ferrule_sdk::SideInput;
use ferrule_sdk::model::plugin::{Saved, SideRequest};
use ferrule_sdk::model::{Batch, text};
use ferrule_sdk::prelude::*;

/// Adds a header with all the values of its side input. What was restored is in capitals.
pub struct Tagger(Vec<u8>);

impl Plugin for Tagger {
    const CLASS: &str = "released.Tagger";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        vec![Key::new("topics", KeyType::List, "").required()]
    }
}

impl Transform for Tagger {
    fn start(_: &Config) -> Result<Self> {
        Ok(Self(Vec::new()))
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        out.push(record.topic(), record.key(), record.value())?.header("tag", &*String::from_utf8_lossy(&self.0))?;
        Ok(())
    }

    fn side_input(&mut self) -> Option<&mut dyn SideInput> {
        Some(self)
    }
}

impl SideInput for Tagger {
    fn request(&self) -> SideRequest {
        SideRequest {
            topics_key: "topics".into(),
            connector_key: None,
            identity: "tags".into(),
            start_offsets: vec![(0, 0)],
            remedy: "Send them again".into(),
            timeout_ms: Some(600_000),
        }
    }

    fn restore(&mut self, entry: &[u8]) -> Result<()> {
        self.0.extend(entry.to_ascii_uppercase());
        Ok(())
    }

    fn put(&mut self, batch: &Batch, _: &[i64]) -> Result<Saved> {
        let start = self.0.len();
        batch.iter().try_for_each(|record| text::write(record.value(), &mut self.0))?;
        Ok(Saved { entry: self.0[start..].into(), whole_bytes: self.0.len() as u64 })
    }

    fn dump(&mut self, part: u32) -> Option<Vec<u8>> {
        (part == 0).then(|| self.0.clone())
    }

    fn waits_for(&self, _: &[Json]) -> Option<String> {
        None
    }

    fn caught_up(&mut self) -> Result<Saved> {
        Ok(Saved { entry: Vec::new(), whole_bytes: self.0.len() as u64 })
    }
}
