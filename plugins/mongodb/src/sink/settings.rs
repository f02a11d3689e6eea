//! The sink's keys. All but those of the connection can be set for one topic, as `topic.override.TOPIC.KEY`.

use ferrule_lib_common::key_stores::StoreKeys;
use ferrule_lib_common::settings::{ConfigExt, choice, flag, millis, only_built_in, simple_name, text};
use ferrule_lib_events::Placeholder;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::prelude::*;

use crate::client::{Endpoint, url_grant};

pub const URI: &str = "connection.uri";
const OVERRIDE: &str = "topic.override.";
const PACKAGE: &str = "com.mongodb.kafka.connect.sink";
const TOLERANCE: &str = "mongo.errors.tolerance";
const ROOTS: StoreKeys = StoreKeys {
    location: "connection.ssl.truststore",
    password: "connection.ssl.truststorePassword",
    is_identity: false,
};
const IDENTITY: StoreKeys =
    StoreKeys { location: "connection.ssl.keystore", password: "connection.ssl.keystorePassword", is_identity: true };

pub fn keys() -> Vec<Key> {
    let own = vec![
        Key::new(
            URI,
            KeyType::Password,
            "mongodb://USER:PASSWORD@HOST:PORT,HOST:PORT/?replicaSet=NAME, or mongodb+srv://HOST.",
        )
        .required()
        .grants(url_grant()),
        text(&format!("{OVERRIDE}*"), "A key for one topic, as TOPIC.KEY."),
        millis("rate.limiting.timeout", 0, "How long the task pauses after every so many batches."),
        Key::new("rate.limiting.every.n", KeyType::Int, "That number of batches.").default(0).at_least(0),
    ];
    [own, ROOTS.define(), IDENTITY.define(), topic_keys()].concat()
}

fn topic_keys() -> Vec<Key> {
    let class = |name, default, about| text(name, about).default(format!("{PACKAGE}.{default}"));
    let mut keys = vec![
        text("database", "The database to write to. It must be set.").importance(Importance::High),
        text("collection", "The collection to write to. By default it is named as the topic."),
        class(
            "namespace.mapper",
            "namespace.mapping.DefaultNamespaceMapper",
            "With FieldPathNamespaceMapper, fields name the database and the collection.",
        ),
        flag("namespace.mapper.error.if.invalid", false, "Whether a record that lacks such a field is a bad record."),
        class("document.id.strategy", "processor.id.strategy.BsonOidStrategy", "Where a document's _id comes from."),
        flag("document.id.strategy.overwrite.existing", false, "Whether that replaces an _id which the value has."),
        choice("document.id.strategy.uuid.format", &["string", "binary"], "How UuidStrategy writes its ids."),
        class(
            "writemodel.strategy",
            "writemodel.strategy.DefaultWriteModelStrategy",
            "How a document is written. By default it replaces the one with its _id.",
        ),
        flag("delete.on.null.values", false, "Whether a tombstone deletes its document. Otherwise it is a bad record."),
        class(
            "delete.writemodel.strategy",
            "writemodel.strategy.DeleteOneDefaultStrategy",
            "How a tombstone finds its document.",
        ),
        Key::new("post.processor.chain", KeyType::List, "The classes that change each document, in their order.")
            .default(format!("{PACKAGE}.processor.DocumentIdAdder")),
        text("field.renamer.mapping", "For RenameByMapping, a JSON array of objects with oldName and newName.")
            .default("[]"),
        text("field.renamer.regexp", "For RenameByRegExp, a JSON array of objects with regexp, pattern and replace.")
            .default("[]"),
        text(
            "change.data.capture.handler",
            "The class that applies Debezium's events, in place of the strategies and processors.",
        ),
        Placeholder::key(),
        Key::new("max.batch.size", KeyType::Int, "The most writes in one command. 0 leaves it to the server's limit.")
            .default(0)
            .at_least(0),
        text("timeseries.timefield", "With this, a missing collection is created as a time series on that field."),
        text("timeseries.metafield", "The field that tells the series apart."),
        text("timeseries.granularity", "The usual gap in a series: seconds, minutes or hours."),
        Key::new("timeseries.expire.after.seconds", KeyType::Long, "How long a measurement is kept. 0 is for ever.")
            .default(0)
            .at_least(0),
        flag(
            "timeseries.timefield.auto.convert",
            false,
            "Whether milliseconds or ISO 8601 text in the time field become a date.",
        ),
    ];
    for part in ["key", "value"] {
        let partial = format!("document.id.strategy.partial.{part}.projection");
        keys.extend([
            text(
                &format!("namespace.mapper.{part}.database.field"),
                &format!("The {part}'s field that names the database."),
            ),
            text(
                &format!("namespace.mapper.{part}.collection.field"),
                &format!("The {part}'s field that names the collection."),
            ),
            text(
                &format!("{part}.projection.type"),
                "AllowList or BlockList, for a partial id that has no type of its own.",
            ),
            text(&format!("{part}.projection.list"), &format!("The {part}'s fields that a projector keeps or drops.")),
            text(&format!("{partial}.type"), &format!("AllowList or BlockList, for an id that is part of the {part}.")),
            text(&format!("{partial}.list"), "The fields that such an id keeps or drops."),
        ]);
    }
    keys
}

