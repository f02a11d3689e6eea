//! Advances wasmtime's epoch, which makes running guests yield. The thread sleeps while no guest runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Engine, EngineWeak};

const TIME_SLICE: Duration = Duration::from_millis(5);
/// This follows a tick at which no guest ran. Guests that only make short calls then wake this thread less often.
const FIRST_TIME_SLICE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct EpochTicker {
    running_guests: Arc<AtomicUsize>,
    thread: Thread,
}

impl EpochTicker {
    pub fn start(engine: &Engine) -> std::io::Result<Self> {
        let running_guests = Arc::new(AtomicUsize::new(0));
        let engine = engine.weak();
        let guests = running_guests.clone();
        let handle = thread::Builder::new().name("epoch".into()).spawn(move || tick(&engine, &guests))?;
        Ok(Self { running_guests, thread: handle.thread().clone() })
    }

    pub fn tick_during<T>(&self, run_guest: impl FnOnce() -> T) -> T {
        self.running_guests.fetch_add(1, SeqCst);
        self.thread.unpark();
        let result = run_guest();
        self.running_guests.fetch_sub(1, SeqCst);
        result
    }
}

fn tick(engine: &EngineWeak, running_guests: &AtomicUsize) {
    let mut is_busy = false;
    loop {
        thread::park();
        thread::sleep(if is_busy { TIME_SLICE } else { FIRST_TIME_SLICE });
        let Some(engine) = engine.upgrade() else { return };
        engine.increment_epoch();
        is_busy = running_guests.load(SeqCst) > 0;
        if is_busy {
            // The next `park` then returns at once.
            thread::current().unpark();
        }
    }
}
