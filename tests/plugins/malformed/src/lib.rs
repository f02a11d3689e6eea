//! A source that breaks the batch layout in the way that its `flaw` setting names. It does not use the SDK,
//! which cannot make such batches.
#![cfg(target_arch = "wasm32")]

use std::cell::RefCell;

use exports::ferrule::plugin::{plugin, source};
use ferrule::plugin::config::Problem;
use ferrule::plugin::records::{Batch, SchemaDefinition};
use ferrule::plugin::types::Error;

wit_bindgen::generate!({ path: "../../../wit", world: "source-plugin" });

type Settings = Vec<(String, String)>;

thread_local!(static FLAW: RefCell<String> = RefCell::default());

struct Malformed;

impl plugin::Guest for Malformed {
    fn describe() -> Vec<plugin::Description> {
        let class = "test.Malformed".into();
        let version = "1".into();
        vec![plugin::Description { class, kind: plugin::PluginKind::Source, version, keys: Vec::new() }]
    }

    fn validate(_: String, _: Settings) -> Vec<Problem> {
        Vec::new()
    }

    fn task_configs(_: String, config: Settings, _: u32) -> Result<Vec<Settings>, Error> {
        Ok(vec![config])
    }
}

impl source::Guest for Malformed {
    fn start(_: String, config: Settings) -> Result<(), Error> {
        FLAW.set(config.into_iter().find(|(key, _)| key == "flaw").unwrap().1);
        Ok(())
    }

    fn poll(_: u32) -> Result<source::Polled, Error> {
        let mut topic = 0;
        let mut encoding = 2;
        let mut schema = 0;
        let mut start = 0;
        let mut len = 2;
        let mut headers = 0;
        let mut count = 1;
        let mut batch = Batch {
            schemas: Vec::new(),
            topics: vec!["malformed".into()],
            records: Vec::new(),
            headers: Vec::new(),
            data: b"ok".into(),
        };
        let partition = "{}".into();
        let offset = r#"{"at":1}"#.into();
        let mut checkpoint =
            source::Checkpoint { records: 1, partition, offset, state: Vec::new(), boundary: source::Boundary::None };
        match FLAW.with_borrow(Clone::clone).as_str() {
            "span" => start = u32::MAX,
            "topic" => topic = 1,
            "headers" => headers = 1,
            "encoding" => encoding = 4,
            "ragged" => batch.records.push(0),
            "schema" => schema = 7,
            "utf8" => batch.data = vec![0xc3, 0x28],
            "misfit" => {
                schema = 1;
                batch.schemas.push(SchemaDefinition { id: 1, json: r#"{"type":"int8"}"#.into() });
            }
            "nesting" => {
                batch.data = vec![0x91; 100_000];
                encoding = 3;
                len = 100_000;
            }
            "overlap" => {
                batch.data = vec![b'x'; 1 << 20];
                len = 1 << 20;
                count = 100;
            }
            "checkpoint" => checkpoint.records = 2,
            "offset" => checkpoint.offset = r#"{"nested":[1]}"#.into(),
            other => panic!("no flaw {other}"),
        }
        let record = [topic, !0, !0, !0, 0, 0, 0, encoding | schema << 16, start, len, 0, headers];
        batch.records.extend(record.map(u32::to_le_bytes).as_flattened().repeat(count));
        Ok(source::Polled { batch, checkpoints: vec![checkpoint] })
    }

    fn durable(_: Vec<source::PartitionOffset>) -> Result<(), Error> {
        Ok(())
    }

    fn keep_alive() -> Result<(), Error> {
        Ok(())
    }

    fn stop() {}

    fn alter_offsets(_: String, _: Settings, _: Vec<source::OffsetChange>) -> Result<bool, Error> {
        Ok(false)
    }
}

export!(Malformed);
