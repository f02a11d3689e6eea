//! Fuzzes the readers of BSON and of Extended JSON.

use ferrule_lib_bson::{Document, Item, JsonWriter, Layout, Mode, Raw, parse_document};

pub fn run(input: &[u8]) {
    if let Ok(raw) = Raw::new(input) {
        write_as_json(raw);
        if let Ok(document) = Document::read(raw) {
            check_round_trip(&document);
        }
    }
    if let Ok(Ok(document)) = str::from_utf8(input).map(parse_document) {
        check_round_trip(&document);
    }
}

/// An error is a fine answer to damaged bytes, but text that is not JSON is not.
fn write_as_json(raw: Raw<'_>) {
    for mode in [Mode::Legacy, Mode::Relaxed, Mode::Canonical] {
        let writer = JsonWriter { mode, layout: Layout::Compact, has_java_faults: false };
        let mut text = Vec::new();
        if writer.write(Item::Document(raw), &mut text).is_ok() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&text).unwrap();
        }
    }
}

fn check_round_trip(document: &Document) {
    let Ok(bytes) = document.to_bytes() else { return };
    let Ok(again) = Document::read(Raw::new(&bytes).unwrap()) else { return };
    assert_eq!(again.to_bytes().unwrap(), bytes);
}
