//! Catalogs, which hold the pointer to each table's current metadata.

mod files;
mod rest;
mod session;
mod table;

use ferrule_sdk::prelude::*;

use self::files::FileCatalog;
use self::rest::RestCatalog;
pub use self::table::{Table, TableName};
use super::Properties;
use super::format::partitions::SpecJson;
use super::format::schema::TableSchema;

/// A search for a connector's tables looks at no more than this many tables and namespaces.
const MAX_LISTED: usize = 10_000;

pub enum Catalog {
    Rest(RestCatalog),
    Files(FileCatalog),
}

pub struct NewTable {
    pub schema: TableSchema,
    pub last_column_id: i32,
    pub spec: SpecJson,
    pub properties: Properties,
}

impl Catalog {
    /// The properties are the config's keys under `iceberg.catalog.`.
    pub fn connect(properties: Properties) -> Result<Self> {
        match properties.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("hadoop")) {
            true => FileCatalog::new(&properties).map(Self::Files),
            false => RestCatalog::connect(properties).map(Self::Rest),
        }
    }

    pub async fn load(&self, name: &TableName) -> Result<Option<Table>> {
        match self {
            Self::Rest(catalog) => catalog.load(name).await,
            Self::Files(catalog) => catalog.load(name),
        }
    }

    pub async fn load_existing(&self, name: &TableName) -> Result<Table> {
        self.load(name).await?.ok_or_else(|| Error::fatal(format!("the table {name} no longer exists")))
    }

    /// Does nothing if the table exists.
    pub async fn create(&self, name: &TableName, table: NewTable) -> Result<()> {
        match self {
            Self::Rest(catalog) => catalog.create(name, table).await,
            Self::Files(catalog) => catalog.create(name, table),
        }
    }

    /// The requirements and updates are those of the REST API. It returns false if a requirement is not met.
    pub async fn commit(&self, table: &Table, mut requirements: Vec<Json>, updates: Vec<Json>) -> Result<bool> {
        requirements.push(json!({ "type": "assert-table-uuid", "uuid": table.metadata.table_uuid }));
        match self {
            Self::Rest(catalog) => catalog.commit(&table.name, requirements, updates).await,
            Self::Files(catalog) => catalog.commit(&table.name, &requirements, &updates),
        }
    }

    pub async fn all_tables(&self) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        let mut namespaces = vec![Vec::new()];
        let mut count = 0;
        while let Some(namespace) = namespaces.pop() {
            let (inner, own) = match self {
                Self::Rest(catalog) => catalog.list(&namespace).await?,
                Self::Files(catalog) => catalog.list(&namespace)?,
            };
            count += inner.len() + own.len();
            if count > MAX_LISTED {
                return Err(Error::fatal(format!(
                    "the catalog has over {MAX_LISTED} tables. List the sink's in iceberg.tables"
                )));
            }
            namespaces.extend(inner.into_iter().map(|name| [&namespace[..], &[name]].concat()));
            tables.extend(own.into_iter().map(|name| TableName { namespace: namespace.clone(), name }));
        }
        Ok(tables)
    }
}
