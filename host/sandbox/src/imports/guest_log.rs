//! One instance's log, with its rate limit. It also keeps the guest's own explanation of a crash.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Level;

use crate::environment::Log;
use crate::fault::truncate_message;
use crate::usage::Usage;

const MAX_LINES_PER_SECOND: u32 = 1000;
const STDERR_TAIL_BYTES: usize = 4096;

pub struct GuestLog {
    log: Log,
    usage: Arc<Usage>,
    this_second: Mutex<Second>,
    /// This is a panic's message, or else the end of standard error, where other languages print theirs.
    crash_message: Mutex<String>,
}

struct Second {
    start: Instant,
    lines: u32,
}

impl Second {
    fn now() -> Self {
        Self { start: Instant::now(), lines: 0 }
    }
}

impl GuestLog {
    pub fn new(log: Log, usage: Arc<Usage>) -> Self {
        Self { log, usage, this_second: Mutex::new(Second::now()), crash_message: Mutex::default() }
    }

    pub fn write(&self, level: Level, mut line: String) {
        let mut second = self.this_second.lock();
        if second.start.elapsed() >= Duration::from_secs(1) {
            *second = Second::now();
        }
        second.lines = second.lines.saturating_add(1);
        if second.lines <= MAX_LINES_PER_SECOND {
            truncate_message(&mut line);
            (self.log)(level, &line);
            return;
        }
        if second.lines == MAX_LINES_PER_SECOND + 1 {
            (self.log)(Level::WARN, "too many log lines; the rest of this second's are only counted");
        }
        self.usage.count("log_lines_dropped", 1);
    }

    pub fn set_crash_message(&self, mut message: String) {
        truncate_message(&mut message);
        *self.crash_message.lock() = message;
    }

    pub fn remember_stderr(&self, bytes: &[u8]) {
        let mut message = self.crash_message.lock();
        message.push_str(&String::from_utf8_lossy(bytes));
        let excess = message.floor_char_boundary(message.len().saturating_sub(STDERR_TAIL_BYTES));
        message.drain(..excess);
    }

    pub fn crash_message(&self) -> Option<String> {
        Some(self.crash_message.lock().trim().to_owned()).filter(|message| !message.is_empty())
    }
}
