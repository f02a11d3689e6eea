//! Prints responses as text. Control characters are escaped, so that no response can control the terminal.

use std::io::{ErrorKind, Write};

use comfy_table::presets::NOTHING;
use serde_json::Value;

use crate::remote::items;

/// Ends the program quietly if the reader has gone, as after `| head`.
pub fn line(text: impl std::fmt::Display) {
    match writeln!(std::io::stdout(), "{text}") {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            eprintln!("error: cannot write the output: {error}");
            std::process::exit(1);
        }
    }
}

pub fn json(value: &Value) {
    line(format_args!("{value:#}"));
}

pub fn escape_controls(text: &str) -> String {
    text.chars()
        .map(|character| if character.is_control() { character.escape_default().to_string() } else { character.into() })
        .collect()
}

/// Formats a value on one line. Null is a dash.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => escape_controls(text),
        other => escape_controls(&other.to_string()),
    }
}

/// Formats milliseconds since 1970.
pub fn time(millis: &Value) -> String {
    let time = millis.as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.map_or("-".into(), |time| format!("{time:.0}"))
}

pub fn indented(message: &Value) {
    for part in message.as_str().unwrap_or_default().lines() {
        line(format_args!("  {}", escape_controls(part)));
    }
}

pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).set_header(titles).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt());
}

pub fn changes(changes: &Value) {
    for change in items(changes) {
        let [key, from, to] = ["key", "from", "to"].map(|member| text(&change[member]));
        line(match (change["from"].is_null(), change["to"].is_null()) {
            (true, _) => format!("  + {key} = {to}"),
            (_, true) => format!("  - {key} = {from}"),
            _ => format!("  ~ {key} = {to} (was {from})"),
        });
    }
}
