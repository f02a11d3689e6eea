//! Debezium's `file` channel. Debezium empties the file before it acts, and so loses what it cannot parse.

use std::convert::Infallible;
use std::io;

use serde_json::{Deserializer, Value as Json};

use super::{RETRY_DELAY, deliver};
use crate::context::Context;

const MAX_FILE_BYTES: u64 = 1 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Finds the first JSON object that starts a line and has a type. Any other text is passed over, and stays in the file.
fn first_signal(text: &str) -> Option<&str> {
    let mut rest = text.trim_start_matches(BYTE_ORDER_MARK);
    while !rest.is_empty() {
        rest = rest.trim_start();
        let mut values = Deserializer::from_str(rest).into_iter::<Json>();
        let skipped_bytes = match values.next()? {
            Ok(value) if value["type"].is_string() => return Some(&rest[..values.byte_offset()]),
            Ok(_) => values.byte_offset(),
            // The writer has not finished.
            Err(error) if error.is_eof() => return None,
            // The lines up to the mistake belong to one signal, and an object inside that is not another.
            Err(error) => rest.split_inclusive('\n').take((error.line() - 1).max(1)).map(str::len).sum(),
        };
        rest = &rest[skipped_bytes..];
    }
    None
}

fn is_blank(text: &str) -> bool {
    text.trim_start_matches(BYTE_ORDER_MARK).trim().is_empty()
}

fn read(path: &str) -> io::Result<String> {
    match std::fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Ok(file) if !file.is_file() || file.len() > MAX_FILE_BYTES => {
            Err(io::Error::other(format!("it is not a regular file of at most {MAX_FILE_BYTES} bytes")))
        }
        _ => std::fs::read_to_string(path),
    }
}

/// Takes one signal, and returns whether there was one.
async fn take_signal(context: &Context, path: &str) -> io::Result<bool> {
    let text = read(path)?;
    let Some(signal) = first_signal(&text) else {
        let not_a_signal = || io::Error::other("it has text that is no signal. Each must be a JSON object with a type");
        return if is_blank(&text) { Ok(false) } else { Err(not_a_signal()) };
    };
    // A signal that could not be removed would be taken again and again.
    std::fs::OpenOptions::new().write(true).open(path)?;
    deliver(context, signal.as_bytes(), &format!("in {path}")).await;
    // More may have been appended in the meantime.
    let rest = read(path)?.replacen(signal, "", 1);
    std::fs::write(path, if is_blank(&rest) { "" } else { &rest })?;
    Ok(true)
}

pub async fn follow(context: &Context, path: &str) -> Infallible {
    let mut last_error = None;
    loop {
        match take_signal(context, path).await.map_err(|error| error.to_string()) {
            Ok(true) => continue,
            Ok(false) => last_error = None,
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!("the signal file {path}: {}", last_error.insert(error)),
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::first_signal;

    #[test]
    fn a_signal_is_found_however_the_file_was_saved() {
        let signal = "{\"type\": \"log\",\r\n  \"data\": {\"type\": \"inner\"}}";
        for before in ["", "\u{feff}", "\r\n\r\n  ", "# a note\n", "{\"id\": 1}\n", "{\"type\": \"broken\"\n"] {
            assert_eq!(first_signal(&format!("{before}{signal}\r\n{{\"type\": \"next\"}}")), Some(signal), "{before}");
        }
        for unfinished in ["", " \n", "{\"type\": \"log\", \"data\":\n{\"type\": \"inner\"}\n", "words"] {
            assert_eq!(first_signal(unfinished), None, "{unfinished}");
        }
    }
}
