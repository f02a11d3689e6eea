//! What a guest says: log lines, and WASI's standard output and error, which become log lines.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tracing::Level;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::instance::shorten;
use crate::{Environment, Log, Usage};

const LINES_PER_SECOND: u32 = 1000;
const LINE_BYTES: usize = 16 << 10;
const LAST_WORDS_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Output(Arc<Shared>);

struct Shared {
    log: Log,
    usage: Arc<Usage>,
    /// When the current second began, and its lines so far.
    rate: Mutex<(Instant, u32)>,
    /// A panic's message, or the end of standard error, where other languages print theirs.
    last_words: Mutex<String>,
    /// Of standard output and standard error.
    unfinished: [Mutex<Vec<u8>>; 2],
}

impl Output {
    pub fn new(environment: &Environment) -> Self {
        Self(Arc::new(Shared {
            log: environment.log.clone(),
            usage: environment.usage.clone(),
            rate: Mutex::new((Instant::now(), 0)),
            last_words: Mutex::default(),
            unfinished: Default::default(),
        }))
    }

    pub fn log(&self, level: Level, mut message: String) {
        let mut rate = self.0.rate.lock();
        if rate.0.elapsed() >= Duration::from_secs(1) {
            *rate = (Instant::now(), 0);
        }
        rate.1 = rate.1.saturating_add(1);
        if rate.1 <= LINES_PER_SECOND {
            shorten(&mut message);
            return (self.0.log)(level, &message);
        } else if rate.1 == LINES_PER_SECOND + 1 {
            (self.0.log)(Level::WARN, "too many log lines; the rest of this second's are only counted");
        }
        self.0.usage.count("log_lines_dropped", 1);
    }

    pub fn set_last_words(&self, mut message: String) {
        shorten(&mut message);
        *self.0.last_words.lock() = message;
    }

    pub fn last_words(&self) -> Option<String> {
        Some(self.0.last_words.lock().trim().to_owned()).filter(|words| !words.is_empty())
    }

    pub fn stream(&self, is_stderr: bool) -> Stream {
        Stream { output: self.clone(), is_stderr }
    }
}

#[derive(Clone)]
pub struct Stream {
    output: Output,
    is_stderr: bool,
}

impl Stream {
    fn take(&self, bytes: &[u8]) {
        if self.is_stderr {
            let mut words = self.output.0.last_words.lock();
            words.push_str(&String::from_utf8_lossy(bytes));
            let old = words.floor_char_boundary(words.len().saturating_sub(LAST_WORDS_BYTES));
            words.drain(..old);
        }
        let mut line = self.output.0.unfinished[usize::from(self.is_stderr)].lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") || line.len() >= LINE_BYTES {
                let level = if self.is_stderr { Level::WARN } else { Level::INFO };
                self.output.log(level, String::from_utf8_lossy(&line).trim_end().into());
                line.clear();
            }
        }
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    /// The default hands the bytes to another task, too late for a trap's trace.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: bytes::Bytes) -> StreamResult<()> {
        self.take(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(LINE_BYTES)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.take(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
