use std::io::{self, Read, Write};
use std::sync::LazyLock;

use tokio::sync::{Mutex, mpsc};

use super::{IoError, IoResult, Waiting, blocking};
use crate::bindings::host::console::Host;
use crate::instance::State;

/// A read of standard input cannot be cancelled, so one thread does them all.
static INPUT: LazyLock<Mutex<mpsc::Receiver<io::Result<Vec<u8>>>>> = LazyLock::new(|| {
    let (chunks, input) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let chunk = io::stdin().read(&mut buffer).map(|len| buffer[..len].to_vec());
            let last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            if chunks.blocking_send(chunk).is_err() || last {
                return;
            }
        }
    });
    Mutex::new(input)
});

impl State {
    fn check_console(&self) -> IoResult<()> {
        let denied = || {
            IoError::denied("the plugin is not granted the console. If it should be, set sandbox.console=true".into())
        };
        self.environment.grants.console.then_some(()).ok_or_else(denied)
    }
}

impl Host for State {
    async fn read(&mut self, timeout_ms: u32) -> IoResult<Vec<u8>> {
        self.check_console()?;
        let read = async {
            let chunk = INPUT.lock().await.recv().await.unwrap_or(Ok(Vec::new()));
            chunk.map_err(|error| IoError::from_os("standard input", &error))
        };
        self.patience(timeout_ms, Waiting::Idle).run("standard input", read).await
    }

    async fn write(&mut self, data: Vec<u8>) -> IoResult<()> {
        self.check_console()?;
        blocking(move || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&data).and_then(|()| stdout.flush()).map_err(|e| IoError::from_os("standard output", &e))
        })
        .await
    }
}
