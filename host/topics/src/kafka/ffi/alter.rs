//! Changes the settings of a topic. The call blocks.

use std::ffi::CString;
use std::ptr::null;

use rdkafka::client::Client;
use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaResourceType, RDKafkaRespErr};
use rdkafka::{ClientContext, bindings as sys};

use super::event::{Event, request, text};

/// A setting with no value goes back to its default. The inner error is the broker's refusal.
pub fn alter_topic<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    changes: &[(String, Option<String>)],
) -> Result<Result<(), String>, Code> {
    use sys::rd_kafka_AlterConfigOpType_t::{RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET};
    let c_text = |text: &str| CString::new(text).map_err(|_| Code::InvalidConfig);
    let topic = c_text(topic)?;
    let changes = changes.iter().map(|(name, value)| Ok((c_text(name)?, value.as_deref().map(c_text).transpose()?)));
    let changes = changes.collect::<Result<Vec<_>, Code>>()?;
    // SAFETY: librdkafka copies the texts and the resource, which is destroyed once, as is each error.
    let send = |client, queue| unsafe {
        let mut resource =
            sys::rd_kafka_ConfigResource_new(RDKafkaResourceType::RD_KAFKA_RESOURCE_TOPIC, topic.as_ptr());
        for (name, value) in &changes {
            let (operation, value) = match value {
                Some(value) => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET, value.as_ptr()),
                None => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, null()),
            };
            let error = sys::rd_kafka_ConfigResource_add_incremental_config(resource, name.as_ptr(), operation, value);
            sys::rd_kafka_error_destroy(error);
        }
        sys::rd_kafka_IncrementalAlterConfigs(client, &mut resource, 1, null(), queue);
        sys::rd_kafka_ConfigResource_destroy(resource);
    };
    // SAFETY: the event answers that request.
    request(client, send, |event| Ok(unsafe { read_refusal(event) }.map_or(Ok(()), Err)))
}

/// # Safety
/// `event` is the result of an incremental change of configs.
unsafe fn read_refusal(event: &Event) -> Option<String> {
    // SAFETY: every pointer comes from the event, and is checked for null where librdkafka allows one.
    unsafe {
        let mut count = 0;
        let resources = sys::rd_kafka_IncrementalAlterConfigs_result_resources(event.as_ptr(), &mut count);
        let resource = (count > 0).then(|| *resources)?;
        let error = sys::rd_kafka_ConfigResource_error(resource);
        let reason = text(sys::rd_kafka_ConfigResource_error_string(resource));
        let reason = reason.map_or_else(|| Code::from(error).to_string(), Into::into);
        (error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).then_some(reason)
    }
}
