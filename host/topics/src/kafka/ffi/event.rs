//! Events, and admin requests that are answered by one.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use rdkafka::client::Client;
use rdkafka::types::{RDKafka, RDKafkaErrorCode as Code, RDKafkaEvent, RDKafkaQueue};
use rdkafka::{ClientContext, bindings as sys};

const REQUEST_TIMEOUT_MS: i32 = 3000;

pub struct Event(*mut RDKafkaEvent);

impl Event {
    /// # Safety
    /// `queue` is alive, and its client outlives the result.
    pub unsafe fn poll(queue: *mut RDKafkaQueue, timeout_ms: i32) -> Option<Self> {
        // SAFETY: the caller guarantees that the queue is alive.
        let event = unsafe { sys::rd_kafka_queue_poll(queue, timeout_ms) };
        (!event.is_null()).then(|| Self(event))
    }

    pub fn as_ptr(&self) -> *mut RDKafkaEvent {
        self.0
    }

    pub fn code(&self) -> Code {
        // SAFETY: the event is alive.
        unsafe { sys::rd_kafka_event_error(self.0) }.into()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is owned, and is not used again.
        unsafe { sys::rd_kafka_event_destroy(self.0) };
    }
}

/// Sends one admin request, and waits for its answer. `send` is given the queue that the answer must go to.
pub fn request<C: ClientContext, T>(
    client: &Client<C>,
    send: impl FnOnce(*mut RDKafka, *mut RDKafkaQueue),
    read: impl FnOnce(&Event) -> Result<T, Code>,
) -> Result<T, Code> {
    // SAFETY: the client is borrowed, and the queue is made and destroyed here.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        send(client.native_ptr(), queue);
        let answer = match Event::poll(queue, REQUEST_TIMEOUT_MS) {
            None => Err(Code::OperationTimedOut),
            Some(event) if event.code() == Code::NoError => read(&event),
            Some(event) => Err(event.code()),
        };
        sys::rd_kafka_queue_destroy(queue);
        answer
    }
}

/// # Safety
/// `text` is null, or is a C string that outlives the result.
pub unsafe fn text<'a>(text: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller guarantees that it is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
}
