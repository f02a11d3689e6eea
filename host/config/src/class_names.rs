//! What a class name that several vendors use means, and what comes nearest to a class that is missing.

use ferrule_model::config::{Problem, trim};

/// Classes that share their simple name, each with keys that only it has. The first that fits is meant, and one with
/// no keys always fits.
const SHARED_NAMES: &[(&str, &[&str])] = &[
    ("io.apicurio.registry.utils.converter.AvroConverter", &["apicurio.registry.url"]),
    ("io.confluent.connect.avro.AvroConverter", &[]),
    ("com.blueapron.connect.protobuf.ProtobufConverter", &["protoClassName"]),
    ("io.debezium.converters.ByteArrayConverter", &["delegate.converter.type"]),
    ("org.apache.kafka.connect.converters.ByteArrayConverter", &[]),
    ("io.debezium.transforms.Filter", &["language", "condition"]),
    ("org.apache.kafka.connect.transforms.Filter", &[]),
    (
        "io.debezium.connector.jdbc.JdbcSinkConnector",
        &["connection.username", "primary.key.mode", "schema.evolution", "collection.name.format"],
    ),
    ("io.confluent.connect.jdbc.JdbcSinkConnector", &["connection.user", "pk.mode", "auto.create", "auto.evolve"]),
    (
        "io.confluent.kafka.connect.datagen.DatagenConnector",
        &["kafka.topic", "quickstart", "schema.string", "schema.filename"],
    ),
    ("io.confluent.connect.http.HttpSinkConnector", &["http.api.url"]),
    ("io.aiven.kafka.connect.http.HttpSinkConnector", &["http.authorization.type"]),
    ("io.lenses.streamreactor.connect.aws.s3.sink.S3SinkConnector", &["connect.s3.kcql"]),
    ("io.aiven.kafka.connect.s3.S3SinkConnector", &["aws.s3.bucket.name"]),
    ("org.apache.iceberg.connect.IcebergSinkConnector", &[]),
];

/// A word in the name of a missing class, and the simple name of the class whose work comes nearest.
const RELATED: &[(&str, &str)] = &[
    ("jdbcsource", "JdbcSourceConnector"),
    ("mongosink", "MongoSinkConnector"),
    ("mongodbsink", "MongoSinkConnector"),
    ("mongo", "MongoDbConnector"),
    ("elastic", "ElasticsearchSinkConnector"),
    ("opensearch", "OpenSearchSinkConnector"),
    ("mirror", "MirrorSourceConnector"),
    ("replicator", "MirrorSourceConnector"),
    ("postgres", "PostgresConnector"),
    ("mysql", "MySqlConnector"),
    ("mariadb", "MariaDbConnector"),
    ("db2", "Db2Connector"),
    ("hana", "HanaConnector"),
    ("jdbc", "JdbcSinkConnector"),
    ("datagen", "DatagenConnector"),
    ("faker", "DatagenConnector"),
    ("httpsink", "HttpSinkConnector"),
    ("restsink", "HttpSinkConnector"),
    ("s3sink", "S3SinkConnector"),
    ("iceberg", "IcebergSinkConnector"),
    ("spooldir", "FileStreamSourceConnector"),
    ("filepulse", "FileStreamSourceConnector"),
    ("avro", "AvroConverter"),
    ("proto", "ProtobufConverter"),
    ("jsonschema", "JsonSchemaConverter"),
    ("json", "JsonConverter"),
    ("filter", "ExpressionFilter"),
    ("rout", "ExpressionRouter"),
    ("topic", "ExpressionRouter"),
    ("unwrap", "ExtractNewRecordState"),
    ("predicate", "ExpressionMatches"),
];

/// `a.b.Cast$Value` has the simple name `Cast$Value`.
fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// Returns the full name that the keys show a short name to mean, or else the name itself.
pub fn intended(name: &str, has_key: impl Fn(&str) -> bool) -> &str {
    let has_name = |class: &str| {
        let rest = simple_name(class).strip_prefix(name).filter(|_| !name.is_empty());
        matches!(rest, Some("" | "Connector" | "Converter"))
    };
    let fits = |keys: &[&str]| keys.is_empty() || keys.iter().any(|key| has_key(key));
    SHARED_NAMES.iter().find(|(class, keys)| has_name(class) && fits(keys)).map_or(name, |(class, _)| class)
}

/// Returns a sentence that names the nearest of the `known` classes, if any is near.
pub fn nearest(missing: &str, known: &[String]) -> Option<String> {
    const MAX_TYPOS: usize = 2;
    let missing = missing.to_lowercase();
    let wanted = simple_name(&missing);
    let stem = |name: &str| name.split('$').next().unwrap_or_default().trim_end_matches("connector").to_owned();
    let with_name = |is_near: &dyn Fn(&str) -> bool| {
        let near = known.iter().filter(|class| is_near(&simple_name(class).to_lowercase()));
        Some(Vec::from_iter(near.map(String::as_str)).join(" or ")).filter(|names| !names.is_empty())
    };
    let is_typo =
        |name: &str| (2 * MAX_TYPOS..200).contains(&wanted.len()) && strsim::osa_distance(name, wanted) <= MAX_TYPOS;
    let related = || {
        let mut related = RELATED.iter().filter(|(word, _)| missing.contains(word));
        related.find_map(|(_, class)| with_name(&|name| name.eq_ignore_ascii_case(class)))
    };
    let names = with_name(&|name| name == wanted)
        .or_else(|| with_name(&|name| stem(name) == stem(wanted)))
        .or_else(|| with_name(&is_typo))
        .or_else(related)?;
    Some(format!(
        "The nearest that Ferrule has is {names}. Write its full name, and check that it takes the same keys."
    ))
}

pub fn no_such_class(key: &str, class: &str, known: Vec<String>) -> Problem {
    let class = trim(class);
    let hint = nearest(class, &known).map(|hint| format!(" {hint}")).unwrap_or_default();
    Problem::invalid(key, class, format!("Class {class} could not be found.{hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_decide_what_a_short_name_means() {
        let with = |name, key: &str| intended(name, |asked| asked == key);
        assert_eq!(with("AvroConverter", "schema.registry.url"), "io.confluent.connect.avro.AvroConverter");
        assert_eq!(with("Avro", "apicurio.registry.url"), "io.apicurio.registry.utils.converter.AvroConverter");
        assert_eq!(with("JdbcSink", "pk.mode"), "io.confluent.connect.jdbc.JdbcSinkConnector");
        assert_eq!(with("Datagen", "quickstart"), "io.confluent.kafka.connect.datagen.DatagenConnector");
        assert_eq!(with("Datagen", "topic"), "Datagen");
        assert_eq!(with("ferrule.DatagenConnector", "quickstart"), "ferrule.DatagenConnector");
        assert_eq!(with("", "language"), "");
    }

    #[test]
    fn a_missing_class_gets_the_nearest_by_name_by_spelling_or_by_its_work() {
        let known = ["a.Cast$Key", "a.Cast$Value", "a.HttpSinkConnector", "a.PostgresConnector"].map(String::from);
        let cases = [
            ("b.HttpSinkConnector", "a.HttpSinkConnector."),
            ("a.Cast", "a.Cast$Key or a.Cast$Value."),
            ("a.PostgressConnector", "a.PostgresConnector."),
            ("io.confluent.connect.cdc.PostgresCdcSource", "a.PostgresConnector."),
        ];
        for (missing, expected) in cases {
            assert!(nearest(missing, &known).unwrap().contains(&format!(" is {expected}")), "{missing}");
        }
        assert_eq!(nearest("b.SnowflakeSinkConnector", &known), None);
    }
}
