//! The S3 sink's keys.

use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_lib_http::check_url;
use ferrule_sdk::aws::{AccessKey, Login, Role};
use ferrule_sdk::prelude::*;

use crate::avro_file::Codec;
use crate::io::aws_login::{Provider, provider, s3_endpoint};
use crate::io::bucket::{Bucket, Encryption, aws_signer};
use crate::parquet_file::Compression;

pub const BUCKET: &str = "s3.bucket.name";
const STORE_URL: &str = "store.url";
const PROVIDER: &str = "s3.credentials.provider.class";
const ROLE: &str = "s3.credentials.provider.sts.role.arn";
const CUSTOMER_KEY: &str = "s3.sse.customer.key";
const AVRO: &str = "io.confluent.connect.s3.format.avro.AvroFormat";
const ACLS: [&str; 8] = [
    "private",
    "public-read",
    "public-read-write",
    "authenticated-read",
    "log-delivery-write",
    "bucket-owner-read",
    "bucket-owner-full-control",
    "aws-exec-read",
];

/// These tune Java's client or its caches, and change nothing that is written.
const IGNORED: [&str; 11] = [
    "retry.backoff.ms",
    "s3.elastic.buffer.enable",
    "s3.elastic.buffer.init.capacity",
    "s3.http.send.expect.continue",
    "s3.part.retries",
    "s3.retry.backoff.ms",
    "schema.cache.size",
    "schema.generator.class",
    "schemas.cache.config",
    "shutdown.timeout.ms",
    "storage.class",
];

/// Confluent's keys that Ferrule lacks, each with its harmless value.
const UNSUPPORTED: [(&str, &str); 3] =
    [("s3.proxy.url", ""), ("s3.schema.partition.affix.type", "none"), ("s3.object.tagging.key.value.pairs", "")];

pub fn keys() -> Vec<Key> {
    let int = |name, about| Key::new(name, KeyType::Int, about);
    let long = |name, about| Key::new(name, KeyType::Long, about);
    let secret = |name, about| Key::new(name, KeyType::Password, about);
    let mut keys = vec![
        text(BUCKET, "The bucket, which must exist.").required().non_empty(),
        text("s3.region", "The bucket's region.").default("us-west-2"),
        text(STORE_URL, "The endpoint of a store other than Amazon's.").grants(Grant::Url(Vec::new())),
        flag("s3.path.style.access.enabled", true, "Whether the bucket is in a URL's path, and not in its host."),
        flag("s3.wan.mode", false, "Whether requests go to Amazon's accelerated endpoint."),
        text("aws.access.key.id", "Without it, the worker's own AWS identity is used, if that is granted."),
        secret("aws.secret.access.key", "The access key's secret."),
        text(PROVIDER, "One of AWS's standard providers, or Confluent's AwsAssumeRoleCredentialsProvider."),
        text(ROLE, "The role that that provider assumes."),
        text("s3.credentials.provider.sts.role.session.name", "The name of the role's session.").default("ferrule"),
        text("s3.credentials.provider.sts.role.external.id", "The external id that the role demands."),
        text("s3.ssea.name", "The store's encryption of each object.").default("").one_of(&["", "AES256", "aws:kms", "aws:kms:dsse"]),
        text("s3.sse.kms.key.id", "The key for encryption by KMS."),
        secret(CUSTOMER_KEY, "Your own key for AES256, in Base64."),
        text("s3.acl.canned", "The canned ACL of each object."),
        flag("s3.object.tagging", false, "Whether each object is tagged with its offsets and its number of records."),
        int("s3.part.size", "The bytes in each part of an upload.").default(25 << 20).at_least(Bucket::MIN_PART_BYTES as i64),
        text("s3.commits.dir", "Where the sink notes what it has written. By default it is _ferrule, in topics.dir."),
        flag("s3.conditional.writes", true, "False is for a store that refuses If-Match. A task that wakes from a freeze may then repeat records."),
        text("topics.dir", "The folder for all topics.").default("topics"),
        text("directory.delim", "What stands between folders.").default("/").non_empty(),
        text("file.delim", "What stands between the topic, the partition and the offset in a name.").default("+").non_empty(),
        int("filename.offset.zero.pad.width", "The digits of the offset in a name.").default(10).between(0, 100),
        text("format.class", "Confluent's JsonFormat, AvroFormat, ParquetFormat or ByteArrayFormat.").required(),
        flag("store.kafka.keys", false, "Whether keys are written too, to objects of their own."),
        text("keys.format.class", "The format of keys.").default(AVRO),
        flag("store.kafka.headers", false, "Whether headers are written too, to objects of their own."),
        text("headers.format.class", "The format of headers.").default(AVRO),
        choice("behavior.on.null.values", &["fail", "ignore", "write"], "Whether a tombstone is a bad record, is skipped, or has its key written."),
        text("tombstone.encoded.partition", "The folder for the keys of tombstones.").default("tombstone"),
        choice("s3.compression.type", &["none", "gzip"], "The compression of JSON and raw bytes."),
        int("s3.compression.level", "The level of gzip. -1 is its default.").default(-1).between(-1, 9),
        choice("avro.codec", &Codec::NAMES, "The compression of Avro."),
        choice("parquet.codec", &Compression::NAMES, "The compression of Parquet."),
        choice("json.decimal.format", &["BASE64", "NUMERIC"], "How JSON has decimals."),
        flag("connect.meta.data", true, "Whether Connect's names, versions and parameters go into Avro schemas."),
        flag("enhanced.avro.schema.support", true, "Whether Avro's enums are kept."),
        flag("allow.optional.map.keys", false, "Whether a map with optional string keys is an Avro map."),
        flag("replace.null.with.default", false, "Whether a null is written as its field's default."),
        text("format.bytearray.extension", "The end of the names of objects with raw bytes.").default(".bin"),
        // A declared key's value is trimmed, and a separator is often white space.
        text("format.bytearray.*", "In format.bytearray.separator, what follows each raw value. By default it is a line end."),
        int("flush.size", "A partition's objects are closed once they have this many records.").required().at_least(1),
        long("rotate.interval.ms", "They are also closed once they span this much of timestamp.extractor's time.").default(-1),
        long("rotate.schedule.interval.ms", "They are also closed at each multiple of this since midnight.").default(-1),
        choice("schema.compatibility", &["NONE", "BACKWARD", "FORWARD", "FULL"], "With NONE, a new schema closes the objects. Otherwise each schema has its own, side by side."),
        int("partitioner.max.open.files", "A partition's objects are closed before there are more than this. -1 means 10,000.").default(-1),
        text("partitioner.class", "Confluent's DefaultPartitioner, FieldPartitioner, TimeBasedPartitioner, DailyPartitioner or HourlyPartitioner.")
            .default("io.confluent.connect.storage.partitioner.DefaultPartitioner"),
        Key::new("partition.field.name", KeyType::List, "The fields that FieldPartitioner makes folders of."),
        long("partition.duration.ms", "The time that one of TimeBasedPartitioner's folders spans.").default(-1),
        text("path.format", "The pattern of its folders, such as 'year'=YYYY/'month'=MM."),
        text("locale", "The language of names in that pattern, which must be English."),
        text("timezone", "The zone of folders and of scheduled rotations. By default it is UTC."),
        text("timestamp.extractor", "A record's time: Wallclock, Record or RecordField.").default("Wallclock"),
        text("timestamp.field", "The field for RecordField.").default("timestamp"),
    ];
    keys.extend(IGNORED.map(|name| text(name, "It has no effect.")));
    keys
}

