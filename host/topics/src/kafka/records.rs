//! Taking fetched records from librdkafka.

use std::ffi::{CStr, CString};

use ferrule_model::Datum;
use ferrule_model::plugin::TopicPartition;
use rdkafka::bindings as sys;
use rdkafka::types::{RDKafka, RDKafkaErrorCode, RDKafkaMessage, RDKafkaRespErr};

use super::wakeup::Wakeup;
use crate::Fetched;

const AT_ONCE: usize = 32;

/// A queue for records alone. Unlike the one with the group's events, it can be read in batches,
/// which costs much less than a poll for each record.
pub struct RecordQueue {
    pub wakeup: Wakeup,
}

impl RecordQueue {
    /// # Safety
    /// `client` outlives the result.
    pub unsafe fn new(client: *mut RDKafka) -> Self {
        // SAFETY: the handle is new, and the caller vouches for the client.
        Self { wakeup: unsafe { Wakeup::new(sys::rd_kafka_queue_new(client)) } }
    }

    /// Call before the partition is assigned.
    ///
    /// # Safety
    /// `client` is the one that this was made for.
    pub unsafe fn receive_from(&self, client: *mut RDKafka, at: &TopicPartition) {
        let Ok(topic) = CString::new(at.topic.as_str()) else { return };
        // SAFETY: the partition's handle is released once, and the forwarding outlasts it.
        unsafe {
            let partition = sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), at.partition);
            if !partition.is_null() {
                sys::rd_kafka_queue_forward(partition, self.wakeup.queue());
                sys::rd_kafka_queue_destroy(partition);
            }
        }
    }

    /// Takes what is queued, without waiting. `on_error` is given each error, with librdkafka's words for it
    /// and the place that it is about.
    pub fn drain<E>(
        &self,
        max_records: usize,
        mut on_error: impl FnMut(RDKafkaErrorCode, &str, Option<(TopicPartition, i64)>) -> Result<(), E>,
    ) -> Result<Fetched, E> {
        let (mut fetched, mut outcome, mut messages) = (Fetched::default(), Ok(()), [std::ptr::null_mut(); AT_ONCE]);
        while outcome.is_ok() && !fetched.is_full(max_records) {
            let wanted = AT_ONCE.min(max_records - fetched.batch.len());
            // SAFETY: there is room for `wanted` messages.
            let count =
                unsafe { sys::rd_kafka_consume_batch_queue(self.wakeup.queue(), 0, messages.as_mut_ptr(), wanted) };
            if count <= 0 {
                break;
            } else if count as usize == AT_ONCE && fetched.batch.len() == AT_ONCE {
                fetched.reserve_like(max_records, AT_ONCE);
            }
            for &message in &messages[..count as usize] {
                // SAFETY: each message is ours, and is destroyed once, after its last use.
                unsafe {
                    match RDKafkaErrorCode::from((*message).err) {
                        RDKafkaErrorCode::NoError => {
                            if let Err(reason) = add_message(message, &mut fetched) {
                                outcome = outcome.and_then(|()| on_error(RDKafkaErrorCode::BadMessage, &reason, None));
                            }
                        }
                        code => {
                            let reason = CStr::from_ptr(sys::rd_kafka_message_errstr(message)).to_string_lossy();
                            let RDKafkaMessage { rkt, partition, offset, .. } = *message;
                            let topic = (!rkt.is_null())
                                .then(|| CStr::from_ptr(sys::rd_kafka_topic_name(rkt)).to_string_lossy());
                            let place = topic.map(|topic| (TopicPartition { topic: topic.into(), partition }, offset));
                            outcome = outcome.and_then(|()| on_error(code, &reason, place));
                        }
                    }
                    sys::rd_kafka_message_destroy(message);
                }
            }
        }
        outcome.map(|()| fetched)
    }
}

/// Reads the message itself, since rust-rdkafka panics on a header name that is not UTF-8.
///
/// # Safety
/// `message` is a live record, and no error.
#[inline]
pub unsafe fn add_message(message: *mut RDKafkaMessage, fetched: &mut Fetched) -> Result<(), String> {
    let batch = &mut fetched.batch;
    // SAFETY: all that is read belongs to the message. Names are C strings, and bytes are sized or null.
    unsafe {
        let bytes = |at: *const std::ffi::c_void, len| {
            Datum::from((!at.is_null()).then(|| std::slice::from_raw_parts(at.cast(), len)))
        };
        let RDKafkaMessage { rkt, partition, payload, len, key, key_len, offset, .. } = *message;
        let (key, value) = (batch.add_datum(bytes(key, key_len)), batch.add_datum(bytes(payload, len)));
        let topic = CStr::from_ptr(sys::rd_kafka_topic_name(rkt));
        let record = match batch.topics.last().is_some_and(|last| last.as_bytes() == topic.to_bytes()) {
            true => batch.push_numbered(batch.topics.len() as u32 - 1, key, value),
            false => batch.push(&topic.to_string_lossy(), key, value),
        };
        (record.partition, record.timestamp) =
            (partition, sys::rd_kafka_message_timestamp(message, std::ptr::null_mut()));
        fetched.offsets.push(offset);

        let mut headers = std::ptr::null_mut();
        match sys::rd_kafka_message_headers(message, &mut headers) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {}
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => return Ok(()),
            _ => {
                return Err(format!(
                    "the record at offset {offset} of {}-{partition} has damaged headers, or more than 100000. To go on without it, move the offset past it",
                    topic.to_string_lossy()
                ));
            }
        }
        for index in 0..sys::rd_kafka_header_cnt(headers) {
            let (mut name, mut value, mut len) = (std::ptr::null(), std::ptr::null(), 0);
            sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len);
            let value = batch.add_datum(bytes(value, len));
            batch.push_header(CStr::from_ptr(name).to_bytes(), value);
        }
    }
    Ok(())
}
