//! Hands a batch's records to librdkafka. rust-rdkafka would look the topic up again for each.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr;

use ferrule_model::Batch;
use ferrule_model::batch::{Descriptor, Encoding, Slot};
use rdkafka::ClientContext;
use rdkafka::bindings::{self as sys, rd_kafka_vtype_t as Tag};
use rdkafka::client::Client;
use rdkafka::types::{RDKafka, RDKafkaErrorCode, RDKafkaRespErr, RDKafkaTopic};

const ANY_PARTITION: i32 = -1;

// These are in `librdkafka/wake_ups.h`. They keep their state for each thread.
unsafe extern "C" {
    safe fn ferrule_begin_batch();
    safe fn ferrule_end_batch();
}

/// The brokers' threads learn of the records when this is dropped.
pub struct Enqueuer<'a> {
    client: *mut RDKafka,
    batch: &'a Batch,
    /// The handles are in the order of the batch's topics, and are null until their first use.
    topics: Vec<*mut RDKafkaTopic>,
}

/// librdkafka keeps a last error for each thread.
fn last_error() -> RDKafkaErrorCode {
    // SAFETY: the call has no preconditions.
    unsafe { sys::rd_kafka_last_error() }.into()
}

impl<'a> Enqueuer<'a> {
    pub fn new<C: ClientContext>(producer: &'a Client<C>, batch: &'a Batch) -> Self {
        ferrule_begin_batch();
        Self { client: producer.native_ptr(), batch, topics: vec![ptr::null_mut(); batch.topics.len()] }
    }

    #[inline]
    fn topic(&mut self, record: usize) -> Result<*mut RDKafkaTopic, RDKafkaErrorCode> {
        let number = self.batch.records[record].topic as usize;
        if self.topics[number].is_null() {
            let name = CString::new(&*self.batch.topics[number]).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
            // SAFETY: the client is borrowed, and the name is copied.
            self.topics[number] = unsafe { sys::rd_kafka_topic_new(self.client, name.as_ptr(), ptr::null_mut()) };
        }
        Some(self.topics[number]).filter(|topic| !topic.is_null()).ok_or_else(last_error)
    }

    /// librdkafka copies the bytes, and never writes them.
    #[inline]
    fn bytes(&self, slot: Slot) -> (*mut c_void, usize) {
        match slot.encoding {
            Encoding::Null => (ptr::null_mut(), 0),
            _ => (self.batch.data[slot.span.range()].as_ptr().cast_mut().cast(), slot.span.len as usize),
        }
    }

    /// Queues records of one topic that have only a key and a value, at a fraction of the cost of single calls.
    /// Returns how many were taken, and why any was not. Their reports are numbered from `first`.
    pub fn push_many(&mut self, records: Range<usize>, first: usize) -> (usize, Option<RDKafkaErrorCode>) {
        let topic = match self.topic(records.start) {
            Ok(topic) => topic,
            Err(code) => return (0, Some(code)),
        };
        let message = |(record, number): (&Descriptor, usize)| {
            let (payload, len) = self.bytes(record.value);
            let (key, key_len) = self.bytes(record.key);
            let err = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
            let rkt = ptr::null_mut();
            let _private = ptr::without_provenance_mut(number);
            sys::rd_kafka_message_t {
                err,
                rkt,
                partition: ANY_PARTITION,
                payload,
                len,
                key,
                key_len,
                offset: 0,
                _private,
            }
        };
        let mut messages: Vec<_> = self.batch.records[records].iter().zip(first..).map(message).collect();
        // SAFETY: the topic is alive, and the messages point into the batch.
        let taken = unsafe {
            sys::rd_kafka_produce_batch(
                topic,
                ANY_PARTITION,
                sys::RD_KAFKA_MSG_F_COPY,
                messages.as_mut_ptr(),
                messages.len() as i32,
            )
        };
        let error = messages.iter().map(|message| message.err.into()).find(|code| *code != RDKafkaErrorCode::NoError);
        (taken as usize, error)
    }

    #[inline]
    pub fn push_one(&mut self, at: usize, number: usize) -> Result<(), RDKafkaErrorCode> {
        let topic = self.topic(at)?;
        let Descriptor { partition, timestamp, key, value, headers, .. } = self.batch.records[at];
        let (key, key_len) = self.bytes(key);
        let (value, value_len) = self.bytes(value);
        // SAFETY: each tag is followed by the types that librdkafka documents for it. It owns the list only if it succeeds.
        let code = unsafe {
            let list = if headers.len == 0 { ptr::null_mut() } else { sys::rd_kafka_headers_new(headers.len as usize) };
            for header in &self.batch.headers[headers.range()] {
                let name = &self.batch.data[header.name.range()];
                let (value, len) = self.bytes(header.value);
                sys::rd_kafka_header_add(list, name.as_ptr().cast(), name.len() as isize, value, len as isize);
            }
            #[rustfmt::skip]
            let code = sys::rd_kafka_producev(
                self.client,
                Tag::RD_KAFKA_VTYPE_RKT, topic,
                Tag::RD_KAFKA_VTYPE_PARTITION, partition.max(ANY_PARTITION),
                Tag::RD_KAFKA_VTYPE_MSGFLAGS, sys::RD_KAFKA_MSG_F_COPY,
                Tag::RD_KAFKA_VTYPE_VALUE, value, value_len,
                Tag::RD_KAFKA_VTYPE_KEY, key, key_len,
                Tag::RD_KAFKA_VTYPE_OPAQUE, ptr::without_provenance_mut::<c_void>(number),
                Tag::RD_KAFKA_VTYPE_TIMESTAMP, timestamp.max(0),
                Tag::RD_KAFKA_VTYPE_HEADERS, list,
                Tag::RD_KAFKA_VTYPE_END,
            );
            if code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR && !list.is_null() {
                sys::rd_kafka_headers_destroy(list);
            }
            RDKafkaErrorCode::from(code)
        };
        if code == RDKafkaErrorCode::NoError { Ok(()) } else { Err(code) }
    }
}

impl Drop for Enqueuer<'_> {
    fn drop(&mut self) {
        ferrule_end_batch();
        for topic in self.topics.iter().filter(|topic| !topic.is_null()) {
            // SAFETY: each handle is released once, and queued messages hold their own.
            unsafe { sys::rd_kafka_topic_destroy(*topic) };
        }
    }
}
