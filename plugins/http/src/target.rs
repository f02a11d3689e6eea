//! Where a record goes: the method, and the URL and headers that it fills in.

use std::borrow::Cow;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::template::Template;
use ferrule_lib_common::values::{self, Members};
use ferrule_lib_http as web;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::body;
use crate::settings::{HEADER_PREFIX, METHOD, TOMBSTONES, URL, check_header, invalid};

/// The limit for the URL and the headers together.
const MAX_BYTES: usize = 16 << 10;
/// Only the characters that mean nothing anywhere in a URL or a header stay unescaped.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Consecutive records that have the same target can share a request.
#[derive(PartialEq)]
pub struct Target {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
}

pub struct TargetTemplate {
    method: String,
    tombstones: String,
    /// The scheme, host and port, which no record can change.
    server: String,
    segments: Vec<Template>,
    query: Template,
    headers: Vec<(String, Template)>,
}

impl TargetTemplate {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let url = config.given(URL).unwrap_or_default();
        web::check_url(URL, url)?;
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let mut pieces = path.split('/');
        let server = Vec::from_iter(pieces.by_ref().take(3)).join("/");
        if server.contains(['$', '@']) {
            return Err(invalid(URL, "The host can hold no placeholder, and a login belongs in http.auth.user"));
        }
        if url.contains(|letter: char| letter <= ' ' || matches!(letter, '\\' | '#')) {
            return Err(invalid(URL, "Percent-encode spaces, backslashes and #"));
        }
        let mut headers = Vec::new();
        for (name, value) in with_prefix(config.settings(), HEADER_PREFIX) {
            let key = format!("{HEADER_PREFIX}{name}");
            check_header(&key, &name, &value)?;
            if name.eq_ignore_ascii_case("authorization") {
                return Err(invalid(&key, "Use http.auth.token or http.auth.password, which are kept out of logs"));
            }
            headers.push((name, template(&key, value.trim())?));
        }
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            headers.push(("content-type".into(), template(HEADER_PREFIX, body::content_type(config))?));
        }
        let targets = Self {
            method: config.chosen(METHOD).to_uppercase(),
            tombstones: config.chosen(TOMBSTONES),
            server,
            segments: pieces.map(|segment| template(URL, segment)).collect::<Result<_, _>>()?,
            query: template(URL, query)?,
            headers,
        };
        if targets.tombstones == "delete" && !template(URL, url)?.names().any(|name| name.starts_with("key")) {
            return Err(invalid(TOMBSTONES, "To delete, http.url must say what, with ${key} or ${key.FIELD}"));
        }
        Ok(targets)
    }

    /// Returns `None` for a tombstone that is skipped.
    pub fn fill(&self, record: &SinkRecord) -> Result<Option<Target>> {
        let method = match &*self.tombstones {
            _ if !record.value().is_null() => &self.method,
            "skip" => return Ok(None),
            "delete" => "DELETE",
            _ => return Err(Error::bad_record(format!("it is a tombstone. Set {TOMBSTONES} to skip or delete"))),
        };
        let fill = |template: &Template| template.try_fill(|name| escaped_variable(record, name).map(Cow::from));
        let mut url = self.server.clone();
        for segment in &self.segments {
            let filled = fill(segment)?;
            // No escape helps: `%2E%2E` leads up as `..` does.
            let leads_elsewhere = matches!(&*Cow::from(percent_decode_str(&filled)), b"" | b"." | b"..");
            if leads_elsewhere && let Some(name) = segment.names().next() {
                return Err(Error::bad_record(format!("${{{name}}} makes a part of the path empty, '.' or '..'")));
            }
            url = url + "/" + &filled;
        }
        url += &fill(&self.query)?;
        let headers = self.headers.iter().map(|(name, value)| Ok((name.clone(), fill(value)?)));
        let headers = headers.collect::<Result<Vec<_>>>()?;
        check_length(url.len() + headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>())?;
        Ok(Some(Target { method: method.into(), url, headers }))
    }
}

fn template(key: &str, text: &str) -> Result<Template, Problem> {
    let template = Template::parse(text).map_err(|remedy| invalid(key, remedy))?;
    let is_known = |name: &String| match name.split_once('.') {
        Some((root, _)) => matches!(root, "key" | "value" | "header"),
        None => matches!(&**name, "topic" | "partition" | "offset" | "timestamp" | "key" | "value"),
    };
    let remedy = "A placeholder is topic, partition, offset, timestamp, key, key.FIELD, value, value.FIELD or \
        header.NAME. Write $$ for a dollar sign";
    if template.names().all(is_known) { Ok(template) } else { Err(invalid(key, remedy)) }
}

fn escaped_variable(record: &SinkRecord, name: &str) -> Result<String> {
    let missing = || Error::bad_record(format!("${{{name}}} is missing or null"));
    let (root, path) = name.split_once('.').unwrap_or((name, ""));
    let field = |of| path.split_terminator('.').try_fold(of, |of, name| Members::of(of).map(|all| all.get(name)));
    let datum = match root {
        "partition" => return Ok(record.original_partition().to_string()),
        "offset" => return Ok(record.offset().to_string()),
        "timestamp" => return record.timestamp().map(|millis| millis.to_string()).ok_or_else(missing),
        "topic" => Datum::text(record.topic()),
        "key" => field(record.key())?,
        "value" => field(record.value())?,
        _ => record.headers().filter(|(own, _)| *own == path.as_bytes()).last().ok_or_else(missing)?.1,
    };
    let text: Cow<[u8]> = match values::item(datum)? {
        Item::Null => return Err(missing()),
        Item::String(text) => text.as_bytes().into(),
        Item::Bytes(bytes) => bytes.into(),
        _ => values::json(datum)?.into_bytes().into(),
    };
    check_length(text.len())?;
    Ok(percent_encode(&text, ESCAPED).to_string())
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        return Err(Error::bad_record(format!("its URL and headers have more than {MAX_BYTES} bytes")));
    }
    Ok(())
}
