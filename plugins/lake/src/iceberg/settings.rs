//! The Iceberg sink's keys.

use ferrule_lib_common::settings::{ConfigExt, flag, text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_http::check_url;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::prelude::*;

use super::Properties;
use super::catalog::TableName;
use super::format::metadata::MAIN;
use super::format::partitions::parse_term;
use crate::io::aws_login::provider;
use crate::parquet_file::Compression;
use crate::rows::convert::{RowConverter, UnknownFields};
use crate::rows::derive::{Deriver, Typing};

pub const TABLES: &str = "iceberg.tables";
pub const URI: &str = "iceberg.catalog.uri";
pub const CDC_FIELD: &str = "iceberg.tables.cdc-field";
pub const ROUTE_FIELD: &str = "iceberg.tables.route-field";
pub const IS_DYNAMIC: &str = "iceberg.tables.dynamic-enabled";
const EVOLVES: &str = "iceberg.tables.evolve-schema-enabled";
const TYPE: &str = "iceberg.catalog.type";

/// The catalog's properties that the sink reads, besides those that have keys of their own.
const CATALOG_PROPERTIES: [&str; 25] = [
    "audience",
    "catalog-impl",
    "client.assume-role.arn",
    "client.assume-role.external-id",
    "client.assume-role.region",
    "client.assume-role.session-name",
    "client.credentials-provider",
    "client.factory",
    "io-impl",
    "prefix",
    "resource",
    "rest.access-key-id",
    "rest.auth.basic.username",
    "rest.auth.type",
    "rest.signing-name",
    "rest.signing-region",
    "rest.sigv4-enabled",
    "s3.access-key-id",
    "s3.acl",
    "s3.path-style-access",
    "s3.region",
    "s3.remote-signing-enabled",
    "s3.sse.type",
    "s3.write.storage-class",
    "scope",
];
const CATALOG_SECRETS: [&str; 8] = [
    "credential",
    "token",
    "rest.auth.basic.password",
    "rest.secret-access-key",
    "rest.session-token",
    "s3.secret-access-key",
    "s3.session-token",
    "s3.sse.key",
];
/// Properties that start so would change where data goes, or how it is protected.
const UNSUPPORTED: [&str; 12] = [
    "adls.",
    "encryption.",
    "gcs.",
    "http-client.proxy",
    "rest.client.proxy",
    "rest.client.tls",
    "s3.acceleration-enabled",
    "s3.access-grants",
    "s3.access-points",
    "s3.delete.tags",
    "s3.dualstack-enabled",
    "s3.write.tags",
];
const TABLE_KEYS: [&str; 4] = ["commit-branch", "id-columns", "partition-by", "route-regex"];

pub fn keys() -> Vec<Key> {
    let long = |name, about| Key::new(name, KeyType::Long, about);
    let url = |name, about| text(name, about).grants(Grant::Url(Vec::new()));
    let mut keys = vec![
        Key::new(TABLES, KeyType::List, "The tables to write, each as NAMESPACE.TABLE."),
        flag(IS_DYNAMIC, false, "Whether each record names its table: in the route field, or else by its topic."),
        text(ROUTE_FIELD, "The field that names a record's table, or that each table's route-regex must match."),
        text("iceberg.tables.default-namespace", "The namespace of a table whose name has none."),
        flag("iceberg.tables.upsert-mode-enabled", false, "Whether the tables are mirrors, with one row for each key."),
        text(CDC_FIELD, "The field that has I, U or D. With it, the tables are mirrors."),
        text("iceberg.tables.default-id-columns", "A mirror's key. By default it is the table's identifier fields, or the record's key."),
        text("iceberg.tables.default-partition-by", "The partitions of a new table, such as day(made), bucket(id, 16)."),
        text("iceberg.tables.default-commit-branch", "The branch to commit to.").default(MAIN),
        text("iceberg.table.*", "One table's commit-branch, id-columns, partition-by or route-regex, as in iceberg.table.NAME.id-columns."),
        flag("iceberg.tables.auto-create-enabled", false, "Whether a missing table is created."),
        text("iceberg.tables.auto-create-props.*", "A property of each new table."),
        text("iceberg.tables.write-props.*", "A write property that wins over the table's own."),
        Key::new(EVOLVES, KeyType::Boolean, "True adds and widens columns, and false drops unknown fields. By default such a field makes a bad record."),
        flag("iceberg.tables.schema-force-optional", false, "Whether all columns of a new table are optional, except its key."),
        flag("iceberg.tables.schema-case-insensitive", false, "Whether fields match columns in any letter case."),
        flag("iceberg.tables.replace-null-with-default", false, "Whether a null is written as its field's default."),
        Placeholder::key(),
        long("iceberg.control.commit.interval-ms", "The longest time from a record's arrival to its commit.").default(300_000).at_least(0),
        text("iceberg.control.*", "The other keys have no effect, since there is no control topic."),
        text("iceberg.kafka.*", "These have no effect either."),
        Key::new("iceberg.maintenance.time.percent", KeyType::Int, "The share of the time that compaction and expiry may take. 0 turns both off.").default(20).between(0, 100),
        long("iceberg.maintenance.snapshots.max", "The sink expires its own snapshots beyond this many, and those older than the table's history.expire.max-snapshot-age-ms.").default(500).at_least(1),
        text("iceberg.catalog", "The catalog's name, which has no effect."),
        text(TYPE, "rest, or hadoop for a catalog that is only a folder."),
        url(URI, "The REST catalog's URL."),
        text("iceberg.catalog.warehouse", "The REST catalog's warehouse, or the folder."),
        url("iceberg.catalog.oauth2-server-uri", "Where a credential buys a token. By default it is the catalog."),
        url("iceberg.catalog.s3.endpoint", "The endpoint of a store other than Amazon's."),
        text("iceberg.catalog.client.region", "The bucket's region."),
        text("iceberg.catalog.header.*", "A header of each request to the catalog."),
    ];
    let about = "As in Iceberg's Java library.";
    keys.extend(CATALOG_PROPERTIES.map(|name| text(&format!("iceberg.catalog.{name}"), about)));
    keys.extend(CATALOG_SECRETS.map(|name| Key::new(&format!("iceberg.catalog.{name}"), KeyType::Password, about)));
    keys
}

/// Splits at the commas that are not within parentheses.
fn terms(list: Option<&str>) -> Vec<String> {
    let mut depth = 0;
    let is_separator = move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    list.unwrap_or_default()
        .split(is_separator)
        .map(str::trim)
        .filter(|term| !term.is_empty())
        .map(Into::into)
        .collect()
}

fn catalog_properties(config: &Config) -> Result<Properties, Problem> {
    let mut properties = with_prefix(config.settings(), "iceberg.catalog.");
    properties.retain(|_, value| !value.trim().is_empty());
    let simple = |name: &str| {
        properties.get(name).and_then(|class| class.trim().rsplit('.').next()).map(str::to_ascii_lowercase)
    };
    let refused =
        |name: &str, remedy: &str| Problem::invalid(&format!("iceberg.catalog.{name}"), &properties[name], remedy);
    let only_two = "Only the REST catalog is supported, and the hadoop one in a folder";
    let kind = match (simple("type").as_deref(), simple("catalog-impl").as_deref()) {
        (Some("rest"), None) | (None | Some("rest"), Some("restcatalog")) => "rest",
        (Some("hadoop"), None) | (None, Some("hadoopcatalog")) => "hadoop",
        (None, None) => {
            return Err(Problem::new(
                TYPE,
                format!("Set {TYPE} to rest, or to hadoop for a folder. Java's default, hive, is not supported"),
            ));
        }
        (_, Some(_)) => return Err(refused("catalog-impl", only_two)),
        (Some(_), None) => return Err(refused("type", only_two)),
    };
    if simple("io-impl").is_some_and(|io| !["s3fileio", "resolvingfileio", "hadoopfileio"].contains(&&*io)) {
        return Err(refused("io-impl", "Files can be only on S3, or in a folder"));
    }
    if simple("rest.auth.type").is_some_and(|login| !["none", "basic", "oauth2", "sigv4"].contains(&&*login)) {
        return Err(refused("rest.auth.type", "Use none, basic, oauth2 or sigv4"));
    }
    for key in ["iceberg.catalog.client.credentials-provider", "iceberg.catalog.client.factory"] {
        provider(key, config.given(key))?;
    }
    let is_unsupported = |key: &&String| {
        key.starts_with("iceberg.hadoop")
            || key
                .strip_prefix("iceberg.catalog.")
                .is_some_and(|name| UNSUPPORTED.iter().any(|start| name.starts_with(start)))
    };
    if let Some(key) = config.settings().keys().filter(is_unsupported).find(|key| !config.is(key, "false")) {
        return Err(Problem::new(
            key,
            format!("{key} is not supported. Remove it. The keys for S3 are under iceberg.catalog.s3"),
        ));
    }
    if kind == "rest" {
        check_url(URI, config.given(URI).unwrap_or_default())?;
    }
    properties.insert("type".into(), kind.into());
    Ok(properties)
}

pub struct SinkSettings {
    pub config: Config,
    pub group: String,
    pub catalog: Properties,
    pub is_mirror: bool,
    pub is_strict: bool,
    pub creates_tables: bool,
    pub converter: RowConverter,
    pub write_properties: Properties,
    pub commit_interval: Duration,
    pub maintenance_percent: u32,
}

impl SinkSettings {
    pub fn new(config: &Config, group: &str) -> Result<Self, Problem> {
        let is_mirror = config.is_on("iceberg.tables.upsert-mode-enabled") || config.given(CDC_FIELD).is_some();
        let deriver = Deriver {
            typing: if is_mirror { Typing::Mirror } else { Typing::Iceberg },
            forces_optional: config.is_on("iceberg.tables.schema-force-optional"),
            ignores_case: config.is_on("iceberg.tables.schema-case-insensitive"),
        };
        let converter = RowConverter {
            deriver,
            unknown_fields: match config.given(EVOLVES) {
                _ if config.is_on(EVOLVES) => UnknownFields::Added,
                None if config.is_strict() => UnknownFields::Refused,
                _ => UnknownFields::Dropped,
            },
            replaces_null_with_default: config.is_on("iceberg.tables.replace-null-with-default"),
            placeholder: is_mirror.then(|| Placeholder::new(config)).transpose()?,
        };
        let settings = Self {
            config: config.clone(),
            group: group.into(),
            catalog: catalog_properties(config)?,
            is_mirror,
            is_strict: config.is_strict(),
            creates_tables: config.is_on("iceberg.tables.auto-create-enabled"),
            converter,
            write_properties: with_prefix(config.settings(), "iceberg.tables.write-props."),
            commit_interval: config.duration("iceberg.control.commit.interval-ms"),
            maintenance_percent: config.get("iceberg.maintenance.time.percent").unwrap_or_default(),
        };
        config.settings().iter().try_for_each(|(key, value)| settings.check(key, value.trim()))?;
        Ok(settings)
    }

    fn check(&self, key: &str, value: &str) -> Result<(), Problem> {
        let invalid = |remedy: &str| Err(Problem::invalid(key, value, remedy));
        if let Some(rest) = key.strip_prefix("iceberg.table.") {
            let Some((table, _)) = rest.rsplit_once('.').filter(|(_, name)| TABLE_KEYS.contains(name)) else {
                return invalid(&format!("A table's keys are {}", TABLE_KEYS.join(", ")));
            };
            if !self.config.is_on(IS_DYNAMIC) && !self.config.list(TABLES).iter().any(|listed| listed == table) {
                return invalid("That table is not in iceberg.tables");
            }
        }
        if key.starts_with("iceberg.table") && key.ends_with("partition-by") {
            return terms(Some(value))
                .iter()
                .try_for_each(|term| parse_term(term).map(drop).or_else(|reason| invalid(&reason)));
        }
        match key.strip_prefix("iceberg.tables.write-props.").or(key.strip_prefix("iceberg.tables.auto-create-props."))
        {
            Some("write.format.default") if !value.eq_ignore_ascii_case("parquet") => {
                invalid("The sink writes only Parquet")
            }
            Some("write.parquet.compression-codec") if Compression::named(value).is_none() => {
                invalid("Use zstd, snappy, gzip, lz4 or uncompressed")
            }
            Some("format-version") if value != "2" => invalid("The sink writes only version 2"),
            _ => Ok(()),
        }
    }

    pub fn table_name(&self, text: &str) -> Result<TableName, String> {
        TableName::parse(text, self.config.given("iceberg.tables.default-namespace"))
    }

    /// A table's own key may name it with or without the default namespace.
    pub fn of_table(&self, table: &TableName, name: &str) -> Option<&str> {
        let own = |table: &str| self.config.given(&format!("iceberg.table.{table}.{name}"));
        let is_in_default = self.config.given("iceberg.tables.default-namespace") == Some(&table.namespace.join("."));
        let own = own(&table.to_string()).or_else(|| own(&table.name).filter(|_| is_in_default));
        own.or_else(|| self.config.given(&format!("iceberg.tables.default-{name}")))
    }

    pub fn list_of_table(&self, table: &TableName, name: &str) -> Vec<String> {
        terms(self.of_table(table, name))
    }

    pub fn branch(&self, table: &TableName) -> &str {
        self.of_table(table, "commit-branch").unwrap_or(MAIN)
    }
}
