//! Write Ferrule connectors, transforms and converters in Rust.
//!
//! Implement [`Plugin`] and one of [`Source`], [`Sink`], [`Transform`] and [`Converter`], then name the type in
//! [`export!`]. Built for `wasm32-unknown-unknown`, the crate is a component that a worker loads.
//! Built natively, [`testing`] runs it in an ordinary unit test.
//!
//! ```
//! use ferrule_sdk::prelude::*;
//!
//! struct Countdown {
//!     topic: String,
//!     left: i64,
//! }
//!
//! impl Plugin for Countdown {
//!     const CLASS: &str = "example.CountdownConnector";
//!     const VERSION: &str = "1.0.0";
//!
//!     fn keys() -> Vec<Key> {
//!         vec![Key::new("topic", KeyType::String, "Where the numbers go.").required()]
//!     }
//! }
//!
//! impl Source for Countdown {
//!     fn start(config: &Config) -> Result<Self> {
//!         let left = position(&json!({}))?.and_then(|position| position.offset["left"].as_i64());
//!         Ok(Self { topic: config.get("topic")?, left: left.unwrap_or(3) })
//!     }
//!
//!     fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
//!         if self.left == 0 {
//!             runtime::wait(Duration::from_secs(60));
//!             return Ok(());
//!         }
//!         out.push(&self.topic, (), &Value::from(self.left))?;
//!         self.left -= 1;
//!         out.checkpoint(&json!({}), &json!({ "left": self.left }));
//!         Ok(())
//!     }
//! }
//!
//! export!(source Countdown);
//!
//! let mut task = ferrule_sdk::testing::SourceTask::<Countdown>::start(&[("topic", "launch")])?;
//! assert_eq!(task.poll()?[0].value, Value::Int64(3));
//! task.restart()?;
//! assert_eq!(task.poll()?[0].value, Value::Int64(2));
//! # Ok::<(), Error>(())
//! ```

#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod bindings;
mod converter;
#[doc(hidden)]
pub mod export;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
mod host;
mod output;
mod plugin;
mod readers;
mod sink;
mod source;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod transform;
pub mod verification;

pub use converter::{Converted, Converter, RecordPart};
pub use ferrule_model as model;
pub use host::{
    Answer, IoError, IoErrorKind, aws, console, deliveries, dns, files, http, kafka, odbc, requests, runtime,
    schema_registry, scratch, sink_control, subscription, tcp, zstd,
};
pub use output::{CommonHeaders, IntoDatum, NewRecord};
pub use plugin::{Leftover, Plugin};
pub use readers::{Reader, Readers};
pub use sink::{Sink, SinkBatch, SinkRecord};
pub use source::{NewCheckpoint, OffsetChange, Position, Source, SourceBatch, position};
pub use transform::{Outputs, SideInput, Transform};

/// This makes the example in the guide a doctest.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/plugins/writing.md")]
struct Guide;

pub type Result<T, E = ferrule_model::Error> = std::result::Result<T, E>;

/// The items that most plugins use.
pub mod prelude {
    pub use std::time::Duration;

    pub use ferrule_model::batch::Record;
    pub use ferrule_model::config::{Config, Grant, Importance, Key, KeyType, Problem, Settings};
    pub use ferrule_model::plugin::{Boundary, OffsetChanges, Offsets, TopicPartition, TransactionSupport};
    pub use ferrule_model::{Datum, Error, Logical, Schema, SchemaRef, Type, Value};
    pub use serde_json::{Value as Json, json};

    pub use crate::{
        Converted, Converter, OffsetChange, Outputs, Plugin, RecordPart, Result, Sink, SinkBatch, Source, SourceBatch,
        Transform, export, position, runtime,
    };
}
