//! Asking HTTP servers, and what their answers mean.

use ferrule_sdk::http::{self, Request, Response};
use ferrule_sdk::model::config::HIDDEN;
use ferrule_sdk::prelude::*;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Never quotes the URL, which may hold a secret.
pub fn check_url(key: &str, url: &str) -> Result<(), Problem> {
    let is_web =
        url.split_once("://").is_some_and(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "http" | "https"));
    is_web.then_some(()).ok_or_else(|| Problem::new(key, format!("{key} must start with http:// or https://")))
}

/// A null body makes it a GET.
pub fn send(url: &str, headers: &[(String, String)], body: &Json, timeout: Duration) -> Result<Response> {
    let (method, body) = if body.is_null() { ("GET", Vec::new()) } else { ("POST", body.to_string().into()) };
    let headers = [headers, &[("content-type".into(), "application/json".into())]].concat();
    Ok(http::send(Request { method: method.into(), url: url.into(), headers, body }, timeout)?)
}

pub fn may_pass(status: u16) -> bool {
    matches!(status, 408 | 425 | 429 | 500..)
}

/// In seconds or as a date, and at most an hour.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let (_, text) = response.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("retry-after"))?;
    let until = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let seconds =
        text.trim().parse().ok().or_else(|| Some((until()?.as_millisecond() - runtime::now_ms()) as f64 / 1000.0))?;
    Some(Duration::try_from_secs_f64(seconds).ok()?.min(MAX_RETRY_AFTER))
}

/// Says that the fault may lie in one of the items.
pub fn blames_the_body(status: u16) -> bool {
    matches!(status, 400 | 413 | 422)
}

/// The status, with the server's own words. The rest of its answer may quote the request.
pub fn complaint(response: &Response) -> String {
    complaint_without(response, &[])
}

/// For a server whose own words may repeat one of these.
pub fn complaint_without(response: &Response, secrets: &[String]) -> String {
    let hide = |words: &str| secrets.iter().fold(words.to_owned(), |words, secret| words.replace(secret, HIDDEN));
    let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
    let places = [&body["error"]["message"], &body["message"], &body["error"], &body["detail"]];
    let words = places.into_iter().find_map(Json::as_str).map(|words| format!(" ({:.300})", hide(words)));
    format!("{}{}", response.status, words.unwrap_or_default())
}
