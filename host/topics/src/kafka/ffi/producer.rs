//! A producer whose delivery reports are read a request at a time.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafka, RDKafkaConf, RDKafkaErrorCode, RDKafkaMessage, RDKafkaRespErr, RDKafkaType};
use rdkafka::{ClientConfig, ClientContext, bindings as sys};

use super::event::{Event, text};
use super::queue::Queue;
use crate::client::RoundTrips;
use crate::kafka::client::Context;

const INTERCEPTOR: &CStr = c"ferrule";
const PRODUCE_API_KEY: i16 = 0;
const SYSLOG_WARNING: c_int = 4;

pub struct NativeProducer {
    pub events: Queue,
    pub client: Arc<Client<Context<()>>>,
}

/// The outcome of one record.
pub struct DeliveryReport<'a>(&'a RDKafkaMessage);

impl DeliveryReport<'_> {
    /// Gives the number that the record was queued with.
    pub fn number(&self) -> usize {
        self.0._private.addr()
    }

    /// Gives the record's partition and offset.
    pub fn outcome(&self) -> Result<(i32, i64), RDKafkaErrorCode> {
        match self.0.err {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok((self.0.partition, self.0.offset)),
            error => Err(error.into()),
        }
    }

    pub fn key_and_value_bytes(&self) -> usize {
        self.0.key_len + self.0.len
    }

    pub fn topic(&self) -> Cow<'_, str> {
        // SAFETY: a report holds its topic, whose name is a C string.
        unsafe { text(sys::rd_kafka_topic_name(self.0.rkt)) }.unwrap_or_default()
    }
}

impl NativeProducer {
    pub fn open(config: &ClientConfig, context: Context<()>) -> KafkaResult<Self> {
        let native = config.create_native_config()?;
        let round_trips = Arc::as_ptr(&context.round_trips).cast_mut().cast();
        // SAFETY: the config is owned until the client takes it.
        unsafe {
            sys::rd_kafka_conf_set_events(native.ptr(), sys::RD_KAFKA_EVENT_DR | sys::RD_KAFKA_EVENT_ERROR);
            let name = INTERCEPTOR.as_ptr();
            sys::rd_kafka_conf_interceptor_add_on_new(native.ptr(), name, Some(add_interceptor), round_trips);
        }
        let client = Arc::new(Client::new(config, native, RDKafkaType::RD_KAFKA_PRODUCER, context)?);
        Ok(Self { events: Queue::of_producer(&client), client })
    }

    /// Takes one event, if there is one. Errors and log lines go to the client's context.
    /// The reports in one event are those of one request for one partition.
    pub fn serve_event(&self, on_reports: impl FnOnce(&mut dyn Iterator<Item = DeliveryReport<'_>>)) {
        // SAFETY: `self` holds the queue and its client.
        let Some(event) = (unsafe { Event::poll(self.events.handle, 0) }) else { return };
        let context = self.client.context();
        // SAFETY: each accessor fits the event's type, and what it returns lives as long as the event.
        unsafe {
            match sys::rd_kafka_event_type(event.as_ptr()) {
                sys::RD_KAFKA_EVENT_DR => {
                    let next = || sys::rd_kafka_event_message_next(event.as_ptr()).as_ref().map(DeliveryReport);
                    on_reports(&mut std::iter::from_fn(next));
                }
                sys::RD_KAFKA_EVENT_ERROR => {
                    let reason = text(sys::rd_kafka_event_error_string(event.as_ptr())).unwrap_or_default();
                    context.error(KafkaError::Global(event.code()), reason.trim());
                }
                sys::RD_KAFKA_EVENT_LOG => {
                    let mut facility = ptr::null();
                    let mut line = ptr::null();
                    let mut level = 0;
                    sys::rd_kafka_event_log(event.as_ptr(), &mut facility, &mut line, &mut level);
                    let level = if level <= SYSLOG_WARNING { RDKafkaLogLevel::Warning } else { RDKafkaLogLevel::Debug };
                    if let Some((facility, line)) = text(facility).zip(text(line)) {
                        context.log(level, facility.trim(), line.trim());
                    }
                }
                _ => {}
            }
        }
    }

    /// Fails every record that is queued or in flight.
    pub fn purge(&self) {
        let everything = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is alive.
        unsafe { sys::rd_kafka_purge(self.client.native_ptr(), everything) };
    }
}

unsafe extern "C" fn add_interceptor(
    client: *mut RDKafka,
    _: *const RDKafkaConf,
    round_trips: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    let name = INTERCEPTOR.as_ptr();
    // SAFETY: the client is being made, which is when interceptors may be added.
    unsafe { sys::rd_kafka_interceptor_add_on_response_received(client, name, Some(time_response), round_trips) }
}

unsafe extern "C" fn time_response(
    _: *mut RDKafka,
    _: c_int,
    _: *const c_char,
    _: i32,
    api_key: i16,
    _: i16,
    _: i32,
    _: usize,
    round_trip_micros: i64,
    error: RDKafkaRespErr,
    round_trips: *mut c_void,
) -> RDKafkaRespErr {
    const OK: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
    let (OK, Ok(micros @ 1..)) = (error, u64::try_from(round_trip_micros)) else { return OK };
    // SAFETY: it belongs to the client's context, which is dropped only after the client's threads have ended.
    let round_trips = unsafe { &*round_trips.cast::<RoundTrips>() };
    round_trips.add(Duration::from_micros(micros));
    if api_key == PRODUCE_API_KEY {
        round_trips.add_for_records(Duration::from_micros(micros));
    }
    OK
}
