//! The headers that say which connector a record is from.

use ferrule_sdk::{CommonHeaders, runtime};

use crate::settings::EventRules;

pub fn new_run_id() -> String {
    let mut random = [0; 10];
    getrandom::fill(&mut random).expect("the worker has random bytes");
    uuid::Builder::from_unix_timestamp_millis(runtime::now_ms() as u64, &random).into_uuid().to_string()
}

pub fn context_headers(rules: &EventRules, run_id: &str) -> CommonHeaders {
    let headers = [
        ("connectorLogicalName", rules.prefix.as_str()),
        ("taskId", "0"),
        ("connectorName", rules.connector),
        ("runId", run_id),
    ];
    let headers = if rules.has_context_headers { &headers[..] } else { &[] };
    CommonHeaders::new(headers.iter().map(|&(name, value)| (format!("__debezium.context.{name}"), value.into())))
}
