//! The `console` import: the worker's standard input and output.

use std::io::{self, Read, Write};
use std::sync::LazyLock;

use tokio::sync::{Mutex, mpsc};

use super::io::{IoError, IoResult, blocking};
use super::view::View;
use crate::bindings::host::console::Host;

const CHUNK_BYTES: usize = 64 << 10;

/// A read of standard input cannot be cancelled, so one thread does the reads for all instances.
static INPUT: LazyLock<Mutex<mpsc::Receiver<io::Result<Vec<u8>>>>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || forward_input(&sender));
    Mutex::new(receiver)
});

fn forward_input(chunks: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = io::stdin().read(&mut buffer).map(|len| buffer[..len].to_vec());
        let has_more = chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
        if chunks.blocking_send(chunk).is_err() || !has_more {
            return;
        }
    }
}

pub struct Console {
    pub is_granted: bool,
}

impl Console {
    fn check_grant(&self) -> IoResult<()> {
        if self.is_granted {
            return Ok(());
        }
        Err(IoError::denied("the plugin is not granted the console. If it should be, set sandbox.console=true"))
    }
}

impl Host for View<'_, Console> {
    async fn read(&mut self, timeout_ms: u32) -> IoResult<Vec<u8>> {
        self.state.check_grant()?;
        let read = async {
            let chunk = INPUT.lock().await.recv().await.unwrap_or(Ok(Vec::new()));
            chunk.map_err(|error| IoError::from_os("standard input", &error))
        };
        self.interruptible.wait("standard input", timeout_ms, read).await
    }

    async fn write(&mut self, data: Vec<u8>) -> IoResult<()> {
        self.state.check_grant()?;
        blocking(move || write_output(&data).map_err(|error| IoError::from_os("standard output", &error))).await
    }
}

fn write_output(data: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(data)?;
    stdout.flush()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::io::IoErrorKind::Denied;
    use crate::imports::testing::view;

    #[tokio::test]
    async fn the_console_needs_a_grant() {
        let mut refused = view(Console { is_granted: false });
        assert_eq!(refused.read(0).await.unwrap_err().kind, Denied);
        assert_eq!(refused.write(Vec::new()).await.unwrap_err().kind, Denied);
        assert!(view(Console { is_granted: true }).write(Vec::new()).await.is_ok());
    }
}
