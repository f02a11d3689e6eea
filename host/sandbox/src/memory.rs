//! Returns free heap memory to the operating system.

use std::ffi::c_long;
use std::time::Duration;

use libmimalloc_sys::{mi_collect, mi_option_arena_purge_immediate_size, mi_option_get, mi_option_set};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The worker counts as busy if it uses this much CPU time in one interval.
const BUSY_CPU_TIME: Duration = Duration::from_millis(100);
const EAGER_RELEASE_KIB: c_long = 512;

/// Releases free memory each time the worker goes from busy to idle. It never returns.
///
/// mimalloc releases memory only while it is being called, so an idle worker would keep all that its last burst used.
pub async fn release_after_bursts() {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let mut was_busy = false;
    loop {
        let before = cpu_time();
        tokio::time::sleep(CHECK_INTERVAL).await;
        let is_busy = cpu_time().saturating_sub(before) >= BUSY_CPU_TIME;
        if was_busy && !is_busy {
            let _ = tokio::task::spawn_blocking(release_free_memory).await;
        }
        was_busy = is_busy;
    }
}

/// This call blocks.
pub fn release_free_memory() {
    // SAFETY: the call has no preconditions.
    unsafe { mi_collect(true) };
}

/// While one of these lives, mimalloc releases each large block as soon as it is freed.
///
/// Otherwise it keeps freed blocks for some seconds, which spares a task the page faults of each new batch. But a
/// compilation outgrows one large buffer after another, and the old ones would add a quarter to its peak.
pub struct EagerRelease(());

/// Compilations may overlap, so the first lowers the threshold and the last restores it.
static THRESHOLD: Mutex<Threshold> = Mutex::new(Threshold { holders: 0, usual_kib: 0 });

struct Threshold {
    holders: usize,
    usual_kib: c_long,
}

impl EagerRelease {
    pub fn begin() -> Self {
        let mut threshold = THRESHOLD.lock();
        if threshold.holders == 0 {
            threshold.usual_kib = replace_threshold(EAGER_RELEASE_KIB);
        }
        threshold.holders += 1;
        Self(())
    }
}

impl Drop for EagerRelease {
    fn drop(&mut self) {
        let mut threshold = THRESHOLD.lock();
        threshold.holders -= 1;
        if threshold.holders == 0 {
            replace_threshold(threshold.usual_kib);
        }
    }
}

fn replace_threshold(kib: c_long) -> c_long {
    // SAFETY: mimalloc keeps its options in atomics, and reads this one afresh each time it frees a block.
    unsafe {
        let previous = mi_option_get(mi_option_arena_purge_immediate_size);
        mi_option_set(mi_option_arena_purge_immediate_size, kib);
        previous
    }
}
