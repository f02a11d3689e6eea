//! Imports the offsets file of a standalone Kafka Connect worker: a `HashMap<byte[], byte[]>`, serialised by Java.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::Path;

use ferrule_control::partition_key;
use ferrule_store::Store;
use ferrule_task::flat_json;
use serde_json::Value;

const MAX_BYTES: u64 = 256 << 20;
const START: &[u8] = b"\xac\xed\x00\x05\x73\x72\x00\x11java.util.HashMap";
/// This is the size of the rest of the class's description, the load factor, the threshold and the number of buckets.
const HEAD_BYTES: usize = 52;
const NULL: u8 = 0x70;
const ARRAY: u8 = 0x75;
const END: u8 = 0x78;
const NEW_CLASS: u8 = 0x72;
const REFERENCE: u8 = 0x71;
const FIRST_HANDLE: usize = 0x7e_0000;

/// The offsets are listed by connector, and then by partition.
type Offsets = BTreeMap<String, BTreeMap<String, Option<String>>>;

struct ArrayReader<'a> {
    rest: &'a [u8],
    /// A later item may refer to any of these objects. One that is not an array is `None`.
    handles: Vec<Option<&'a [u8]>>,
}

impl<'a> ArrayReader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn number(&mut self) -> Option<usize> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?) as usize)
    }

    /// Reads the next array. Null is read as an empty one.
    fn array(&mut self) -> Option<&'a [u8]> {
        match self.take(1)?[0] {
            NULL => Some(&[]),
            REFERENCE => self.number()?.checked_sub(FIRST_HANDLE).and_then(|at| *self.handles.get(at)?),
            ARRAY => {
                let is_first = self.take(1)? == [NEW_CLASS];
                self.take(if is_first { 17 } else { 4 })?;
                let bytes = self.number().and_then(|len| self.take(len))?;
                if is_first {
                    // The class of the arrays has a handle too.
                    self.handles.push(None);
                }
                self.handles.push(Some(bytes));
                Some(bytes)
            }
            _ => None,
        }
    }
}

fn entries(file: &[u8]) -> Option<Vec<[&[u8]; 2]>> {
    // The map's class and the map itself have the first two handles.
    let mut reader = ArrayReader { rest: file.strip_prefix(START)?.get(HEAD_BYTES..)?, handles: vec![None; 2] };
    let entries = (0..reader.number()?).map(|_| Some([reader.array()?, reader.array()?])).collect::<Option<_>>()?;
    (reader.rest == [END]).then_some(entries)
}

fn parse(file: &[u8]) -> Result<Offsets, String> {
    let mut offsets = Offsets::new();
    for [key, value] in entries(file).ok_or("it is cut short, or is not Kafka Connect's")? {
        let not_json = |_| "an entry is not JSON without a schema";
        let (connector, partition): (String, Value) = serde_json::from_slice(key).map_err(not_json)?;
        if value.is_empty() || value == b"null" {
            continue;
        }
        let partition = partition_key(partition)?;
        let offset = Some(flat_json::canonical(serde_json::from_slice(value).map_err(not_json)?)?);
        let earlier = offsets.entry(connector.clone()).or_default().insert(partition.clone(), offset.clone());
        if earlier.is_some_and(|earlier| earlier != offset) {
            return Err(format!("it has two offsets for the partition {partition} of {connector}"));
        }
    }
    Ok(offsets)
}

/// Does nothing if the file is missing or empty.
pub async fn import(path: &Path, store: &Store) -> Result<(), String> {
    let failed = |reason: String| {
        format!("cannot import {}: {reason}. Restore it, or move it away to start the sources afresh", path.display())
    };
    let mut file = Vec::new();
    match std::fs::File::open(path).and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut file)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error.to_string())),
        Ok(len) if len as u64 > MAX_BYTES => return Err(failed(format!("it has over {MAX_BYTES} bytes"))),
        Ok(0) | Err(_) => return Ok(()),
        Ok(_) => {}
    }
    for (connector, offsets) in parse(&file).map_err(failed)? {
        let count = offsets.len();
        store.alter_source_offsets(&connector, offsets).await.map_err(|error| failed(error.to_string()))?;
        tracing::info!("imported {count} offsets of {connector} from {}, which is not read again", path.display());
    }
    Ok(())
}
