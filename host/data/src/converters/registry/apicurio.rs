//! The keys that Apicurio's converters share, and the requests of its registry.

use std::time::Duration;

use ferrule_model::config::KeyType::{Boolean, Class, Long, Password, String as Text};
use ferrule_model::config::{Config, Key, trim};
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{DataError, Error};
use serde_json::Value as Json;

use super::framing::{Framing, IdHeaders};
use super::lookups::{Fetched, Lookups, RegistryRequest, id_in, segment};
use super::settings::{Api, IdKind, RegistrySettings, Subject, SubjectStrategy, WriterSchema};
use crate::converters::converter::TYPE_KEY;

pub const URL_KEY: &str = "apicurio.registry.url";
/// The path of the API of Apicurio 3. Its converters have other defaults.
pub const VERSION_3_PATH: &str = "/apis/registry/v3";
const PREFIX: &str = "apicurio.registry.";
const CACHE_SIZE: usize = 1000;

pub fn keys() -> Vec<Key> {
    let key = |name: &str, key_type, about| Key::new(&format!("{PREFIX}{name}"), key_type, about);
    vec![
        key("url", Text, "The registry's URL, such as http://host:8080/apis/registry/v2.").required().non_empty(),
        key("auto-register", Boolean, "Whether a schema that its artifact lacks is registered.").default(false),
        key("auto-register.if-exists", Text, "What registering does if the artifact exists.").one_of(&[
            "RETURN_OR_UPDATE",
            "FIND_OR_CREATE_VERSION",
            "UPDATE",
            "CREATE_VERSION",
            "FAIL",
        ]),
        key("find-latest", Boolean, "Without auto-registration, writes under the latest version.").default(false),
        key("check-period-ms", Long, "How long a schema is kept before it is looked up again.").default(30_000),
        key("artifact-resolver-strategy", Class, "How the artifact is named.").default("TopicIdStrategy"),
        key("artifact.group-id", Text, "Replaces the strategy's group."),
        key("artifact.artifact-id", Text, "Replaces the strategy's artifact."),
        key("artifact.version", Text, "Without auto-registration, writes under this version."),
        key("headers.enabled", Boolean, "Whether the id is in a header. By default it is, unless the URL ends in v3."),
        key("use-id", Text, "Which id is written. By default it is the global one, unless the URL ends in v3.")
            .one_of(&["globalId", "contentId"]),
        key("as-confluent", Boolean, "Whether an id in the payload has four bytes, as Confluent's has.").default(false),
        key("id-handler", Class, "Says by its name whether an id in the payload has four bytes or eight."),
        Key::new("apicurio.auth.username", Text, "The user of a basic login."),
        Key::new("apicurio.auth.password", Password, "The password of a basic login."),
        Key::new("apicurio.auth.service.token.endpoint", Text, "The token endpoint of an OAuth login."),
        Key::new("apicurio.auth.client.id", Text, "The client's id for an OAuth login."),
        Key::new("apicurio.auth.client.secret", Password, "The client's secret for an OAuth login."),
    ]
}

/// Whether a key that has no definition is read by the worker, or changes neither bytes nor requests.
fn is_harmless(name: &str, value: &str) -> bool {
    match name {
        "retry-count" | "retry-backoff-ms" | "fault-tolerant-refresh" | "cache-latest" | "is-key" => true,
        "dereference-schema" | "serde.validation-enabled" => true,
        "avro.encoding" => value == "BINARY",
        "use-specific-avro-reader" => value == "false",
        "converter.serializer" => value.ends_with(".AvroKafkaSerializer"),
        "converter.deserializer" => value.ends_with(".AvroKafkaDeserializer"),
        "avro-datum-provider" => value.ends_with(".DefaultAvroDatumProvider"),
        "headers.handler" => value.ends_with(".DefaultHeadersHandler"),
        "schema-resolver" => value.ends_with(".DefaultSchemaResolver"),
        _ => ["request.headers.", "request.ssl.", "auth."].iter().any(|start| name.starts_with(start)),
    }
}

fn refuse_unsupported(config: &Config) -> Result<(), Error> {
    let known = keys();
    for (key, value) in config.settings() {
        let Some(name) = key.strip_prefix(PREFIX).filter(|_| !trim(value).is_empty()) else { continue };
        if known.iter().all(|known| known.name != *key) && !is_harmless(name, trim(value)) {
            return Err(Error::bad_config(format!("{key} is not supported by Ferrule's converter. Remove it")));
        }
    }
    Ok(())
}

fn given<'a>(config: &'a Config, name: &str) -> Option<&'a str> {
    config.text(&format!("{PREFIX}{name}")).filter(|value| !value.is_empty())
}

fn class_name<'a>(config: &'a Config, name: &str) -> Option<&'a str> {
    given(config, name)?.rsplit('.').next()
}

fn strategy(config: &Config, part: &str) -> Result<SubjectStrategy, Error> {
    if let Some(artifact) = given(config, "artifact.artifact-id") {
        return Ok(SubjectStrategy::Fixed(artifact.into()));
    }
    Ok(match class_name(config, "artifact-resolver-strategy") {
        None | Some("TopicIdStrategy") => SubjectStrategy::Topic(format!("-{part}")),
        Some("SimpleTopicIdStrategy") => SubjectStrategy::Topic(String::new()),
        Some("QualifiedRecordIdStrategy") => SubjectStrategy::Record,
        Some("RecordIdStrategy") => SubjectStrategy::GroupedRecord,
        Some("TopicRecordIdStrategy") => SubjectStrategy::GroupedTopicRecord,
        Some(_) => {
            return Err(Error::bad_config(format!("{PREFIX}artifact-resolver-strategy must be one of Apicurio's")));
        }
    })
}

