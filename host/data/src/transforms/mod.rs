//! The transforms and predicates that are part of the worker: Kafka's, Confluent's, and those that take an expression.

mod cast;
mod chain;
mod change;
mod confluent;
mod content;
mod edit;
mod flatten;
mod map_rewrite;
mod mask;
mod near_miss;
mod path;
mod record;
mod relocate;
mod reshape;
mod route;
mod structs;
mod timestamp;
mod transform;

use std::sync::LazyLock;

use ferrule_model::config::{Config, Key};

pub use self::chain::StandardTransforms;
use self::record::Side;
use self::transform::BuildResult;
pub use self::transform::{Condition, ConfiguredTransform, PredicateClass, TransformClass};

const KAFKA: &str = "org.apache.kafka.connect.transforms";
const CONFLUENT: &str = "io.confluent.connect.transforms";
const DEBEZIUM: &str = "io.debezium.transforms";
const FERRULE: &str = "ferrule.transforms";

/// A class's package, its name, its keys, and what builds it.
type Entry = (&'static str, &'static str, fn() -> Vec<Key>, fn(&Config, Side) -> BuildResult);

/// Each of these has one class for keys and one for values.
const FOR_KEY_OR_VALUE: [Entry; 14] = [
    (KAFKA, "Cast", cast::keys, cast::build),
    (KAFKA, "ExtractField", relocate::extract_keys, relocate::build_extract),
    (KAFKA, "Flatten", flatten::keys, flatten::build),
    (KAFKA, "HeaderFrom", relocate::header_from_keys, relocate::build_header_from),
    (KAFKA, "HoistField", relocate::hoist_keys, relocate::build_hoist),
    (KAFKA, "InsertField", reshape::insert_keys, reshape::build_insert),
    (KAFKA, "MaskField", mask::keys, mask::build),
    (KAFKA, "ReplaceField", reshape::replace_keys, reshape::build_replace),
    (KAFKA, "SetSchemaMetadata", reshape::metadata_keys, reshape::build_metadata),
    (KAFKA, "TimestampConverter", timestamp::keys, timestamp::build),
    (CONFLUENT, "Drop", confluent::drop_keys, confluent::build_drop),
    (CONFLUENT, "ExtractTopic", confluent::extract_topic_keys, confluent::build_extract_topic),
    (CONFLUENT, "Filter", confluent::filter_keys, confluent::build_filter),
    (FERRULE, "ExpressionField", content::field_keys, content::build_field),
];

const FOR_RECORDS: [Entry; 12] = [
    (KAFKA, "DropHeaders", relocate::drop_headers_keys, relocate::build_drop_headers),
    (KAFKA, "Filter", Vec::new, route::build_filter),
    (KAFKA, "InsertHeader", relocate::insert_header_keys, relocate::build_insert_header),
    (KAFKA, "RegexRouter", route::regex_keys, route::build_regex),
    (KAFKA, "TimestampRouter", route::timestamp_keys, route::build_timestamp),
    (KAFKA, "ValueToKey", relocate::value_to_key_keys, relocate::build_value_to_key),
    (CONFLUENT, "ExtractTopic$Header", confluent::extract_topic_keys, confluent::build_extract_topic_from_header),
    (CONFLUENT, "TombstoneHandler", confluent::tombstone_keys, confluent::build_tombstone_handler),
    (DEBEZIUM, "ContentBasedRouter", content::script_router_keys, content::build_script_router),
    (DEBEZIUM, "Filter", content::script_filter_keys, content::build_script_filter),
    (FERRULE, "ExpressionFilter", content::filter_keys, content::build_filter),
    (FERRULE, "ExpressionRouter", content::router_keys, content::build_router),
];

/// Every built-in transform, in the order of the class names.
pub static TRANSFORMS: LazyLock<Vec<TransformClass>> = LazyLock::new(|| {
    let class = |(package, name, keys, build): Entry, suffix: &str, side| TransformClass {
        name: format!("{package}.{name}{suffix}"),
        keys,
        side,
        build,
    };
    let sided = FOR_KEY_OR_VALUE
        .into_iter()
        .flat_map(|entry| [class(entry, "$Key", Side::Key), class(entry, "$Value", Side::Value)]);
    let mut classes: Vec<_> = sided.chain(FOR_RECORDS.map(|entry| class(entry, "", Side::Value))).collect();
    classes.sort_by(|a, b| a.name.cmp(&b.name));
    classes
});

pub static PREDICATES: LazyLock<[PredicateClass; 4]> = LazyLock::new(|| {
    let class =
        |package, name, keys, build| PredicateClass { name: format!("{package}.predicates.{name}"), keys, build };
    [
        class(
            FERRULE,
            "ExpressionMatches",
            content::predicate_keys as fn() -> _,
            content::build_predicate as fn(&Config) -> _,
        ),
        class(KAFKA, "HasHeaderKey", route::has_header_keys, route::build_has_header),
        class(KAFKA, "RecordIsTombstone", Vec::new, route::build_is_tombstone),
        class(KAFKA, "TopicNameMatches", route::topic_matches_keys, route::build_topic_matches),
    ]
});
