//! Lets a tokio task wait on a librdkafka queue, so that no thread has to poll it.

use std::ffi::c_void;

use rdkafka::bindings as sys;
use rdkafka::types::{RDKafka, RDKafkaQueue};
use tokio::sync::Notify;

pub struct Wakeup {
    queue: *mut RDKafkaQueue,
    /// Boxed, because librdkafka holds its address.
    notify: Box<Notify>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Wakeup {}
// SAFETY: as above.
unsafe impl Sync for Wakeup {}

impl Wakeup {
    /// # Safety
    /// `queue` is a handle that the caller owns, and its client outlives the result.
    pub unsafe fn new(queue: *mut RDKafkaQueue) -> Self {
        unsafe extern "C" fn wake(_: *mut RDKafka, notify: *mut c_void) {
            // SAFETY: `drop` removes the callback, under the queue's lock, before the box is freed.
            unsafe { &*notify.cast::<Notify>() }.notify_one();
        }
        let notify = Box::new(Notify::new());
        // SAFETY: the caller vouches for the queue.
        unsafe { sys::rd_kafka_queue_cb_event_enable(queue, Some(wake), (&raw const *notify).cast_mut().cast()) };
        Self { queue, notify }
    }

    pub fn queue(&self) -> *mut RDKafkaQueue {
        self.queue
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue lives as long as `self`.
        unsafe { sys::rd_kafka_queue_length(self.queue) == 0 }
    }

    /// librdkafka calls back only when the queue stops being empty.
    pub async fn non_empty(&self) {
        if self.is_empty() {
            self.notify.notified().await;
        } else {
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue, None, std::ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue);
        }
    }
}
