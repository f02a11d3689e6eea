//! The WASI imports: granted folders, no sockets, and standard output and error that become log lines.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ferrule_model::Error;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tracing::Level;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{FsPerms, WasiCtx};

use super::guest_log::GuestLog;
use crate::grants::{Access, GrantedFolder, Grants};

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

pub fn context(grants: &Grants, log: &Arc<GuestLog>) -> Result<WasiCtx, Error> {
    let mut wasi = WasiCtx::builder();
    wasi.stdout(LogStream::new(log, Channel::Stdout)).stderr(LogStream::new(log, Channel::Stderr));
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(MAX_RANDOM_BYTES);
    for GrantedFolder { as_written, real, access } in grants.folders().map_err(Error::bad_config)? {
        let permissions = match access {
            Access::Read => FsPerms::ReadOnly,
            Access::Write => FsPerms::ReadWrite,
        };
        wasi.preopened_dir(&real, as_written.to_string_lossy(), permissions)
            .map_err(|error| Error::bad_config(format!("cannot open {}: {error}", as_written.display())))?;
    }
    Ok(wasi.build())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    Stdout,
    Stderr,
}

/// Splits what the guest writes into lines. Clones share the unfinished line.
#[derive(Clone)]
struct LogStream {
    log: Arc<GuestLog>,
    channel: Channel,
    line: Arc<Mutex<Vec<u8>>>,
}

impl LogStream {
    fn new(log: &Arc<GuestLog>, channel: Channel) -> Self {
        Self { log: log.clone(), channel, line: Arc::default() }
    }

    fn push(&self, bytes: &[u8]) {
        if self.channel == Channel::Stderr {
            self.log.remember_stderr(bytes);
        }
        let level = if self.channel == Channel::Stderr { Level::WARN } else { Level::INFO };
        let mut line = self.line.lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") || line.len() >= MAX_LINE_BYTES {
                self.log.write(level, String::from_utf8_lossy(&line).trim_end().into());
                line.clear();
            }
        }
    }
}

impl IsTerminal for LogStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogStream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    /// The default passes the bytes to another task, so they would arrive too late for a trap's trace.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for LogStream {
    async fn ready(&mut self) {}
}

impl OutputStream for LogStream {
    fn write(&mut self, bytes: bytes::Bytes) -> StreamResult<()> {
        self.push(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_LINE_BYTES)
    }
}

impl AsyncWrite for LogStream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standard_error_is_logged_in_bounded_lines_and_explains_a_crash() {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let logged = lines.clone();
        let log = Arc::new(GuestLog::new(Arc::new(move |_, line| logged.lock().push(line.len())), Arc::default()));
        let stderr = LogStream::new(&log, Channel::Stderr);
        stderr.push(&[b'x'; 2 * MAX_LINE_BYTES]);
        stderr.push(b"Type");
        stderr.push(b"Error\n");
        assert_eq!(*lines.lock(), [MAX_LINE_BYTES, "TypeError".len()]);
        assert!(log.crash_message().unwrap().ends_with("xTypeError"));
    }
}
