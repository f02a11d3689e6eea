//! A source that breaks the batch layout in the way that its `flaw` setting names. The SDK could not.
#![cfg(target_arch = "wasm32")]

use std::cell::RefCell;

use exports::ferrule::plugin::{plugin, source};
use ferrule::plugin::config::Problem;
use ferrule::plugin::records::{Batch, Datum, Descriptor, Encoding, SchemaDefinition, Span};
use ferrule::plugin::types::Error;

wit_bindgen::generate!({ path: "../../../wit", world: "source-plugin" });

type Settings = Vec<(String, String)>;

thread_local!(static FLAW: RefCell<String> = RefCell::default());

struct Malformed;

impl plugin::Guest for Malformed {
    fn describe() -> Vec<plugin::Description> {
        let (class, version) = ("test.Malformed".into(), "1".into());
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
        let none = Span { start: 0, len: 0 };
        let key = Datum { encoding: Encoding::Null, schema: 0, span: none };
        let value = Datum { encoding: Encoding::Text, schema: 0, span: Span { start: 0, len: 2 } };
        let mut batch = Batch {
            schemas: Vec::new(),
            topics: vec!["malformed".into()],
            records: vec![Descriptor { topic: 0, partition: -1, timestamp: -1, key, value, headers: none }],
            headers: Vec::new(),
            data: b"ok".into(),
        };
        let (partition, offset) = ("{}".into(), r#"{"at":1}"#.into());
        let mut checkpoint =
            source::Checkpoint { records: 1, partition, offset, state: Vec::new(), boundary: source::Boundary::None };
        let record = &mut batch.records[0];
        match FLAW.with_borrow(Clone::clone).as_str() {
            "span" => record.value.span.start = u32::MAX,
            "topic" => record.topic = 1,
            "headers" => record.headers.len = 1,
            "schema" => record.value.schema = 7,
            "utf8" => batch.data = vec![0xc3, 0x28],
            "misfit" => {
                record.value.schema = 1;
                batch.schemas.push(SchemaDefinition { id: 1, json: r#"{"type":"int8"}"#.into() });
            }
            "nesting" => {
                batch.data = vec![0x91; 100_000];
                record.value = Datum { encoding: Encoding::Msgpack, schema: 0, span: Span { start: 0, len: 100_000 } };
            }
            "overlap" => {
                batch.data = vec![b'x'; 1 << 20];
                record.value.span.len = 1 << 20;
                batch.records = vec![*record; 100];
            }
            "checkpoint" => checkpoint.records = 2,
            "offset" => checkpoint.offset = r#"{"nested":[1]}"#.into(),
            other => panic!("no flaw {other}"),
        }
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
