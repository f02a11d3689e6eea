//! Tables and types, as the server's catalogue has them.

use std::rc::Rc;

use ferrule_plugin_lib::sql::{Dialect, SqlResult};
use serde::{Deserialize, Serialize};

use crate::server::{Server, quoted};
use crate::settings::Settings;

/// Types from here on were created by a user, and may change.
pub const FIRST_USER_OID: u32 = 16_384;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataType {
    pub name: String,
    /// A domain's base type, and its modifier.
    pub base: Option<(Rc<Self>, i32)>,
    pub item: Option<Rc<Self>>,
    /// An enum's.
    pub labels: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub oid: u32,
    pub schema: String,
    pub table: String,
    pub estimated_rows: u64,
    pub is_partitioned: bool,
    pub is_logged: bool,
    /// The letter of its replica identity.
    pub identity: char,
    /// The primary key, or else the index of the replica identity.
    pub key: Vec<String>,
    /// The tables that it is a partition of, the nearest first.
    pub ancestors: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub type_oid: u32,
    #[serde(skip)]
    pub data_type: Rc<DataType>,
    pub modifier: i32,
    pub is_required: bool,
    /// An expression.
    pub default: Option<String>,

    /// In the rows that the server sends.
    #[serde(skip)]
    pub place: usize,
    /// An enum array's items may be null.
    #[serde(skip)]
    pub has_null_items: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub listed: Listed,
    pub attributes: Vec<Attribute>,
    pub money_scale: usize,
}

impl Listed {
    pub fn name(&self) -> String {
        format!("{}.{}", self.schema, self.table)
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", Dialect::Postgres.name(&self.schema), Dialect::Postgres.name(&self.table))
    }

    /// Without the tables that inherit from it, whose changes come under their own names.
    pub fn relation(&self) -> String {
        if self.is_partitioned { self.quoted() } else { format!("ONLY {}", self.quoted()) }
    }

    pub fn is_captured(&self, settings: &Settings) -> bool {
        settings.captures(&self.schema, &self.name())
    }
}

impl Server {
    /// `condition` may name `c`, the class, and `n`, its namespace.
    pub fn list(&mut self, condition: &str) -> SqlResult<Vec<Listed>> {
        self.select(&format!(
            "SELECT c.oid::int8, n.nspname AS schema, c.relname AS table, greatest(c.reltuples, 0)::int8 AS estimated_rows, \
               c.relkind = 'p' AS is_partitioned, c.relpersistence = 'p' AS is_logged, c.relreplident AS identity, \
               ARRAY(SELECT attname FROM unnest(i.indkey) WITH ORDINALITY k (number, place) \
                 JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE place <= i.indnkeyatts ORDER BY place) AS key, \
               ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE c.relispartition AND relid <> c.oid) AS ancestors \
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN LATERAL (SELECT indkey, indnkeyatts FROM pg_index \
               WHERE indrelid = c.oid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1) i ON true \
             WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND {condition}"
        ))
    }

    pub fn find(&mut self, oid: u32) -> SqlResult<Option<Listed>> {
        Ok(self.list(&format!("c.oid = {oid}"))?.pop())
    }

    pub fn captured(&mut self, settings: &Settings) -> SqlResult<Vec<Listed>> {
        let mut all = self.list(&format!("c.oid >= {FIRST_USER_OID}"))?;
        all.retain(|listed| listed.is_captured(settings));
        Ok(all)
    }

    /// A generated column is among them only if the stream has it too.
    pub fn define(&mut self, settings: &Settings, listed: &Listed) -> SqlResult<Definition> {
        let [publication, schema, table] =
            [&settings.publication, &listed.schema, &listed.table].map(|name| quoted(name));
        let is_published = match self.version {
            18.. => format!(
                "attname IN (SELECT unnest(attnames) FROM pg_publication_tables WHERE (pubname, schemaname, tablename) = ({publication}, {schema}, {table}))"
            ),
            _ => "false".into(),
        };
        let mut attributes: Vec<Attribute> = self.select(&format!(
            "SELECT attname AS name, atttypid::int8 AS type_oid, atttypmod AS modifier, attnotnull OR typnotnull AS is_required, \
               CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END AS default \
             FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum \
             WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped AND CASE WHEN attgenerated = '' THEN true ELSE {is_published} END ORDER BY attnum",
            listed.oid
        ))?;
        for (place, attribute) in attributes.iter_mut().enumerate() {
            (attribute.place, attribute.data_type) = (place, self.data_type(attribute.type_oid)?.unwrap_or_default());
        }
        Ok(Definition { listed: listed.clone(), attributes, money_scale: self.money_scale })
    }

    /// `None` if it has been dropped.
    pub fn data_type(&mut self, oid: u32) -> SqlResult<Option<Rc<DataType>>> {
        #[derive(Deserialize)]
        struct Entry {
            name: String,
            base: u32,
            modifier: i32,
            item: u32,
            labels: Option<Vec<String>>,
        }
        if let Some(known) = self.types.get(&oid).or((oid == 0).then_some(&None)) {
            return Ok(known.clone());
        }
        let found = self.select(&format!(
            "SELECT typname AS name, typbasetype::int8 AS base, typtypmod AS modifier, \
               CASE WHEN typinput = 'array_in'::regproc THEN typelem::int8 ELSE 0 END AS item, \
               CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = {oid} ORDER BY enumsortorder) END AS labels \
             FROM pg_type WHERE oid = {oid}"
        ))?;
        let Some(Entry { name, base, modifier, item, labels }) = found.into_iter().next() else { return Ok(None) };
        let (base, item) = (self.data_type(base)?.map(|base| (base, modifier)), self.data_type(item)?);
        Ok(self.types.entry(oid).or_insert(Some(DataType { name, base, item, labels }.into())).clone())
    }

    pub fn forget_user_types(&mut self) {
        self.types.retain(|oid, _| *oid < FIRST_USER_OID);
    }
}
