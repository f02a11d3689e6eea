//! Replaces a change event with its document, as a struct.

use ferrule_lib_bson::{Bson, Document, Item, parse_document, parse_value};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, only_built_in, text};
use ferrule_lib_common::values::{Members, children, plain_text};
use ferrule_lib_events::names::Adjustment;
use ferrule_sdk::prelude::*;

use super::structs::Structs;
use crate::envelope::{self, SchemaCache};
use crate::unwrap::{Additions, ExtractNewRecordState, OnDelete, Reference, Resolved, delete_handling, references};

const WITH_ID: &str = "delete.tombstone.handling.mode.rewrite-with-id";

pub struct ExtractNewDocumentState {
    structs: Structs,
    on_delete: OnDelete,
    keeps_tombstones: bool,
    adds_id: bool,
    /// With this, nested documents are flattened.
    delimiter: Option<String>,
    references: Additions<Reference>,
    resolved: SchemaCache<(), Additions<Resolved>>,
    /// The variant is the address of the envelope's schema, which is kept beside the result.
    extended: SchemaCache<usize, (SchemaRef, SchemaRef)>,
}

fn flattened(document: Document, delimiter: &str, has_numbered_fields: bool) -> Result<Document> {
    let mut flat = Document::default();
    for (name, value) in document {
        let nested = match value {
            Bson::Document(nested) => nested,
            Bson::Array(items) if has_numbered_fields => {
                items.into_iter().enumerate().map(|(index, item)| (format!("_{index}"), item)).collect()
            }
            other => match other.item() {
                Some(Item::Regex { pattern, options }) => {
                    let [pattern, options] = [pattern, options].map(String::from_utf8_lossy);
                    Document::of("regex", &*pattern).with("options", &*options)
                }
                _ => Document::of("", other),
            },
        };
        let is_leaf = nested.len() == 1 && nested.contains_key("");
        let nested = if is_leaf { nested } else { flattened(nested, delimiter, has_numbered_fields)? };
        for (inner, value) in nested {
            let path = if is_leaf { name.clone() } else { format!("{name}{delimiter}{inner}") };
            if flat.insert(path.clone(), value).is_some() {
                return Err(Error::bad_record(format!(
                    "two fields would be named {path}. Choose another flatten.struct.delimiter"
                )));
            }
        }
    }
    Ok(flat)
}

impl ExtractNewDocumentState {
    fn new(config: &Config) -> Result<Self, Problem> {
        only_built_in(config, "route.by.field", &[], "Route with ExpressionRouter after this transform")?;
        let (on_delete, keeps_tombstones) = delete_handling(config);
        let is_sanitized = config.is_on("sanitize.field.names");
        let names = if is_sanitized {
            Adjustment::Avro
        } else {
            Adjustment::named(&config.chosen("field.name.adjustment.mode"))
        };
        Ok(Self {
            structs: Structs::new(config.is("array.encoding", "document"), names, config.is_strict()),
            on_delete,
            keeps_tombstones,
            adds_id: config.is_on(WITH_ID),
            delimiter: config
                .text("flatten.struct.delimiter")
                .filter(|_| config.is_on("flatten.struct"))
                .map(Into::into),
            references: Additions {
                fields: references(config, "add.fields")?,
                headers: references(config, "add.headers")?,
            },
            resolved: SchemaCache::default(),
            extended: SchemaCache::default(),
        })
    }

    /// Without the whole document, an update gives the fields that it has changed.
    fn changed_fields(&self, update: &Members<'_>, id: &Bson) -> Result<Document> {
        let mut document = parse_document(update.text("updatedFields").unwrap_or("{}"))?;
        // Debezium leaves a removed field out, so that it looks unchanged.
        for path in children(update.get("removedFields"))?.into_iter().filter(|_| self.structs.is_strict) {
            document.insert(plain_text(path)?, Bson::NULL);
        }
        document.entry("_id".into()).or_insert_with(|| id.clone());
        let delimiter = self.delimiter.as_deref().unwrap_or(".");
        Ok(document.into_iter().map(|(path, value)| (path.replace('.', delimiter), value)).collect())
    }

