//! The targets of one libFuzzer program. `FUZZ_TARGET` picks one, and `fuzz/run` has the limits.

mod avro;
mod batch;
mod bson;
mod capture;
mod converters;
mod embedded;
mod expression;
mod heap;
mod journal;
mod json;
mod json_schema;
mod log;
mod mysql;
mod postgres;
mod protobuf;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

// The files that `embedded` and `journal` borrow expect these names.
extern crate self as ferrule_store;
use embedded::substitutes::{self as api, self as error, sync_folder};

pub static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match env::var("FUZZ_TARGET").as_deref() {
    Ok("avro") => avro::run,
    Ok("batch") => batch::run,
    Ok("binlog") => mysql::binlog,
    Ok("bson") => bson::run,
    Ok("ddl") => mysql::ddl,
    Ok("expression") => expression::run,
    Ok("journal") => journal::run,
    Ok("json") => json::run,
    Ok("json-schema") => json_schema::run,
    Ok("log") => log::run,
    Ok("pgoutput") => postgres::run,
    Ok("protobuf") => protobuf::run,
    _ => panic!("set FUZZ_TARGET to the name of a folder in fuzz/seeds"),
});

/// An input is a byte that picks the settings, and parts between separators. Unlike lengths, those survive an insertion.
fn split(input: &[u8]) -> (u8, Vec<&[u8]>) {
    const SEPARATOR: &[u8] = b"\n~~\n";
    let (choice, rest) = input.split_first().unwrap_or((&0, &[]));
    let mut parts = Vec::new();
    let mut start = 0;
    for end in memchr::memmem::find_iter(rest, SEPARATOR).chain([rest.len()]) {
        parts.push(&rest[start..end]);
        start = end + SEPARATOR.len();
    }
    (*choice, parts)
}

fn empty_folder() -> PathBuf {
    let parent = env::var_os("FUZZ_FOLDER").map_or_else(env::temp_dir, PathBuf::from);
    let folder = parent.join(format!("ferrule-fuzz-{}", std::process::id()));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    folder
}

/// Each three bytes of `orders` change, cut or lengthen the file at some place.
fn damage(file: &mut Vec<u8>, orders: &[u8]) {
    for [high, low, change] in orders.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([*high, *low])) % (file.len() + 1);
        match (change, file.get_mut(at)) {
            (0, _) => file.truncate(at),
            (_, Some(byte)) => *byte ^= change,
            (_, None) => file.resize(at + usize::from(*change), 0),
        }
    }
}
