//! A record that is ready to be added to its objects.

use std::rc::Rc;

use ferrule_lib_common::values::plain_text;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::formats::Layout;
use crate::rows::{put, put_array};

pub struct Prepared {
    pub folder: Rc<str>,
    pub time: Option<i64>,
    /// The layout of the value, the key and the headers, each with the end of its bytes.
    pub parts: [Option<(Rc<Layout>, usize)>; 3],
}

pub fn headers_schema() -> SchemaRef {
    let header =
        Schema::structure([("key", Schema::new(Type::String)), ("value", Schema::new(Type::String).optional())]);
    Schema::new(Type::Array(header.into())).into()
}

pub fn packed_headers(record: SinkRecord<'_>) -> Result<Vec<u8>> {
    let mut packed = Vec::new();
    put_array(&mut packed, record.headers().len());
    for (name, value) in record.headers() {
        put_array(&mut packed, 2);
        put(&mut packed, Item::String(&String::from_utf8_lossy(name)));
        match value.is_null() {
            true => put(&mut packed, Item::Null),
            false => put(&mut packed, Item::String(&plain_text(value)?)),
        }
    }
    Ok(packed)
}
