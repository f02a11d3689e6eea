use rdkafka::client::Client;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, bindings as sys};

use super::event::text;

/// A step that runs out of time fails as retriable, and calling it again resumes it.
const STEP_TIMEOUT_MS: i32 = 3000;

#[derive(Clone, Copy)]
pub enum TransactionStep {
    Init,
    Begin,
    Commit,
    Abort,
}

pub struct TransactionError {
    pub code: RDKafkaErrorCode,
    pub reason: String,
    pub is_retriable: bool,
}

/// This call blocks.
pub fn run_transaction_step<C: ClientContext>(
    producer: &Client<C>,
    step: TransactionStep,
) -> Result<(), TransactionError> {
    let client = producer.native_ptr();
    // SAFETY: the client is borrowed. The error is owned, and is destroyed after its last use.
    unsafe {
        let error = match step {
            TransactionStep::Init => sys::rd_kafka_init_transactions(client, STEP_TIMEOUT_MS),
            TransactionStep::Begin => sys::rd_kafka_begin_transaction(client),
            TransactionStep::Commit => sys::rd_kafka_commit_transaction(client, STEP_TIMEOUT_MS),
            TransactionStep::Abort => sys::rd_kafka_abort_transaction(client, STEP_TIMEOUT_MS),
        };
        if error.is_null() {
            return Ok(());
        }
        let failure = TransactionError {
            code: sys::rd_kafka_error_code(error).into(),
            reason: text(sys::rd_kafka_error_string(error)).unwrap_or_default().into_owned(),
            is_retriable: sys::rd_kafka_error_is_retriable(error) != 0,
        };
        sys::rd_kafka_error_destroy(error);
        Err(failure)
    }
}