pub fn endpoint(config: &Config) -> Result<Endpoint, Problem> {
    only_built_in(config, "mongo.custom.auth.mechanism.enable", &["false"], "Ferrule cannot run Java classes")?;
    only_built_in(config, "csfle.enabled", &["false"], "Ferrule does not encrypt fields")?;
    let parsed = Endpoint::parse(config.given(URI).unwrap_or_default());
    let mut endpoint = parsed.map_err(|reason| Problem::new(URI, format!("{URI}: {reason}")))?;
    endpoint.tls.roots = ROOTS.read(config)?;
    endpoint.tls.identity = IDENTITY.read(config)?;
    endpoint.read_mode = "primary";
    Ok(endpoint)
}

/// Returns the config with the topic's own keys in place of the others.
pub fn of_topic(config: &Config, topic: &str) -> Result<Config, Problem> {
    let mut settings = config.settings().clone();
    settings.extend(with_prefix(config.settings(), &format!("{OVERRIDE}{topic}.")));
    let own = Config::new(&topic_keys(), settings)
        .map_err(|error| Problem::new(format!("{OVERRIDE}{topic}"), error.message))?;
    let is_tolerant = |config: &Config, key| config.given(key).map(|tolerance| !tolerance.eq_ignore_ascii_case("none"));
    let wanted = is_tolerant(&own, TOLERANCE).or(is_tolerant(&own, "errors.tolerance")).unwrap_or(false);
    if wanted != is_tolerant(config, "errors.tolerance").unwrap_or(false) {
        return Err(Problem::new(
            TOLERANCE,
            format!("{TOLERANCE} or a topic's tolerance differs from errors.tolerance, which alone decides. Set that"),
        ));
    }
    Ok(own)
}

/// Lists the topics that have keys of their own.
pub fn overridden_topics(config: &Config) -> Result<Vec<String>, Problem> {
    let ignored = ["errors.tolerance", TOLERANCE, "errors.log.enable", "mongo.errors.log.enable", "bulk.write.ordered"];
    let names = Vec::from_iter(topic_keys().into_iter().map(|key| key.name).chain(ignored.map(String::from)));
    let topic = |rest: &String| {
        let topics = names.iter().filter_map(|name| rest.strip_suffix(name)?.strip_suffix('.'));
        let key = format!("{OVERRIDE}{rest}");
        let unknown =
            || Problem::new(&key, format!("{key} does not end in a key that a topic can have. Correct or remove it"));
        topics.min_by_key(|topic| topic.len()).map(String::from).ok_or_else(unknown)
    };
    with_prefix(config.settings(), OVERRIDE).keys().map(topic).collect()
}

/// Returns the simple name of the class that a key names.
pub fn class<'a>(config: &'a Config, key: &str) -> &'a str {
    simple_name(config.given(key).unwrap_or_default())
}

pub fn unknown_class(key: &str, class: &str) -> Problem {
    Problem::invalid(key, class, "Ferrule cannot run Java classes, and has no such one built in")
}
