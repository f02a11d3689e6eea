//! Ends the program when it holds too much memory. libFuzzer's own limit needs a sanitizer, which stable Rust lacks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Far more than an input of 4 KiB should need.
const MAX_BYTES: usize = 256 << 20;

struct Limited(AtomicUsize);

#[global_allocator]
static HEAP: Limited = Limited(AtomicUsize::new(0));

// SAFETY: every block comes from `System` and goes back to it, under the caller's layout.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.0.load(Relaxed).saturating_add(layout.size()) > MAX_BYTES {
            return std::ptr::null_mut();
        }
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
