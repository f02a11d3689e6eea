//! Answers as text. What workers, plugins and records say cannot steer the terminal.

use std::io::{ErrorKind, Write};

use comfy_table::presets::NOTHING;
use serde_json::Value;

/// Ends the program quietly if nobody reads on, as after `| head`.
pub fn line(text: impl std::fmt::Display) {
    if let Err(error) = writeln!(std::io::stdout(), "{text}") {
        let is_unread = error.kind() == ErrorKind::BrokenPipe;
        if !is_unread {
            eprintln!("error: cannot write the output: {error}");
        }
        std::process::exit((!is_unread).into());
    }
}

pub fn either(json: bool, answer: &Value, for_people: impl FnOnce(&Value)) {
    if json { line(format_args!("{answer:#}")) } else { for_people(answer) }
}

pub fn harmless(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

/// On one line. Null is a dash.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => harmless(text),
        other => harmless(&other.to_string()),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Of ms since 1970.
pub fn time(millis: &Value) -> String {
    let time = millis.as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.map_or("-".into(), |time| format!("{time:.0}"))
}

pub fn indented(message: &Value) {
    message.as_str().unwrap_or_default().lines().for_each(|part| line(format_args!("  {}", harmless(part))));
}

pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).set_header(titles).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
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
