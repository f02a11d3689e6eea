//! A table, as a catalog has given it at one moment.

use std::fmt;
use std::rc::Rc;

use ferrule_lib_events::random_uuid;
use ferrule_sdk::prelude::*;
use serde::Deserialize;

use crate::iceberg::format::manifest::{ContentFile, PARQUET};
use crate::iceberg::format::metadata::Metadata;
use crate::iceberg::format::partitions::Spec;
use crate::iceberg::format::schema::TableSchema;
use crate::iceberg::storage::{Storage, StoredFile};
use crate::parquet_file::ParquetReader;
use crate::rows::columns::Column;

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub namespace: Vec<String>,
    pub name: String,
}

impl TableName {
    /// The error does not quote the name, which may come from a record.
    pub fn parse(text: &str, default_namespace: Option<&str>) -> Result<Self, String> {
        let (namespace, name) = text.rsplit_once('.').or(default_namespace.map(|namespace| (namespace, text))).ok_or(
            "the table's name has no namespace. Write it as NAMESPACE.TABLE, or set iceberg.tables.default-namespace",
        )?;
        let is_usable = |part: &str| {
            (1..=MAX_NAME_BYTES).contains(&part.len()) && !part.contains(|c: char| c == '/' || c.is_control())
        };
        if !namespace.split('.').chain([name]).all(is_usable) {
            return Err(format!(
                "each part of a table's name has 1 to {MAX_NAME_BYTES} bytes, and no slash or control character"
            ));
        }
        Ok(Self { namespace: namespace.split('.').map(Into::into).collect(), name: name.into() })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

pub struct Table {
    pub name: TableName,
    pub metadata: Metadata,
    pub schema: TableSchema,
    pub storage: Rc<Storage>,
}

impl Table {
    pub fn new(name: &TableName, metadata: &Json, storage: Storage) -> Result<Self> {
        if metadata["format-version"] != 2 {
            let version = &metadata["format-version"];
            return Err(Error::bad_config(format!(
                "the table {name} has the format version {version}. The sink writes only version 2"
            )));
        }
        let unusable = |reason: &dyn fmt::Display| {
            Error::fatal(format!("the metadata of the table {name} cannot be used: {reason}"))
        };
        let metadata = Metadata::deserialize(metadata).map_err(|error| unusable(&error))?;
        let schema = TableSchema::of(&metadata).ok_or_else(|| unusable(&"its schema has an unknown type"))?;
        if metadata.properties.contains_key("encryption.key-id") {
            return Err(unusable(&"it is encrypted"));
        }
        Ok(Self { name: name.clone(), metadata, schema, storage: storage.into() })
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties.get(name).map(String::as_str)
    }

    pub fn spec(&self, id: i32) -> Result<Spec> {
        let earlier = Vec::from_iter(self.metadata.schemas.iter().rev().filter_map(TableSchema::parse));
        let schemas = Vec::from_iter([&self.schema].into_iter().chain(&earlier).map(|schema| &schema.columns[..]));
        let json = self.metadata.partition_specs.iter().find(|spec| spec.spec_id == id);
        let spec =
            json.ok_or_else(|| format!("it lacks the partition spec {id}")).and_then(|json| Spec::new(json, &schemas));
        spec.map_err(|reason| Error::bad_config(format!("the table {} cannot be written: {reason}", self.name)))
    }

    /// `kind` is `data` or `metadata`.
    pub fn folder(&self, kind: &str) -> String {
        let chosen = self.property(&format!("write.{kind}.path")).map(|path| path.trim_end_matches('/').into());
        chosen.unwrap_or_else(|| format!("{}/{kind}", self.metadata.location.trim_end_matches('/')))
    }

    /// A name has no partition in it. Readers do not need that, and it would put row values into paths and logs.
    pub fn new_location(&self, kind: &str, suffix: &str) -> Rc<str> {
        format!("{}/{}{suffix}", self.folder(kind), random_uuid()).into()
    }

    pub async fn read_rows(&self, file: &Rc<ContentFile>, columns: &[Column]) -> Result<ParquetReader<StoredFile>> {
        if &*file.format != PARQUET {
            return Err(Error::bad_config(format!(
                "{} is not Parquet. Rewrite the files of {} as Parquet",
                file.path, self.name
            )));
        }
        ParquetReader::open(StoredFile { storage: self.storage.clone(), file: file.clone() }, columns).await
    }

    /// Removes files that nothing refers to. One that stays does no harm.
    pub async fn discard(&self, locations: impl IntoIterator<Item = Rc<str>>) {
        let delete = async |location: Rc<str>| self.storage.delete(&location).await;
        if let Err(error) = crate::io::jobs::all(16, locations.into_iter().map(&delete)).await {
            runtime::log(
                runtime::Level::Warn,
                format!("unused files of {} are not removed: {}", self.name, error.message),
            );
        }
    }
}
