//! What becomes of each table's columns. `table.<name>.<key>` overrides `<key>`, except that exclusions add up.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::template::Template;
use ferrule_sdk::model::Alterations;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::settings::{
    EXCLUDE, EXTRA, ID_PREFIX, INCLUDE, METADATA, PK_FIELDS, SOFT_DELETE, STRATEGY, TEMPLATE, policy_keys,
};

/// The metadata that the sink adds.
pub const SYSTEM_NAMES: [&str; 6] = ["_table", "_schema", "_doc_id", "_op", "_ts_ms", "_is_deleted"];

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    /// Whether `ExtractNewRecordState` has added it, so that it is no column of the table.
    pub is_added: bool,
}

/// How one table's rows become documents.
pub struct Policy {
    pub template: Option<Template>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub metadata: Option<Vec<String>>,
    pub extra: Vec<(String, String)>,
    pub hashes_key: bool,
    pub pk_fields: Vec<String>,
    pub id_prefix: String,
    pub soft_delete: bool,
    pub alterations: Alterations,
}

impl Policy {
    /// `prefix` is what the operator wrote before the keys, which errors repeat.
    fn read(config: &Config, prefix: &str) -> Result<Self, Problem> {
        let list = |key| Vec::from_iter(config.list(key).into_iter().filter(|name| !name.is_empty()));
        let invalid = |key, reason: &str| {
            Problem::invalid(&format!("{prefix}{key}"), config.text(key).unwrap_or_default(), reason)
        };
        let pair = |text: String| {
            let pair = text.split_once(':').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
            pair.filter(|(name, _)| !name.is_empty()).ok_or_else(|| invalid(EXTRA, "Write each as name:text"))
        };
        let policy = Self {
            template: config
                .given(TEMPLATE)
                .map(Template::parse)
                .transpose()
                .map_err(|reason| invalid(TEMPLATE, reason))?,
            include: list(INCLUDE),
            exclude: list(EXCLUDE),
            metadata: config.text(METADATA).map(|_| list(METADATA)),
            extra: list(EXTRA).into_iter().map(pair).collect::<Result<_, _>>()?,
            hashes_key: config.is(STRATEGY, "composite"),
            pk_fields: list(PK_FIELDS),
            id_prefix: config.given(ID_PREFIX).unwrap_or_default().into(),
            soft_delete: config.is_on(SOFT_DELETE),
            alterations: Alterations::of(config.settings()),
        };
        if let Some((name, _)) = policy.extra.iter().find(|(name, _)| SYSTEM_NAMES.contains(&&**name)) {
            return Err(invalid(EXTRA, &format!("The sink sets {name} itself. Choose another name")));
        }
        let in_template = policy.template.iter().flat_map(Template::names).map(|name| (TEMPLATE, name));
        let in_lists = [(INCLUDE, &policy.include[..]), (METADATA, policy.metadata.as_deref().unwrap_or_default())];
        let in_lists = in_lists.into_iter().flat_map(|(key, names)| names.iter().map(move |name| (key, name)));
        let conflict = in_template.chain(in_lists).find(|(_, name)| policy.excludes(name));
        if let Some((key, name)) = conflict {
            return Err(invalid(key, &format!("{name} is in {EXCLUDE}, so it may appear nowhere")));
        }
        Ok(policy)
    }

    /// Letter case is ignored, so that a mistake hides too much rather than too little.
    pub fn excludes(&self, field: &str) -> bool {
        self.exclude
            .iter()
            .any(|name| name.chars().flat_map(char::to_lowercase).eq(field.chars().flat_map(char::to_lowercase)))
    }

    /// Whether the field is in the default content.
    pub fn includes(&self, field: Field<'_>) -> bool {
        if self.include.is_empty() { !field.is_added } else { self.include.iter().any(|name| name == field.name) }
    }

    pub fn is_metadata(&self, field: Field<'_>) -> bool {
        self.metadata.as_ref().map_or_else(|| self.includes(field), |names| names.iter().any(|name| name == field.name))
    }

    /// Whether the field is in the content or in the metadata.
    pub fn uses(&self, field: Field<'_>) -> bool {
        let in_template = |template: &Template| template.names().any(|name| name == field.name);
        !self.excludes(field.name)
            && (self.is_metadata(field) || self.template.as_ref().map_or_else(|| self.includes(field), in_template))
    }
}

/// An exclusion under a misspelled table would let its field through.
/// With transforms nothing is checked, since one may rename the topics.
pub fn check_exclusions_apply(config: &Config) -> Result<(), Problem> {
    let topics = config.list("topics");
    if topics.is_empty() || config.given("transforms").is_some() {
        return Ok(());
    }
    for key in config.settings().keys() {
        let table = key.strip_prefix("table.").and_then(|rest| rest.strip_suffix(EXCLUDE)?.strip_suffix('.'));
        if table.is_some_and(|table| !is_read(table, &topics)) {
            return Err(Problem::new(key, format!("{key} is for none of the topics. Correct the table's name")));
        }
    }
    Ok(())
}

fn is_read(table: &str, topics: &[String]) -> bool {
    topics.iter().any(|topic| topic.to_lowercase().rsplit('.').next() == Some(&table.to_lowercase()))
}

pub struct Policies {
    default: Rc<Policy>,
    /// The policies of tables that have their own, by their names in lower case.
    tables: BTreeMap<String, Rc<Policy>>,
}

impl Policies {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        let keys = policy_keys();
        let mut overrides = BTreeMap::<String, (String, Settings)>::new();
        for (rest, value) in with_prefix(config.settings(), "table.") {
            let Some((table, key)) =
                rest.split_once('.').and_then(|(table, own)| Some((table, keys.iter().find(|key| key.name == own)?)))
            else {
                let names = Vec::from_iter(keys.iter().map(|key| key.name.as_str())).join(", ");
                let message = format!(
                    "table.{rest} is not a setting. After the table's name, without its schema, comes one of: {names}"
                );
                return Err(Problem::new(format!("table.{rest}"), message));
            };
            let (prefix, own) =
                overrides.entry(table.to_lowercase()).or_insert((format!("table.{table}."), Settings::new()));
            if own.insert(key.name.clone(), value).is_some() {
                return Err(Problem::new(
                    format!("table.{rest}"),
                    format!("{prefix}{} is set twice, in different letter case", key.name),
                ));
            }
        }
        let mut tables = BTreeMap::new();
        for (table, (prefix, mut own)) in overrides {
            if let Some(list) = own.get_mut(EXCLUDE) {
                *list = format!("{},{list}", config.text(EXCLUDE).unwrap_or_default());
            }
            let merged = Config::new(&keys, config.settings().clone().into_iter().chain(own).collect());
            let merged =
                merged.map_err(|error| Problem::new(prefix.trim_end_matches('.'), format!("{prefix}*: {error}")))?;
            tables.insert(table, Policy::read(&merged, &prefix)?.into());
        }
        Ok(Self { default: Policy::read(config, "")?.into(), tables })
    }

    pub fn of(&self, table: &str) -> &Rc<Policy> {
        self.tables.get(&table.to_lowercase()).unwrap_or(&self.default)
    }

    /// This is only a warning, since a transform may rename the topics.
    pub fn warn_of_unread_tables(&self, topics: &[String]) {
        for table in self.tables.keys().filter(|table| !topics.is_empty() && !is_read(table, topics)) {
            runtime::log(
                Level::Warn,
                format!("the settings table.{table}.* are for none of the topics. Check the table's name"),
            );
        }
    }
}
