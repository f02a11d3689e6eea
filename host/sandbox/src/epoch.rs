//! Makes running guests yield, without ticking while none runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const SLICE: Duration = Duration::from_millis(5);

pub struct Ticker {
    running: Arc<AtomicUsize>,
    thread: Thread,
}

impl Ticker {
    pub fn start(engine: &Engine) -> std::io::Result<Self> {
        let running = Arc::new(AtomicUsize::new(0));
        let (engine, guests) = (engine.weak(), running.clone());
        let tick = move || {
            loop {
                thread::park();
                thread::sleep(SLICE);
                let Some(engine) = engine.upgrade() else { return };
                engine.increment_epoch();
                if guests.load(SeqCst) > 0 {
                    thread::current().unpark();
                }
            }
        };
        Ok(Self { running, thread: thread::Builder::new().name("epoch".into()).spawn(tick)?.thread().clone() })
    }

    /// Ticks while `guest` runs.
    pub fn during<T>(&self, guest: impl FnOnce() -> T) -> T {
        self.running.fetch_add(1, SeqCst);
        self.thread.unpark();
        let result = guest();
        self.running.fetch_sub(1, SeqCst);
        result
    }
}
