//! The write model strategies, which decide what is done with a document.

use ferrule_lib_bson::{Bson, Document};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use super::documents::Documents;
use super::ids::{IdStrategy, Origin};
use super::settings::{class, unknown_class};
use super::writes::{Write, by_id};

const WRITE: &str = "writemodel.strategy";
const DELETE: &str = "delete.writemodel.strategy";
const DELETES: &str = "delete.on.null.values";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Insert,
    Replace,
    Update,
    UpdateWithTimes,
    Delete,
}

/// How the document is found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    /// By the `_id` that the value has been given.
    Id,
    /// By the fields of that `_id`, which is not stored.
    BusinessKey,
    /// By the record's key.
    Key,
    /// By the id that the strategy makes of the key, or by its fields.
    IdOfKey,
    BusinessKeyOfKey,
}

struct Strategy(Action, Lookup);

pub struct Strategies {
    of_values: Strategy,
    of_tombstones: Option<Strategy>,
}

impl Strategy {
    fn read(config: &Config, key: &str, ids: &IdStrategy) -> Result<Self, Problem> {
        let strategy = match class(config, key) {
            "DefaultWriteModelStrategy" if config.given("timeseries.timefield").is_some() => {
                Self(Action::Insert, Lookup::Id)
            }
            "InsertOneDefaultStrategy" => Self(Action::Insert, Lookup::Id),
            "DefaultWriteModelStrategy" | "ReplaceOneDefaultStrategy" => Self(Action::Replace, Lookup::Id),
            "ReplaceOneBusinessKeyStrategy" => Self(Action::Replace, Lookup::BusinessKey),
            "UpdateOneDefaultStrategy" => Self(Action::Update, Lookup::Id),
            "UpdateOneTimestampsStrategy" => Self(Action::UpdateWithTimes, Lookup::Id),
            "UpdateOneBusinessKeyTimestampStrategy" => Self(Action::UpdateWithTimes, Lookup::BusinessKey),
            "DeleteOneDefaultStrategy" => {
                Self(Action::Delete, if key == DELETE { Lookup::IdOfKey } else { Lookup::Key })
            }
            "DeleteOneBusinessKeyStrategy" if key == WRITE => Self(Action::Delete, Lookup::BusinessKey),
            "DeleteOneBusinessKeyStrategy" | "DeleteOneTombstoneBusinessKeyStrategy" => {
                Self(Action::Delete, Lookup::BusinessKeyOfKey)
            }
            other => return Err(unknown_class(key, other)),
        };
        if matches!(strategy.1, Lookup::IdOfKey | Lookup::BusinessKeyOfKey) && !ids.needs_only_key() {
            let remedy = "Set document.id.strategy to FullKeyStrategy, PartialKeyStrategy or ProvidedInKeyStrategy";
            return Err(Problem::new(key, format!("A delete finds its document by the record's key. {remedy}")));
        }
        Ok(strategy)
    }

    fn write(&self, mut documents: Documents, ids: &IdStrategy, origin: Origin<'_>) -> Result<Write> {
        let Self(action, lookup) = *self;
        let mut value = documents.value.take().unwrap_or_default();
        let no_id = || Error::bad_record("the document has no _id. Keep it in the projections");
        let fields = match lookup {
            Lookup::Id if action == Action::Insert => {
                // The writer recognises a repeated insert by its id.
                value.entry("_id".into()).or_insert_with(|| origin.object_id());
                return Ok(Write::insert(value));
            }
            Lookup::Id => by_id(value.get("_id").cloned().ok_or_else(no_id)?),
            Lookup::BusinessKey => business_key(value.shift_remove("_id").ok_or_else(no_id)?, ids)?,
            Lookup::IdOfKey => by_id(ids.id(&documents, origin)?),
            Lookup::BusinessKeyOfKey => business_key(ids.id(&documents, origin)?, ids)?,
            Lookup::Key => match documents.key()?.cloned().ok_or_else(|| Error::bad_record("a delete needs a key"))? {
                key if key.contains_key("_id") => key,
                key => by_id(key.into()),
            },
        };
        let now = || Bson::date_time(runtime::now_ms());
        match action {
            Action::Insert | Action::Replace => Write::replace(fields, value),
            Action::Update => Write::upsert(fields, Document::of("$set", value)),
            Action::UpdateWithTimes => {
                let set = Document::of("$set", value.with("_modifiedTS", now()));
                Write::upsert(fields, set.with("$setOnInsert", Document::of("_insertedTS", now())))
            }
            Action::Delete => Write::delete(fields),
        }
    }
}

fn business_key(id: Bson, ids: &IdStrategy) -> Result<Document> {
    let Bson::Document(fields) = id else {
        return Err(Error::bad_record(
            "the _id is not a document of the business key's fields. Use a partial id strategy, and overwrite an existing _id",
        ));
    };
    // A part of a nested document must be looked up by its path.
    Ok(if matches!(ids, IdStrategy::Partial(..)) { flattened(fields) } else { fields })
}

fn flattened(document: Document) -> Document {
    let mut flat = Document::default();
    for (name, value) in document {
        match value {
            Bson::Document(nested) => {
                flat.extend(flattened(nested).into_iter().map(|(path, value)| (format!("{name}.{path}"), value)))
            }
            other => drop(flat.insert(name, other)),
        }
    }
    flat
}

impl Strategies {
    pub fn read(config: &Config, ids: &IdStrategy) -> Result<Self, Problem> {
        let of_tombstones = config.is_on(DELETES).then(|| Strategy::read(config, DELETE, ids)).transpose()?;
        Ok(Self { of_values: Strategy::read(config, WRITE, ids)?, of_tombstones })
    }

    pub fn write(&self, documents: Documents, ids: &IdStrategy, origin: Origin<'_>) -> Result<Write> {
        let strategy = if documents.value.is_some() { Some(&self.of_values) } else { self.of_tombstones.as_ref() };
        let no_strategy =
            || Error::bad_record(format!("the record has no value. To delete its document, set {DELETES}=true"));
        strategy.ok_or_else(no_strategy)?.write(documents, ids, origin)
    }
}
