//! The sink's keys.

use ferrule_lib_common::settings::{choice, flag, text};
use ferrule_lib_http::LOG_ANSWERS;
use ferrule_sdk::prelude::*;

pub const URL: &str = "http.url";
pub const METHOD: &str = "http.method";
pub const HEADER_PREFIX: &str = "http.header.";
pub const TOMBSTONES: &str = "http.tombstones";
pub const FORMAT: &str = "http.body.format";
pub const BATCH_SIZE: &str = "http.batch.size";
pub const MAX_BODY_BYTES: &str = "http.body.max.bytes";
pub const TOKEN: &str = "http.auth.token";
pub const TOKEN_HEADER: &str = "http.auth.token.header";
pub const USER: &str = "http.auth.user";
pub const PASSWORD: &str = "http.auth.password";
pub const TIMEOUT: &str = "http.timeout.ms";
pub const REJECT_STATUSES: &str = "http.reject.statuses";
pub const MAX_REFUSALS: &str = "http.reject.max.in.a.row";

pub fn keys() -> Vec<Key> {
    let int = |name, about| Key::new(name, KeyType::Int, about);
    let url = "Its path and query may hold ${topic}, ${partition}, ${offset}, ${timestamp}, ${key}, ${key.FIELD}, \
        ${value.FIELD} and ${header.NAME}. So may the value of each http.header.NAME.";
    let formats = "A batch as a JSON array or as lines of JSON, or one value as JSON or as its own text or bytes.";
    vec![
        text("http.header.*", "A header of each request."),
        text(URL, url).required().grants(Grant::Url(Vec::new())),
        choice(METHOD, &["POST", "PUT", "PATCH"], "How values are sent."),
        choice(TOMBSTONES, &["reject", "skip", "delete"], "What becomes of a record whose value is null."),
        choice(FORMAT, &["json-array", "json-lines", "json", "raw"], formats),
        int(BATCH_SIZE, "The most records in one request.").default(100).between(1, 10_000),
        int(MAX_BODY_BYTES, "The largest body. A record that alone is larger is rejected.")
            .default(4 << 20)
            .between(16, 32 << 20),
        Key::new(TOKEN, KeyType::Password, "A token, which is sent as a bearer token."),
        text(TOKEN_HEADER, "A header, such as X-API-Key, that carries the bare token instead."),
        text(USER, "The user for basic authentication."),
        Key::new(PASSWORD, KeyType::Password, "The password for basic authentication."),
        int(TIMEOUT, "How long one request may take.").default(30_000).between(1, 240_000),
        Key::new(REJECT_STATUSES, KeyType::List, "The statuses that make a record a bad record.")
            .default("400,409,413,422"),
        int(MAX_REFUSALS, "The task fails when more records than this are refused in a row.").default(20).at_least(0),
        flag(LOG_ANSWERS, false, "Whether errors quote the endpoint's message, which may repeat a record."),
    ]
}

/// The problem never quotes the value, which may hold a secret.
pub fn invalid(key: &str, remedy: &str) -> Problem {
    Problem::new(key, format!("{key} is not valid. {remedy}"))
}

pub fn check_header(key: &str, name: &str, value: &str) -> Result<(), Problem> {
    let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match &*name.to_ascii_lowercase() {
        _ if !is_word => Err(invalid(key, "A header's name has letters, digits, '-', '_' and '.'")),
        "host" | "connection" | "content-length" | "transfer-encoding" => Err(invalid(key, "The worker sets it")),
        _ if value.trim().contains(char::is_control) => Err(invalid(key, "A header holds no control characters")),
        _ => Ok(()),
    }
}
