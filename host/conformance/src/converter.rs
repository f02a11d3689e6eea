//! Checks that a converter reads what it has written, and that bytes of another kind are only bad records.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{Batch, Datum, Error};
use ferrule_sandbox::{ConverterGuest, SchemaQuery, SchemaRegistry};
use tokio::sync::Mutex;

use crate::plugin::TestedPlugin;
use crate::sink::require_none_rejected;
use crate::verdict::{Outcome, Verdict};

/// Takes any schema. An id is an index into its list.
#[derive(Default)]
struct RegistryInMemory(Mutex<Vec<RegisteredSchema>>);

#[async_trait]
impl SchemaRegistry for RegistryInMemory {
    async fn find(&self, query: SchemaQuery) -> Result<RegisteredSchema, Error> {
        let mut schemas = self.0.lock().await;
        let id = match query {
            SchemaQuery::ById(id) | SchemaQuery::Reader { id, .. } => id,
            SchemaQuery::Writer { format, text, .. } => {
                let id = schemas.len() as i64;
                schemas.push(RegisteredSchema { id, format, text, ..RegisteredSchema::default() });
                id
            }
        };
        let schema = usize::try_from(id).ok().and_then(|index| schemas.get(index));
        schema.cloned().ok_or_else(|| Error::bad_record(format!("there is no schema with the id {id}")))
    }
}

async fn start(tested: &TestedPlugin, registry: &Arc<RegistryInMemory>) -> Result<ConverterGuest, Verdict> {
    let mut guest = ConverterGuest::new(tested.instantiate(None).await?)?;
    let served = tested.plugin.uses_registry().await?.then(|| registry.clone() as _);
    guest.start(&tested.task_config, false, served).await?;
    Ok(guest)
}

fn values<'a>(values: impl Iterator<Item = Datum<'a>>) -> Batch {
    let mut batch = Batch::default();
    for value in values {
        let value = batch.add_datum(value);
        batch.push("check", Slot::default(), value);
    }
    batch
}

/// Another instance reads, as a sink's would.
pub async fn reads_what_it_wrote(tested: &TestedPlugin, samples: &Batch) -> Outcome {
    let registry = Arc::default();
    let mut input = values(samples.iter().map(|record| record.value()));
    let mut written = start(tested, &registry).await?.write(&mut input).await?;
    require_none_rejected(&written.rejections)?;
    let slots = written.batch.records.iter_mut().map(|record| &mut record.value);
    for slot in slots.chain(written.batch.headers.iter_mut().map(|header| &mut header.value)) {
        if slot.encoding == Encoding::Text {
            slot.encoding = Encoding::Bytes;
        }
    }
    let read = start(tested, &registry).await?.read(&mut written.batch).await?;
    require_none_rejected(&read.rejections)?;
    for (index, (before, after)) in input.iter().zip(read.batch.iter()).enumerate() {
        let after =
            after.value().to_value().map_err(|error| Verdict::Failed(format!("an output is malformed: {error}")))?;
        if before.value().to_value().is_ok_and(|before| before != after) {
            return Err(Verdict::Failed(format!("the value of record {index} comes back as another")));
        }
    }
    Ok(format!("{} values", samples.len()))
}

pub async fn survives_bad_bytes(tested: &TestedPlugin) -> Outcome {
    let odd: [&[u8]; 5] = [b"", b"\0", b"\0\x7f\xff\xff\xff{", b"\xff\xfe\xfd", &[b'['; 100_000]];
    let mut input = values(odd.into_iter().map(Datum::bytes).chain([Datum::NULL]));
    let read = start(tested, &Arc::default()).await?.read(&mut input).await?;
    Ok(format!("it rejects {} of {} odd values, and goes on", read.rejections.len(), input.len()))
}