pub(super) fn settings(config: &Config) -> Result<RegistrySettings, Error> {
    refuse_unsupported(config)?;
    let part: String = config.get(TYPE_KEY)?;
    let is_on = |name| given(config, name) == Some("true");
    let is_version_3 = given(config, "url").is_some_and(|url| url.contains(VERSION_3_PATH));
    let id_bytes = match class_name(config, "id-handler") {
        _ if is_on("as-confluent") => 4,
        None if is_version_3 => 4,
        Some("Legacy4ByteIdHandler" | "Default4ByteIdHandler") => 4,
        None | Some("DefaultIdHandler" | "Legacy8ByteIdHandler") => 8,
        Some(_) => return Err(Error::bad_config(format!("{PREFIX}id-handler must be one of Apicurio's"))),
    };
    let has_headers = given(config, "headers.enabled").map_or(!is_version_3, |enabled| enabled == "true");
    let headers = has_headers.then_some(if part == "key" { &IdHeaders::KEY } else { &IdHeaders::VALUE });
    let uses_content_id = given(config, "use-id").map_or(is_version_3, |kind| kind == "contentId");
    let writer_schema = match given(config, "artifact.version") {
        _ if is_on("auto-register") => WriterSchema::Own { register: true },
        Some(version) => WriterSchema::Version(version.into()),
        None if is_on("find-latest") => WriterSchema::Latest,
        None => WriterSchema::Own { register: false },
    };
    let check_period = given(config, "check-period-ms").and_then(|ms| ms.parse().ok()).map(Duration::from_millis);
    Ok(RegistrySettings {
        api: Api::Apicurio,
        options: config.clone(),
        framing: Framing::Binary { id_bytes, headers },
        id_kind: if uses_content_id { IdKind::Content } else { IdKind::Global },
        // Only the latest version can change.
        latest_ttl: check_period.filter(|_| matches!(writer_schema, WriterSchema::Latest)),
        writer_schema,
        reads_latest: false,
        cache_size: CACHE_SIZE,
        strategy: strategy(config, &part)?,
        group: given(config, "artifact.group-id").map(Into::into),
    })
}

impl IdKind {
    fn member(self) -> &'static str {
        match self {
            Self::Global => "globalId",
            Self::Content => "contentId",
        }
    }
}

fn artifacts_path(group: Option<&str>) -> String {
    format!("/groups/{}/artifacts", segment(group.unwrap_or("default")))
}

pub(super) fn id_of(
    lookups: &mut Lookups,
    settings: &RegistrySettings,
    Subject { group, name }: &Subject,
    own: &RegisteredSchema,
    register: bool,
) -> Result<i64, DataError> {
    let artifacts = artifacts_path(group.as_deref());
    let mut request = RegistryRequest { body: Some(own.text.clone()), registers: register, ..Default::default() };
    if register {
        let if_exists = match given(&settings.options, "auto-register.if-exists") {
            Some("FAIL") => "FAIL",
            Some("UPDATE" | "CREATE_VERSION") => "UPDATE",
            _ => "RETURN_OR_UPDATE",
        };
        if !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(DataError::new("the name of an artifact must be printable ASCII"));
        }
        request.path = format!("{artifacts}?ifExists={if_exists}&canonical=false");
        request.headers =
            vec![("X-Registry-ArtifactId", name.clone()), ("X-Registry-ArtifactType", own.format.clone())];
    } else {
        request.path = format!("{artifacts}/{}/meta?canonical=true", segment(name));
    }
    match lookups.response(request)? {
        Ok(found) => id_in(found, settings.id_kind.member()),
        Err(reason) => {
            let reason = reason.trim_end_matches('.');
            let remedy = if register { "".into() } else { format!(". Register it, or set {PREFIX}auto-register=true") };
            Err(DataError::new(format!("Apicurio Registry, for the schema under {name}: {reason}{remedy}")))
        }
    }
}

/// The registry does not tell a schema's type with its content, so the format is left empty.
pub(super) fn by_id(lookups: &mut Lookups, kind: IdKind, id: i64) -> Result<RegisteredSchema, DataError> {
    let Fetched { text, references } = fetch(lookups, &format!("/ids/{}s/{id}", kind.member()))?;
    let references = lookups.follow_references(references, fetch)?;
    Ok(RegisteredSchema { id, text, references, ..RegisteredSchema::default() })
}

/// With no version, this returns the latest.
pub(super) fn version(
    lookups: &mut Lookups,
    kind: IdKind,
    Subject { group, name }: &Subject,
    version: Option<&str>,
) -> Result<RegisteredSchema, DataError> {
    let version = version.map_or(String::new(), |version| format!("/versions/{}", segment(version)));
    let metadata = lookups.get(&format!("{}/{}{version}/meta", artifacts_path(group.as_deref()), segment(name)))?;
    by_id(lookups, kind, id_in(&metadata, kind.member())?)
}

fn fetch(lookups: &mut Lookups, path: &str) -> Result<Fetched, DataError> {
    let text = lookups.get(path)?.to_string();
    let listed = lookups.get(&format!("{path}/references"))?;
    let references = listed.as_array().into_iter().flatten().map(|reference: &Json| {
        let member = |name: &str| reference[name].as_str().unwrap_or_default();
        let artifacts = artifacts_path(reference["groupId"].as_str());
        let path = format!("{artifacts}/{}/versions/{}", segment(member("artifactId")), segment(member("version")));
        (member("name").into(), path)
    });
    Ok(Fetched { text, references: references.collect() })
}
