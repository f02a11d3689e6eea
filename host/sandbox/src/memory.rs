//! Giving back the memory that a start, a compilation, a task or a burst of work has used.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const WATCH: Duration = Duration::from_secs(10);
/// Of CPU time in one watch.
const BUSY: Duration = Duration::from_millis(100);

/// Never returns. The allocator gives memory back only while it is used, so a burst's would stay with a quiet worker.
pub async fn release_after_bursts() {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let mut was_busy = false;
    loop {
        let before = cpu_time();
        tokio::time::sleep(WATCH).await;
        let is_busy = cpu_time().saturating_sub(before) >= BUSY;
        if std::mem::replace(&mut was_busy, is_busy) && !is_busy {
            let _ = tokio::task::spawn_blocking(release_free_memory).await;
        }
    }
}

/// Blocks.
pub fn release_free_memory() {
    // SAFETY: the call has no preconditions.
    unsafe { libmimalloc_sys::mi_collect(true) };
    unmap_program(0..usize::MAX);
}

/// Unmaps the program's read-only pages at these addresses. Most of them are the compiler and the bundled plugins,
/// which are read once. Those that are still needed come back from the page cache.
pub fn unmap_program(mut addresses: Range<usize>) {
    unsafe extern "C" fn unmap(program: *mut libc::dl_phdr_info, _: usize, addresses: *mut c_void) -> c_int {
        // SAFETY: the loader hands over a live description, and the pointer that it was given.
        let (program, addresses) = unsafe { (&*program, &*addresses.cast::<Range<usize>>()) };
        // SAFETY: as above.
        let segments = unsafe { std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into()) };
        let page = rustix::param::page_size();
        for segment in segments.iter().filter(|one| one.p_type == libc::PT_LOAD && one.p_flags & libc::PF_W == 0) {
            let first = program.dlpi_addr as usize + segment.p_vaddr as usize;
            let start = first.max(addresses.start).next_multiple_of(page);
            let end = (first + segment.p_filesz as usize).min(addresses.end) / page * page;
            // SAFETY: these pages are never written, so the file has the same bytes.
            unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED) };
        }
        // The program comes first, and its libraries are left alone.
        1
    }
    // SAFETY: the callback runs before the call returns.
    unsafe { libc::dl_iterate_phdr(Some(unmap), (&raw mut addresses).cast()) };
}
