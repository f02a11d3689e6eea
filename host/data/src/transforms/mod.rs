//! Kafka's standard transforms and predicates.

mod cast;
mod chain;
mod change;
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

const PACKAGE: &str = "org.apache.kafka.connect.transforms";

/// Every standard transform, in the order of the class names.
pub static TRANSFORMS: LazyLock<Vec<TransformClass>> = LazyLock::new(|| {
    type Entry = (&'static str, fn() -> Vec<Key>, fn(&Config, Side) -> BuildResult);
    let for_key_or_value: [Entry; 10] = [
        ("Cast", cast::keys, cast::build),
        ("ExtractField", relocate::extract_keys, relocate::build_extract),
        ("Flatten", flatten::keys, flatten::build),
        ("HeaderFrom", relocate::header_from_keys, relocate::build_header_from),
        ("HoistField", relocate::hoist_keys, relocate::build_hoist),
        ("InsertField", reshape::insert_keys, reshape::build_insert),
        ("MaskField", mask::keys, mask::build),
        ("ReplaceField", reshape::replace_keys, reshape::build_replace),
        ("SetSchemaMetadata", reshape::metadata_keys, reshape::build_metadata),
        ("TimestampConverter", timestamp::keys, timestamp::build),
    ];
    let for_records: [Entry; 6] = [
        ("DropHeaders", relocate::drop_headers_keys, relocate::build_drop_headers),
        ("Filter", Vec::new, route::build_filter),
        ("InsertHeader", relocate::insert_header_keys, relocate::build_insert_header),
        ("RegexRouter", route::regex_keys, route::build_regex),
        ("TimestampRouter", route::timestamp_keys, route::build_timestamp),
        ("ValueToKey", relocate::value_to_key_keys, relocate::build_value_to_key),
    ];
    let class = |(name, keys, build): Entry, suffix: &str, side| TransformClass {
        name: format!("{PACKAGE}.{name}{suffix}"),
        keys,
        side,
        build,
    };
    let sided = for_key_or_value
        .into_iter()
        .flat_map(|entry| [class(entry, "$Key", Side::Key), class(entry, "$Value", Side::Value)]);
    let mut classes: Vec<_> = sided.chain(for_records.map(|entry| class(entry, "", Side::Value))).collect();
    classes.sort_by(|a, b| a.name.cmp(&b.name));
    classes
});

pub static PREDICATES: LazyLock<[PredicateClass; 3]> = LazyLock::new(|| {
    let class = |name: &str, keys, build| PredicateClass { name: format!("{PACKAGE}.predicates.{name}"), keys, build };
    [
        class("HasHeaderKey", route::has_header_keys as fn() -> _, route::build_has_header as fn(&Config) -> _),
        class("RecordIsTombstone", Vec::new, route::build_is_tombstone),
        class("TopicNameMatches", route::topic_matches_keys, route::build_topic_matches),
    ]
});
