//! The host's values behind the handles that guests hold.

use std::fs::File;
use std::sync::Arc;

use ferrule_topics::{Client, Kafka, Producer, Receipt, Tail};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::imports::socket::Watch;

/// Each call on a file takes a reference along to a blocking thread.
pub type SharedFile = Arc<OpenFile>;

pub struct OpenFile {
    pub file: File,
    /// The path as the guest wrote it, for error messages.
    pub path: String,
    /// This is false for a device such as `/dev/null`, which cannot be synced.
    pub is_regular: bool,
}

pub struct ScratchFile {
    /// A request that sends the file shares it.
    pub file: Arc<File>,
    pub size: u64,
}

pub struct Connection {
    /// This is `None` once an error has left the stream in an unknown state.
    pub stream: Option<Box<dyn Stream>>,
    pub watch: Watch,
    pub host: String,
    /// `host:port`, for error messages.
    pub peer: String,
}

pub struct Cluster {
    pub kafka: Kafka,
    /// These are the settings of its admin requests, from which those of its other clients are made.
    pub client: Client,
    pub tail: Option<Box<dyn Tail>>,
    pub producer: Option<Box<dyn Producer>>,
    /// This belongs to the last write.
    pub receipt: Option<Receipt>,
}

/// A TCP stream, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}
