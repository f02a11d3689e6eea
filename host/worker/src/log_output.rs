//! Writes the log to standard error. Each line names its connector and task, and shows none of their secrets.

use std::fmt;
use std::io::Write as _;
use std::sync::Arc;

use ferrule_config::{Loggers, logger_of};
use serde_json::json;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

pub struct LogOutput {
    pub loggers: Arc<Loggers>,
    pub json: bool,
}

#[derive(Clone, Default)]
struct Fields {
    connector: Option<String>,
    task: Option<u64>,
    logger: Option<String>,
    message: String,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "task" { self.task = Some(value) } else { self.record_debug(field, &value) }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "connector" => self.connector = Some(value.into()),
            "logger" => self.logger = Some(value.into()),
            "message" => self.message.insert_str(0, value),
            other => self.message.push_str(&format!(" {other}={value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogOutput {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id).filter(|_| fields.connector.is_some()) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let scope = context
            .event_scope(event)
            .and_then(|mut spans| spans.find_map(|span| span.extensions().get::<Fields>().cloned()));
        let mut fields = scope.unwrap_or_default();
        event.record(&mut fields);
        let level = event.metadata().level();
        let mut time = String::new();
        let _ = SystemTime.format_time(&mut Writer::new(&mut time));
        let Fields { connector, task, logger, message } = fields;
        let message = self.loggers.redact(connector.as_deref(), &message);
        let line = if self.json {
            let logger = logger.unwrap_or_else(|| logger_of(event.metadata()));
            let entry = json!({
                "time": time, "level": level.as_str(), "logger": logger,
                "connector": connector, "task": task, "message": message,
            });
            entry.to_string()
        } else {
            let task = task.map(|task| format!("|task-{task}")).unwrap_or_default();
            let scope = connector.map(|connector| format!("[{connector}{task}] ")).unwrap_or_default();
            as_one_entry(&format!("{time} {level:>5} {scope}{message}"))
        };
        let _ = std::io::stderr().write_all((line + "\n").as_bytes());
    }
}

/// Indents later lines and escapes control characters, so that no text can pass for a line of the worker's.
fn as_one_entry(text: &str) -> String {
    let mut entry = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\r' => {}
            '\n' => entry.push_str("\n\t"),
            control if control.is_control() && control != '\t' => entry.extend(control.escape_default()),
            other => entry.push(other),
        }
    }
    entry
}
