//! Where a document's `_id` comes from.

use ferrule_lib_bson::{Bson, Document, Item};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;
use ferrule_sdk::{SinkRecord, subscription};
use sha2::{Digest, Sha256};

use super::documents::Documents;
use super::projection::Projection;
use super::settings::{class, unknown_class};

const KEY: &str = "document.id.strategy";
const UUID: u8 = 4;

/// A record, and what tells it from every other.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub record: SinkRecord<'a>,
    pub group: &'a str,
    /// How many earlier records a transform has made of the same one.
    pub repeat: u32,
}

impl Origin<'_> {
    /// A made-up id is the same each time the record is read. So a retry or a restart writes no second document.
    fn digest(self) -> [u8; 32] {
        let record = self.record;
        let topic = record.original_topic();
        let place = json!([topic, subscription::topic_identity(topic), record.original_partition(), record.offset()]);
        Sha256::digest(json!([self.group, place, record.timestamp(), self.repeat]).to_string()).into()
    }

    /// As in any ObjectId, the first four bytes are the time.
    pub fn object_id(self) -> Bson {
        let mut id = [0; 12];
        id[..4].copy_from_slice(&((self.record.timestamp().unwrap_or(0) / 1000) as u32).to_be_bytes());
        id[4..].copy_from_slice(&self.digest()[..8]);
        Bson::object_id(id)
    }

    /// It has the topic that was read, since two topics that are routed to one name would share ids.
    fn place_id(self) -> String {
        let record = self.record;
        let ending = if self.repeat == 0 { String::new() } else { format!("#{}", self.repeat) };
        format!("{}#{}#{}{ending}", record.original_topic(), record.original_partition(), record.offset())
    }

    /// Joins the topic, the partition and the offset.
    pub fn place(self) -> String {
        let record = self.record;
        format!("{}-{}-{}", record.topic(), record.original_partition(), record.offset())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    pub fn name(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    pub fn of(self, documents: &Documents) -> Result<Option<&Document>> {
        if self == Self::Key { documents.key() } else { Ok(documents.value.as_ref()) }
    }
}

pub enum IdStrategy {
    ObjectId,
    Uuid { is_binary: bool },
    Place,
    FullKey,
    Partial(Part, Projection),
    Provided(Part),
    ProvidedUuid(Part),
}

impl IdStrategy {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        let partial = |part: Part| {
            let setting = |ending| {
                let own = config.given(&format!("{KEY}.partial.{}.projection.{ending}", part.name()));
                own.or(config.given(&format!("{}.projection.{ending}", part.name()))).unwrap_or_default()
            };
            let missing = || {
                Problem::new(
                    KEY,
                    format!("Set {KEY}.partial.{}.projection.type to AllowList or BlockList", part.name()),
                )
            };
            Projection::new(setting("type"), setting("list"))
                .map(|projection| Self::Partial(part, projection))
                .ok_or_else(missing)
        };
        Ok(match class(config, KEY) {
            "BsonOidStrategy" => Self::ObjectId,
            "UuidStrategy" => Self::Uuid { is_binary: config.is(&format!("{KEY}.uuid.format"), "binary") },
            "KafkaMetaDataStrategy" => Self::Place,
            "FullKeyStrategy" => Self::FullKey,
            "PartialKeyStrategy" => partial(Part::Key)?,
            "PartialValueStrategy" => partial(Part::Value)?,
            "ProvidedInKeyStrategy" => Self::Provided(Part::Key),
            "ProvidedInValueStrategy" => Self::Provided(Part::Value),
            "UuidProvidedInKeyStrategy" => Self::ProvidedUuid(Part::Key),
            "UuidProvidedInValueStrategy" => Self::ProvidedUuid(Part::Value),
            other => return Err(unknown_class(KEY, other)),
        })
    }

    /// Whether a tombstone has all that the id is made of.
    pub fn needs_only_key(&self) -> bool {
        matches!(
            self,
            Self::FullKey | Self::Partial(Part::Key, _) | Self::Provided(Part::Key) | Self::ProvidedUuid(Part::Key)
        )
    }

    pub fn id(&self, documents: &Documents, origin: Origin<'_>) -> Result<Bson> {
        match self {
            Self::ObjectId => Ok(origin.object_id()),
            Self::Uuid { is_binary } => {
                let digest = origin.digest();
                let uuid = uuid::Builder::from_random_bytes(std::array::from_fn(|at| digest[at])).into_uuid();
                Ok(if *is_binary { Bson::binary(UUID, uuid.as_bytes()) } else { uuid.to_string().as_str().into() })
            }
            Self::Place => Ok(origin.place_id().as_str().into()),
            Self::FullKey => not_empty(documents.key()?.cloned().unwrap_or_default(), Part::Key),
            Self::Partial(part, projection) => {
                let mut id = part.of(documents)?.cloned().unwrap_or_default();
                projection.apply(&mut id);
                not_empty(id, *part)
            }
            Self::Provided(part) => provided(documents, *part).cloned(),
            Self::ProvidedUuid(part) => match provided(documents, *part)? {
                id if matches!(id.item(), Some(Item::Binary { subtype: 3 | UUID, .. })) => Ok(id.clone()),
                id => {
                    let uuid = id.item().and_then(Item::text).and_then(|text| uuid::Uuid::try_parse(text).ok());
                    let uuid =
                        uuid.ok_or_else(|| Error::bad_record(format!("the {}'s _id is not a UUID", part.name())))?;
                    Ok(Bson::binary(UUID, uuid.as_bytes()))
                }
            },
        }
    }
}

/// All records with an empty id would overwrite one document.
fn not_empty(id: Document, part: Part) -> Result<Bson> {
    if id.is_empty() {
        return Err(Error::bad_record(format!(
            "the {} has none of the fields that {KEY} makes the _id of",
            part.name()
        )));
    }
    Ok(id.into())
}

fn provided(documents: &Documents, part: Part) -> Result<&Bson> {
    let id = part.of(documents)?.and_then(|document| document.get("_id")).filter(|id| **id != Bson::NULL);
    id.ok_or_else(|| Error::bad_record(format!("the {} has no _id, which {KEY} expects", part.name())))
}