    /// Returns `None` for a delete that becomes a null.
    fn document(&self, envelope: &Members<'_>, id: &Bson, is_delete: bool) -> Result<Option<Document>> {
        let mut document = match envelope.text("after") {
            Some(after) => parse_document(after)?,
            None if !is_delete => self.changed_fields(&Members::of(envelope.get("updateDescription"))?, id)?,
            None if self.on_delete == OnDelete::Rewrite => parse_document(envelope.text("before").unwrap_or("{}"))?,
            None => return Ok(None),
        };
        if self.on_delete == OnDelete::Rewrite {
            document.insert("__deleted".into(), is_delete.into());
            if self.adds_id {
                document.entry("_id".into()).or_insert_with(|| id.clone());
            }
        }
        match &self.delimiter {
            Some(delimiter) => flattened(document, delimiter, self.structs.has_numbered_fields).map(Some),
            None => Ok(Some(document)),
        }
    }

    fn unwrap(
        &mut self,
        record: Record<'_>,
        id: Bson,
        schema: &SchemaRef,
        envelope: &Members<'_>,
        out: &mut Outputs<'_>,
    ) -> Result<()> {
        let is_delete = envelope.get("after").is_null() && envelope.get("updateDescription").is_null();
        if is_delete && self.on_delete == OnDelete::Drop {
            return Ok(());
        }
        let name = schema.name().unwrap_or_default().trim_end_matches(".Envelope").split('.');
        let name = Vec::from_iter(name.map(|part| self.structs.names.schema(part))).join(".");
        let document = self.document(envelope, &id, is_delete)?;
        let converted = document.map(|document| self.structs.convert(Some(&name), document)).transpose()?;
        let (key_schema, key) = self.structs.convert(None, Document::of("id", id))?;
        let additions = self.resolved.get(schema, (), || self.references.resolve(schema));
        let mut pushed = match converted {
            Some((own, Value::Struct(mut values))) => {
                for added in &additions.fields {
                    values.push(added.value(envelope)?.to_value()?);
                }
                let (_, extended) = self.extended.get(&own, SchemaRef::as_ptr(schema).addr(), || {
                    let fields = own.fields().iter().chain(additions.fields.iter().map(|added| &added.new_field));
                    (schema.clone(), own.with_type(Type::Struct(fields.cloned().collect())).into())
                });
                if let Some(name) = envelope::repeated_name(extended).filter(|_| !additions.fields.is_empty()) {
                    return Err(Error::bad_record(format!(
                        "the document would have two fields named {name}. Change add.fields.prefix"
                    )));
                }
                out.push(record.topic(), (&key_schema, &key), (extended, &Value::Struct(values)))?
            }
            _ => out.push(record.topic(), (&key_schema, &key), ())?,
        };
        for header in &additions.headers {
            pushed = pushed.header(header.new_field.name(), header.value(envelope)?)?;
        }
        Ok(())
    }
}

impl Plugin for ExtractNewDocumentState {
    const CLASS: &str = "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let mut keys = ExtractNewRecordState::keys();
        keys.retain(|key| ["delete.", "add.", "drop.tombstones"].iter().any(|start| key.name.starts_with(start)));
        keys.extend([
            flag(WITH_ID, false, "Whether a rewritten delete has the _id."),
            choice(
                "array.encoding",
                &["array", "document"],
                "With document, an array is a struct with the fields _0, _1 and so on.",
            ),
            flag("flatten.struct", false, "Whether the fields of nested documents come to the top."),
            text("flatten.struct.delimiter", "Joins the names of such a field.").default("_"),
            choice("field.name.adjustment.mode", &Adjustment::CHOICES, "How field names are made valid for Avro."),
            flag("sanitize.field.names", false, "The older key for avro."),
        ]);
        keys
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        ExtractNewRecordState::prepare_settings(settings)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Self::new(config).err())
    }
}

impl Transform for ExtractNewDocumentState {
    fn start(config: &Config) -> Result<Self> {
        Ok(Self::new(config)?)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let is_document_key = record.key().schema().and_then(Schema::name).is_some_and(|name| name.ends_with(".Key"));
        let Some(id) = Members::of(record.key())?.text("id").filter(|_| is_document_key) else {
            out.keep();
            return Ok(());
        };
        match envelope::open(record.value())? {
            Some((schema, envelope)) => self.unwrap(record, parse_value(id)?, schema, &envelope, out)?,
            None if !record.value().is_null() => out.keep(),
            None if self.keeps_tombstones => {
                let (key_schema, key) = self.structs.convert(None, Document::of("id", parse_value(id)?))?;
                self.references.mark_as_delete(out.push(record.topic(), (&key_schema, &key), ())?)?;
            }
            None => {}
        }
        Ok(())
    }
}
