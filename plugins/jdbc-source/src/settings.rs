//! The connector's keys.

use fancy_regex::Regex;
use ferrule_lib_common::settings::{ConfigExt, choice, flag, millis, only_built_in, text, time_zone};
use ferrule_lib_sql::{Endpoint, url_grant};
use ferrule_sdk::prelude::*;
use jiff::tz::TimeZone;

use crate::columns::{Granularity, Types};
use crate::database::TableName;

pub const URL: &str = "connection.url";
pub const ID_COLUMN: &str = "incrementing.column.name";
pub const TIME_COLUMNS: &str = "timestamp.column.name";
pub const WAITS: &str = "wait.for.transactions";
pub const GRANULARITY: &str = "timestamp.granularity";
const LISTS: [&str; 4] = ["table.whitelist", "table.blacklist", "table.include.list", "table.exclude.list"];

pub fn keys() -> Vec<Key> {
    let list = |name, about| Key::new(name, KeyType::List, about);
    let granularities = [
        "connect_logical",
        "micros_long",
        "micros_string",
        "micros_iso_datetime_string",
        "nanos_long",
        "nanos_string",
        "nanos_iso_datetime_string",
    ];
    vec![
        text(URL, "jdbc:postgresql://HOST:PORT/DATABASE, or likewise with mysql or mariadb.")
            .required()
            .grants(url_grant()),
        text("connection.user", "The database user.").importance(Importance::High),
        Key::new("connection.password", KeyType::Password, "The user's password.").importance(Importance::High),
        text("mode", "How new rows are found.").required().one_of_ignoring_case(&[
            "bulk",
            "incrementing",
            "timestamp",
            "timestamp+incrementing",
        ]),
        text(ID_COLUMN, "The column of growing ids. By default it is the one that the server generates."),
        list(
            TIME_COLUMNS,
            "The column with the time of a row's last change. Of several, the first that is not null counts.",
        ),
        Key::new(
            "timestamp.initial",
            KeyType::Long,
            "The milliseconds since 1970 after which the first poll starts. -1 is now.",
        ),
        millis("timestamp.delay.interval.ms", 0, "How old a row's time must be before it is read."),
        flag(
            WAITS,
            true,
            "Whether a poll waits for open transactions. Without this, the rows of one that commits late are lost.",
        ),
        flag(
            "validate.non.null",
            true,
            "Whether a table is refused whose cursor may be null, since such a row is never read.",
        ),
        text("topic.prefix", "Starts each table's topic. With a query it is the whole name.")
            .default("")
            .importance(Importance::High),
        list(LISTS[0], "The tables to read, each with or without its schema.").importance(Importance::High),
        list(LISTS[1], "The tables not to read."),
        list(LISTS[2], "Regular expressions for the qualified names of the tables to read."),
        list(LISTS[3], "Regular expressions for the qualified names of the tables not to read."),
        list("table.types", "The kinds of table to read, such as TABLE and VIEW.").default("TABLE"),
        text("schema.pattern", "The schemas to read, as a pattern of LIKE."),
        text("catalog.pattern", "The database, which must be the one in the URL."),
        text("query", "A query to read in place of tables."),
        text("query.suffix", "SQL that ends each query, such as a LIMIT."),
        millis("poll.interval.ms", 5000, "The pause between two polls of a table."),
        millis("table.poll.interval.ms", 60_000, "How often new tables are looked for."),
        choice(
            "numeric.mapping",
            &["none", "precision_only", "best_fit", "best_fit_eager_double"],
            "Whether PostgreSQL's NUMERIC becomes an integer or a double where it fits.",
        ),
        flag("numeric.precision.mapping", false, "The older key for precision_only."),
        choice(GRANULARITY, &granularities, "How timestamps are sent. Connect's own type has only milliseconds."),
        text("db.timezone", "The zone of timestamps that have none.").default("UTC"),
    ]
}

/// Table lists, whose items all become regular expressions.
struct TableList(Vec<Regex>);

