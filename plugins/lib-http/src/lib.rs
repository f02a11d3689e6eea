//! Sends requests to HTTP servers, and classifies their responses.

use ferrule_sdk::http::{self, Request, Response};
use ferrule_sdk::model::config::HIDDEN;
use ferrule_sdk::prelude::*;

/// The key that lets errors quote a server's message, which may repeat a record.
pub const LOG_ANSWERS: &str = "log.answers";
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The problem never quotes the URL, which may hold a secret.
pub fn check_url(key: &str, url: &str) -> Result<(), Problem> {
    match url.split_once("://") {
        Some((scheme, _)) if matches!(&*scheme.to_ascii_lowercase(), "http" | "https") => Ok(()),
        _ => Err(Problem::new(key, format!("{key} must start with http:// or https://"))),
    }
}

/// Sends a POST, or a GET if the body is null.
pub fn send_json(url: &str, headers: &[(String, String)], body: &Json, timeout: Duration) -> Result<Response> {
    let (method, body) = if body.is_null() { ("GET", Vec::new()) } else { ("POST", body.to_string().into()) };
    let headers = [headers, &[("content-type".into(), "application/json".into())]].concat();
    Ok(http::send(Request { method: method.into(), url: url.into(), headers, body }, timeout)?)
}

pub fn is_retriable(status: u16) -> bool {
    matches!(status, 408 | 425 | 429 | 500..)
}

/// Whether the status says that the request's body is at fault, and so perhaps only one of its items.
pub fn is_bad_body(status: u16) -> bool {
    matches!(status, 400 | 413 | 422)
}

/// Reads `Retry-After`, as seconds or as a date. The result is at most an hour.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let (_, text) = response.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("retry-after"))?;
    let until = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let seconds =
        text.trim().parse().ok().or_else(|| Some((until()?.as_millisecond() - runtime::now_ms()) as f64 / 1000.0))?;
    Some(Duration::try_from_secs_f64(seconds).ok()?.min(MAX_RETRY_AFTER))
}

/// Describes a response without any of the server's words.
pub fn status_only(response: &Response) -> String {
    format!("{} ({LOG_ANSWERS}=true shows its message)", response.status)
}

/// Describes a response with the server's message, in which `secrets` are hidden.
/// The rest of the body is left out, since it may quote the request.
pub fn status_and_message(response: &Response, secrets: &[String]) -> String {
    let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
    let candidates = [&body["error"]["message"], &body["message"], &body["error"], &body["detail"]];
    let Some(message) = candidates.into_iter().find_map(Json::as_str) else { return response.status.to_string() };
    let message = secrets.iter().fold(message.to_owned(), |message, secret| message.replace(secret, HIDDEN));
    format!("{} ({message:.300})", response.status)
}
