//! Takes fetched records from librdkafka, many in one call.

use std::ffi::CStr;

use ferrule_model::Datum;
use ferrule_model::plugin::TopicPartition;
use rdkafka::bindings as sys;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaMessage, RDKafkaRespErr};

use super::event::text;
use super::queue::Queue;
use crate::api::Fetched;

const MESSAGES_PER_CALL: usize = 32;

/// An error that librdkafka has put among the records.
pub struct FetchError {
    pub code: RDKafkaErrorCode,
    pub reason: String,
    pub position: Option<(TopicPartition, i64)>,
}

impl Queue {
    /// Takes the queued records without waiting, and stops at the first error that `on_error` returns.
    ///
    /// The queue must hold no rebalances, since librdkafka cannot read those in batches.
    pub fn drain<E>(
        &self,
        max_records: usize,
        mut on_error: impl FnMut(FetchError) -> Result<(), E>,
    ) -> Result<Fetched, E> {
        let mut fetched = Fetched::default();
        let mut outcome = Ok(());
        let mut messages = [std::ptr::null_mut(); MESSAGES_PER_CALL];
        while outcome.is_ok() && !fetched.is_full(max_records) {
            let wanted = MESSAGES_PER_CALL.min(max_records - fetched.batch.len());
            // SAFETY: there is room for `wanted` messages.
            let count = unsafe { sys::rd_kafka_consume_batch_queue(self.handle, 0, messages.as_mut_ptr(), wanted) };
            if count <= 0 {
                break;
            }
            // Two full calls in a row show a backlog.
            if count as usize == MESSAGES_PER_CALL && fetched.batch.len() == MESSAGES_PER_CALL {
                fetched.reserve_like(max_records, MESSAGES_PER_CALL);
            }
            for &message in &messages[..count as usize] {
                // SAFETY: the message is owned, and is not used again.
                if let Err(error) = unsafe { take_message(message, &mut fetched) }
                    && outcome.is_ok()
                {
                    outcome = on_error(error);
                }
            }
        }
        outcome.map(|()| fetched)
    }
}

pub fn append_message(message: &BorrowedMessage<'_>, fetched: &mut Fetched) -> Result<(), String> {
    // SAFETY: rust-rdkafka gives out only live messages that are records.
    unsafe { append_record(message.ptr(), fetched) }
}

/// # Safety
/// The caller owns `message`, which this destroys.
#[inline]
unsafe fn take_message(message: *mut RDKafkaMessage, fetched: &mut Fetched) -> Result<(), FetchError> {
    // SAFETY: the message is destroyed after its last use, and its texts are copied.
    unsafe {
        let RDKafkaMessage { err, rkt, partition, offset, .. } = *message;
        let outcome = if err == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            let damaged = |reason| FetchError { code: RDKafkaErrorCode::BadMessage, reason, position: None };
            append_record(message, fetched).map_err(damaged)
        } else {
            let reason = text(sys::rd_kafka_message_errstr(message)).unwrap_or_default().into_owned();
            let topic = if rkt.is_null() { None } else { text(sys::rd_kafka_topic_name(rkt)) };
            let position = topic.map(|topic| (TopicPartition { topic: topic.into(), partition }, offset));
            Err(FetchError { code: err.into(), reason, position })
        };
        sys::rd_kafka_message_destroy(message);
        outcome
    }
}

/// Reads the message's fields directly, since rust-rdkafka panics on a header name that is not UTF-8.
///
/// # Safety
/// `message` is alive, and is a record and not an error.
#[inline]
unsafe fn append_record(message: *mut RDKafkaMessage, fetched: &mut Fetched) -> Result<(), String> {
    let batch = &mut fetched.batch;
    // SAFETY: all that is read belongs to the message. Names are C strings, and bytes are sized or null.
    unsafe {
        let bytes = |at: *const std::ffi::c_void, len| {
            Datum::from((!at.is_null()).then(|| std::slice::from_raw_parts(at.cast(), len)))
        };
        let RDKafkaMessage { rkt, partition, payload, len, key, key_len, offset, .. } = *message;
        let key = batch.add_datum(bytes(key, key_len));
        let value = batch.add_datum(bytes(payload, len));
        let topic = CStr::from_ptr(sys::rd_kafka_topic_name(rkt));
        let record = if batch.topics.last().is_some_and(|last| last.as_bytes() == topic.to_bytes()) {
            batch.push_numbered(batch.topics.len() as u32 - 1, key, value)
        } else {
            batch.push(&topic.to_string_lossy(), key, value)
        };
        record.partition = partition;
        record.timestamp = sys::rd_kafka_message_timestamp(message, std::ptr::null_mut());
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
            let mut name = std::ptr::null();
            let mut value = std::ptr::null();
            let mut len = 0;
            sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len);
            let value = batch.add_datum(bytes(value, len));
            batch.push_header(CStr::from_ptr(name).to_bytes(), value);
        }
    }
    Ok(())
}
