//! What a worker asks of the tasks on a worker, which may be itself.
//!
//! These types are sent between workers as MessagePack, so the names of their variants and fields must not change.

use async_trait::async_trait;
use ferrule_config::{Result, WorkerError};
use ferrule_store::Cause;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::Value;

pub const CALLS_PATH: &str = "/ferrule/v1/cluster/calls";

/// `name` is the connector's. An `origin` is the topic and partition that a record was read from.
#[derive(Clone, Serialize, Deserialize)]
pub enum TaskCall {
    /// The answer says whether the signal is stored yet.
    Signal {
        name: String,
        json: String,
    },
    /// The answer is null unless a sink task takes the records of `origin`. Then it says whether the task keeps
    /// positions.
    FindSink {
        name: String,
        origin: Option<(String, i32)>,
    },
    /// The answer comes once the dead letters that are being written have their causes stored.
    #[serde(rename = "AwaitLetters")]
    AwaitDeadLetters {
        name: String,
    },
    /// The answer lists the records that tasks have failed on.
    FailedRecords {
        name: String,
    },
    Skip {
        name: String,
        records: Vec<Cause>,
    },
    /// The answer has each partition that the sink's tasks read, and the offset up to which they have written it.
    /// It comes once those records are durable.
    Flush {
        name: String,
    },
    /// The answer says how many of the records are dead letters again.
    Replay {
        name: String,
        origin: (String, i32),
        records: Vec<ReplayedRecord>,
    },
}

/// A dead letter's record, as it was first read.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReplayedRecord {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<ByteBuf>,
    pub value: Option<ByteBuf>,
    pub headers: Vec<(ByteBuf, Option<ByteBuf>)>,
}

/// Answers calls from the tasks that run on this worker.
#[async_trait]
pub trait TaskCallHandler: Sync {
    async fn handle(&self, call: TaskCall) -> Result<Value>;
}

pub fn malformed_call(error: impl ToString) -> WorkerError {
    WorkerError::Internal(format!("Two workers do not understand each other: {}", error.to_string()))
}
