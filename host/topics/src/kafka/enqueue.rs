//! Handing a batch's records to librdkafka. rust-rdkafka would look the topic up again for each.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr;

use ferrule_model::Batch;
use ferrule_model::batch::{Descriptor, Encoding, Slot};
use rdkafka::bindings::{self as sys, rd_kafka_vtype_t as Tag};
use rdkafka::types::{RDKafka, RDKafkaErrorCode, RDKafkaRespErr, RDKafkaTopic};

const ANY_PARTITION: i32 = -1;

pub struct Enqueuer<'a> {
    client: *mut RDKafka,
    batch: &'a Batch,
    /// By the batch's numbers. Null until the first use.
    topics: Vec<*mut RDKafkaTopic>,
}

/// Its last error, which is kept for each thread.
fn last_error() -> RDKafkaErrorCode {
    // SAFETY: the call has no preconditions.
    unsafe { sys::rd_kafka_last_error() }.into()
}

impl<'a> Enqueuer<'a> {
    /// # Safety
    /// `client` is a producer that outlives the result.
    pub unsafe fn new(client: *mut RDKafka, batch: &'a Batch) -> Self {
        Self { client, batch, topics: vec![ptr::null_mut(); batch.topics.len()] }
    }

    #[inline]
    fn topic(&mut self, record: usize) -> Result<*mut RDKafkaTopic, RDKafkaErrorCode> {
        let number = self.batch.records[record].topic as usize;
        if self.topics[number].is_null() {
            let name = CString::new(&*self.batch.topics[number]).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
            // SAFETY: the client is alive, and the name is copied.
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
    /// Returns how many were taken, and why any was not. `first` is the number for the first one's report.
    pub fn run(&mut self, run: Range<usize>, first: usize) -> (usize, Option<RDKafkaErrorCode>) {
        let topic = match self.topic(run.start) {
            Ok(topic) => topic,
            Err(code) => return (0, Some(code)),
        };
        let message = |(record, number): (&Descriptor, usize)| {
            let ((payload, len), (key, key_len)) = (self.bytes(record.value), self.bytes(record.key));
            let (err, rkt, _private) =
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR, ptr::null_mut(), ptr::without_provenance_mut(number));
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
        let mut messages: Vec<_> = self.batch.records[run].iter().zip(first..).map(message).collect();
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
        (
            taken as usize,
            messages.iter().map(|message| message.err.into()).find(|code| *code != RDKafkaErrorCode::NoError),
        )
    }

    #[inline]
    pub fn one(&mut self, at: usize, number: usize) -> Result<(), RDKafkaErrorCode> {
        let (topic, Descriptor { partition, timestamp, key, value, headers, .. }) =
            (self.topic(at)?, self.batch.records[at]);
        let ((key, key_len), (value, value_len)) = (self.bytes(key), self.bytes(value));
        // SAFETY: each tag is followed by the types that librdkafka documents for it. It owns the list only if it succeeds.
        let code = unsafe {
            let list = sys::rd_kafka_headers_new(headers.len as usize);
            for header in &self.batch.headers[headers.range()] {
                let (name, (value, len)) = (&self.batch.data[header.name.range()], self.bytes(header.value));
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
            if code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                sys::rd_kafka_headers_destroy(list);
            }
            RDKafkaErrorCode::from(code)
        };
        if code == RDKafkaErrorCode::NoError { Ok(()) } else { Err(code) }
    }
}

impl Drop for Enqueuer<'_> {
    fn drop(&mut self) {
        for topic in self.topics.iter().filter(|topic| !topic.is_null()) {
            // SAFETY: each handle is released once, and queued messages hold their own.
            unsafe { sys::rd_kafka_topic_destroy(*topic) };
        }
    }
}
