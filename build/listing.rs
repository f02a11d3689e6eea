//! Reads the list of plugins that the Rust SDK writes into a component, so that a worker starts without reading any.

use std::fs;
use std::path::Path;

use wasmparser::{Parser, Payload};

/// The SDK calls it `LISTING_SECTION`.
const SECTION: &str = "ferrule:plugins";

pub fn read(wasm: &Path) -> String {
    let component = fs::read(wasm).expect("the plugin was built");
    let listing = Parser::new(0).parse_all(&component).find_map(|payload| match payload {
        Ok(Payload::CustomSection(section)) if section.name() == SECTION => Some(section.data().to_vec()),
        _ => None,
    });
    String::from_utf8(listing.expect("a bundled plugin lists its classes")).expect("the listing is text")
}