impl TableList {
    fn read(config: &Config, names_key: &str, patterns_key: &str) -> Result<Self, Problem> {
        let names = config
            .list(names_key)
            .into_iter()
            .map(|name| fancy_regex::escape(&name.replace(['"', '`'], "")).into_owned());
        let compile = |pattern: String| {
            Regex::new(&format!("^(?:{pattern})$"))
                .map_err(|error| Problem::invalid(patterns_key, &pattern, format!("Not a regular expression: {error}")))
        };
        names
            .chain(config.list(patterns_key))
            .filter(|item| !item.is_empty())
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    fn has(&self, names: &[String]) -> bool {
        self.0.iter().any(|regex| {
            names.iter().any(|name| regex.is_match(name).expect("a pattern needs too much backtracking. Simplify it"))
        })
    }
}

pub struct SourceSettings {
    pub endpoint: Endpoint,
    pub uses_ids: bool,
    pub id_column: Option<String>,
    /// It is empty unless the mode has timestamps.
    pub time_columns: Vec<String>,
    pub initial_ms: Option<i64>,
    pub delay: Duration,
    pub waits: bool,
    pub refuses_null_cursors: bool,
    pub prefix: String,
    pub query: Option<String>,
    pub suffix: String,
    pub poll_interval: Duration,
    pub table_interval: Duration,
    pub types: Types,
    included: TableList,
    excluded: TableList,
    table_kinds: Vec<String>,
    schemas: TableList,
}

impl SourceSettings {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let url = config.text(URL).unwrap_or_default();
        let endpoint = Endpoint::from_url(url, config.text("connection.user"), config.text("connection.password"));
        let endpoint = endpoint.map_err(|reason| Problem::new(URL, format!("{URL}: {reason}")))?;
        let mode = config.chosen("mode");
        check_combinations(config, &mode, &endpoint)?;
        let sql = |key| config.given(key).map(|sql| sql.trim_end_matches([';', ' ', '\n', '\r']).to_owned());
        let like =
            config.given("schema.pattern").map(|like| fancy_regex::escape(like).replace('%', ".*").replace('_', "."));
        Ok(Self {
            uses_ids: mode.ends_with("incrementing"),
            id_column: config.given(ID_COLUMN).map(Into::into),
            time_columns: if mode.starts_with("timestamp") { config.list(TIME_COLUMNS) } else { Vec::new() },
            initial_ms: config.get("timestamp.initial").ok(),
            delay: config.duration("timestamp.delay.interval.ms"),
            waits: config.is_on(WAITS),
            refuses_null_cursors: config.is_on("validate.non.null"),
            prefix: config.given("topic.prefix").unwrap_or_default().into(),
            query: sql("query"),
            suffix: sql("query.suffix").unwrap_or_default(),
            poll_interval: config.duration("poll.interval.ms"),
            table_interval: config.duration("table.poll.interval.ms"),
            types: types(config, url)?,
            included: TableList::read(config, LISTS[0], LISTS[2])?,
            excluded: TableList::read(config, LISTS[1], LISTS[3])?,
            table_kinds: config.list("table.types"),
            schemas: TableList(Vec::from_iter(like.and_then(|like| Regex::new(&format!("^{like}$")).ok()))),
            endpoint,
        })
    }

    /// Any suffix may be a limit. In bulk mode it is meant to leave rows out.
    pub fn is_limited(&self) -> bool {
        !self.suffix.is_empty() && !self.is_bulk()
    }

    pub fn is_bulk(&self) -> bool {
        !self.uses_ids && self.time_columns.is_empty()
    }

    pub fn reads(&self, TableName { schema, name, kind }: &TableName) -> bool {
        let names = [name.clone(), format!("{schema}.{name}"), format!("{}.{schema}.{name}", self.endpoint.database)];
        let is_named = self.included.has(&names);
        // Whoever names a partitioned table means it to be read.
        let is_of_kind = self.table_kinds.iter().any(|wanted| wanted.eq_ignore_ascii_case(kind))
            || (is_named && kind == "PARTITIONED TABLE");
        let is_in_schema = self.schemas.0.is_empty() || self.schemas.has(std::slice::from_ref(schema));
        is_of_kind && is_in_schema && (is_named || self.included.0.is_empty()) && !self.excluded.has(&names)
    }
}

fn check_combinations(config: &Config, mode: &str, endpoint: &Endpoint) -> Result<(), Problem> {
    only_built_in(config, "catalog.pattern", &[&endpoint.database, "%"], "Name the database in connection.url")?;
    only_built_in(
        config,
        "transaction.isolation.mode",
        &["default", "read_committed", "repeatable_read"],
        "Each query reads only what is committed",
    )?;
    only_built_in(
        config,
        "jdbc.credentials.provider.class",
        &["DefaultJdbcCredentialsProvider"],
        "Ferrule cannot run Java classes",
    )?;
    for key in ["timestamp.columns.mapping", "incrementing.column.mapping"] {
        only_built_in(config, key, &[], "Make one connector for each set of tables whose cursors have the same name")?;
    }
    if mode.starts_with("timestamp") && config.given(TIME_COLUMNS).is_none() {
        return Err(Problem::new(TIME_COLUMNS, format!("Set {TIME_COLUMNS}, which this mode needs")));
    }
    match LISTS.into_iter().find(|key| config.given(key).is_some()) {
        Some(key) if config.given("query").is_some() => {
            Err(Problem::new(key, format!("Set only one of query and {key}")))
        }
        _ if config.given("query").is_some() && config.given("topic.prefix").is_none() => {
            Err(Problem::new("topic.prefix", "Set topic.prefix, which names the query's topic"))
        }
        _ => Ok(()),
    }
}

fn types(config: &Config, url: &str) -> Result<Types, Problem> {
    let chosen = config.chosen(GRANULARITY);
    let (unit, digits) = if chosen.starts_with("nanos") { (1000, 9) } else { (1, 6) };
    let granularity = match chosen.split_once('_').unwrap_or_default().1 {
        "long" => Granularity::Number(unit),
        "string" => Granularity::NumberAsText(unit),
        "logical" => Granularity::Logical,
        _ => Granularity::Iso(digits),
    };
    let is_precision_only = config.is_on("numeric.precision.mapping") && config.is("numeric.mapping", "none");
    Ok(Types {
        numeric_mapping: if is_precision_only { "precision_only".into() } else { config.chosen("numeric.mapping") },
        granularity,
        zone: Some(time_zone("db.timezone", config.given("db.timezone"))?).filter(|zone| *zone != TimeZone::UTC),
        has_null_for_zero_dates: url
            .to_ascii_lowercase()
            .replace('_', "")
            .contains("zerodatetimebehavior=converttonull"),
        sends_extra_micros: config.is_strict(),
    })
}
