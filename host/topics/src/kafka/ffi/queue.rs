//! A librdkafka queue that a tokio task can wait on, so that no thread has to poll it.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use ferrule_model::plugin::TopicPartition;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::types::{RDKafka, RDKafkaQueue};
use rdkafka::{ClientContext, bindings as sys};
use tokio::sync::Notify;

/// The owner of a librdkafka client.
pub trait AsClient: Send + Sync + 'static {
    type Context: ClientContext;

    fn as_client(&self) -> &Client<Self::Context>;
}

impl<C: ClientContext + 'static> AsClient for Client<C> {
    type Context = C;

    fn as_client(&self) -> &Client<C> {
        self
    }
}

impl<C: ConsumerContext + 'static> AsClient for BaseConsumer<C> {
    type Context = C;

    fn as_client(&self) -> &Client<C> {
        self.client()
    }
}

/// A queue keeps its client alive. Dropping a client blocks, so a queue should not hold the last handle on one.
pub struct Queue {
    pub(super) handle: *mut RDKafkaQueue,
    client: *mut RDKafka,
    /// This is boxed because librdkafka holds its address.
    notify: Box<Notify>,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: librdkafka's queues and clients may be used from any thread.
unsafe impl Send for Queue {}
// SAFETY: the same holds for use from several threads at once.
unsafe impl Sync for Queue {}

unsafe extern "C" fn wake(_: *mut RDKafka, notify: *mut c_void) {
    // SAFETY: `drop` removes this callback, under the queue's lock, before the box is freed.
    unsafe { &*notify.cast::<Notify>() }.notify_one();
}

impl Queue {
    /// Makes an empty queue, to which partitions can be forwarded.
    pub fn new(owner: &Arc<impl AsClient>) -> Self {
        Self::open(owner, sys::rd_kafka_queue_new)
    }

    /// Gives the queue of a consumer's rebalances and errors.
    pub fn of_consumer(owner: &Arc<impl AsClient>) -> Self {
        Self::open(owner, sys::rd_kafka_queue_get_consumer)
    }

    /// Gives the queue of a producer's delivery reports and errors.
    pub(super) fn of_producer(owner: &Arc<impl AsClient>) -> Self {
        Self::open(owner, sys::rd_kafka_queue_get_main)
    }

    fn open(owner: &Arc<impl AsClient>, get: unsafe extern "C" fn(*mut RDKafka) -> *mut RDKafkaQueue) -> Self {
        let client = owner.as_client().native_ptr();
        // SAFETY: the client is alive, and each getter returns a new handle.
        let handle = unsafe { get(client) };
        assert!(!handle.is_null(), "only a consumer with a group.id has a consumer's queue");
        let notify = Box::new(Notify::new());
        // SAFETY: the box outlives the callback, which `drop` removes.
        unsafe { sys::rd_kafka_queue_cb_event_enable(handle, Some(wake), (&raw const *notify).cast_mut().cast()) };
        Self { handle, client, notify, _owner: owner.clone() }
    }

    /// Makes a partition's records arrive in this queue. Call it before the partition is assigned.
    pub fn receive_from(&self, at: &TopicPartition) {
        let Ok(topic) = CString::new(at.topic.as_str()) else { return };
        // SAFETY: the partition's handle is released once, and the forwarding outlasts it.
        unsafe {
            let partition = sys::rd_kafka_queue_get_partition(self.client, topic.as_ptr(), at.partition);
            if !partition.is_null() {
                sys::rd_kafka_queue_forward(partition, self.handle);
                sys::rd_kafka_queue_destroy(partition);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_length(self.handle) == 0 }
    }

    pub async fn non_empty(&self) {
        // librdkafka calls back only when the queue stops being empty.
        if self.is_empty() {
            self.notify.notified().await;
        } else {
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is owned, and is not used again.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.handle, None, std::ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.handle);
        }
    }
}