pub fn unsupported(config: &Config) -> impl Iterator<Item = Problem> {
    let is_set = |(key, harmless): &(&str, &str)| config.given(key).is_some() && !config.is(key, harmless);
    UNSUPPORTED
        .into_iter()
        .filter(is_set)
        .map(|(key, _)| Problem::new(key, format!("{key} is not supported. Remove it")))
}

fn login(config: &Config, region: &str) -> Result<Login, Problem> {
    let given = |key| config.given(key).map(String::from);
    let key = match (given("aws.access.key.id"), given("aws.secret.access.key")) {
        (Some(id), Some(secret)) => Some(AccessKey { id, secret, session_token: None }),
        (None, None) => None,
        _ => return Err(Problem::new("aws.access.key.id", "Set both aws.access.key.id and aws.secret.access.key")),
    };
    let role = given(ROLE).map(|arn| Role {
        arn,
        session_name: given("s3.credentials.provider.sts.role.session.name").unwrap_or("ferrule".into()),
        external_id: given("s3.credentials.provider.sts.role.external.id"),
    });
    if (provider(PROVIDER, config.given(PROVIDER))? == Provider::AssumedRole) != role.is_some() {
        return Err(Problem::new(
            ROLE,
            format!("{ROLE} and the class AwsAssumeRoleCredentialsProvider need each other"),
        ));
    }
    Ok(Login { key, profile: None, role, region: region.into(), service: "s3".into() })
}

fn encryption(config: &Config) -> Result<Encryption, Problem> {
    let unused = |key: &str| Problem::new(key, format!("{key} would do nothing. Set s3.ssea.name to match it"));
    match (config.given("s3.ssea.name"), config.given(CUSTOMER_KEY), config.given("s3.sse.kms.key.id")) {
        (Some("AES256"), Some(key), None) => Encryption::with_customers_key(key)
            .ok_or_else(|| Problem::new(CUSTOMER_KEY, format!("{CUSTOMER_KEY} must be in Base64"))),
        (_, Some(_), _) => Err(unused(CUSTOMER_KEY)),
        (None | Some("AES256"), _, Some(_)) => Err(unused("s3.sse.kms.key.id")),
        (Some(algorithm), None, kms_key) => Ok(Encryption::by_the_store(algorithm, kms_key)),
        (None, None, None) => Ok(Encryption::default()),
    }
}

pub fn bucket(config: &Config) -> Result<Bucket, Problem> {
    let name = config.given(BUCKET).unwrap_or_default();
    let region = config.given("s3.region").unwrap_or("us-west-2");
    let is_path_style = config.is_on("s3.path.style.access.enabled");
    let url = match config.given(STORE_URL) {
        Some(url) => check_url(STORE_URL, url).map(|()| Bucket::url_at(url, name, is_path_style))?,
        None if config.is_on("s3.wan.mode") => Bucket::url_at("https://s3-accelerate.amazonaws.com", name, false),
        None => Bucket::url_at(&s3_endpoint(region), name, is_path_style),
    };
    let acl = config.given("s3.acl.canned");
    if let Some(unknown) = acl.filter(|acl| !ACLS.contains(acl)) {
        return Err(Problem::invalid("s3.acl.canned", unknown, format!("Use one of {}", ACLS.join(", "))));
    }
    Ok(Bucket {
        name: name.into(),
        url,
        signer: aws_signer(login(config, region)?),
        encryption: encryption(config)?,
        creation_headers: Vec::from_iter(acl.map(|acl| ("x-amz-acl".into(), acl.into()))),
        part_bytes: config.get("s3.part.size").unwrap_or(Bucket::MIN_PART_BYTES),
    })
}

/// Gives the last part of a class's name.
pub fn class_name<'a>(config: &'a Config, key: &str) -> &'a str {
    config.given(key).and_then(|class| class.rsplit(['.', '$']).next()).unwrap_or_default()
}
