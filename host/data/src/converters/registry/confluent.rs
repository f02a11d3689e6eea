//! The keys that Confluent's converters share, and the requests of its Schema Registry.

use std::time::Duration;

use ferrule_model::config::KeyType::{Boolean, Class, Int, List, Password, String as Text};
use ferrule_model::config::{Config, Key, trim};
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{DataError, Error};
use serde_json::{Value as Json, json};

use super::framing::Framing;
use super::lookups::{Fetched, Lookups, RegistryRequest, id_in, segment};
use super::settings::{Api, IdKind, RegistrySettings, Subject, SubjectStrategy, WriterSchema};
use crate::converters::converter::TYPE_KEY;

pub const URL_KEY: &str = "schema.registry.url";
const NORMALIZE_KEY: &str = "normalize.schemas";
const DEFAULT_FORMAT: &str = "AVRO";

pub fn keys() -> Vec<Key> {
    let flag = |name, default: bool, about| Key::new(name, Boolean, about).default(default);
    let strategy = |name| {
        let about = "TopicNameStrategy, RecordNameStrategy or TopicRecordNameStrategy.";
        Key::new(name, Class, about).default("io.confluent.kafka.serializers.subject.TopicNameStrategy")
    };
    vec![
        Key::new(URL_KEY, List, "The registry's URLs, tried in turn.").required().non_empty(),
        Key::new("basic.auth.credentials.source", Text, "URL, USER_INFO or SASL_INHERIT.").default("URL"),
        Key::new("basic.auth.user.info", Password, "For USER_INFO, user:password."),
        Key::new("bearer.auth.credentials.source", Text, "STATIC_TOKEN, OAUTHBEARER or SASL_OAUTHBEARER_INHERIT."),
        Key::new("bearer.auth.token", Password, "For STATIC_TOKEN, the token."),
        Key::new("bearer.auth.issuer.endpoint.url", Text, "For OAUTHBEARER, the token endpoint."),
        Key::new("bearer.auth.client.id", Text, "For OAUTHBEARER, the client's id."),
        Key::new("bearer.auth.client.secret", Password, "For OAUTHBEARER, the client's secret."),
        Key::new("bearer.auth.scope", Text, "For OAUTHBEARER, the scope to ask for."),
        strategy("key.subject.name.strategy"),
        strategy("value.subject.name.strategy"),
        flag("auto.register.schemas", true, "Whether a schema that its subject lacks is registered."),
        flag(NORMALIZE_KEY, false, "Whether the registry normalises a schema before comparing it."),
        flag(
            "use.latest.version",
            false,
            "Reads, and without auto-registration writes, under the subject's latest schema.",
        ),
        Key::new("latest.cache.ttl.sec", Int, "How long the latest schema is kept. -1 is for ever.").default(-1),
        Key::new("use.schema.id", Int, "Without auto-registration, writes under this schema.").default(-1),
        Key::new("schemas.cache.config", Int, "How many schemas a task keeps.").default(1000).at_least(1),
    ]
}

/// Whether the worker reads this option to reach the registry, so that a plugin need not see it.
pub fn is_registry_key(key: &str) -> bool {
    let starts = ["schema.registry.", "basic.auth.", "bearer.auth.", "ssl.", "sasl.", "request.header."];
    starts.iter().any(|start| key.starts_with(start))
}

/// The prefixes of Confluent's keys that Ferrule lacks, each with its harmless value.
const UNSUPPORTED: [(&str, &str); 9] = [
    ("context.name.strategy", "io.confluent.kafka.serializers.context.NullContextNameStrategy"),
    ("generalized.sum.type.support", "false"),
    ("key.schema.id.", ""),
    ("proxy.host", ""),
    ("rule.actions", ""),
    ("rule.executors", ""),
    ("use.latest.with.metadata", ""),
    ("use.schema.guid", ""),
    ("value.schema.id.", ""),
];

/// Ignoring another value of these keys would change the bytes or the requests to the registry, so it is refused.
pub(in crate::converters) fn refuse_unsupported(config: &Config, unsupported: &[(&str, &str)]) -> Result<(), Error> {
    for (key, value) in config.settings() {
        let unprefixed = key.trim_start_matches("schema.registry.");
        let value = trim(value);
        let is_unsupported =
            |(start, harmless): &(&str, &str)| unprefixed.starts_with(start) && !value.eq_ignore_ascii_case(harmless);
        if !value.is_empty() && unsupported.iter().any(is_unsupported) {
            return Err(Error::bad_config(format!("{key} is not supported by Ferrule's converter. Remove it")));
        }
    }
    Ok(())
}

pub(super) fn settings(config: &Config) -> Result<RegistrySettings, Error> {
    refuse_unsupported(config, &UNSUPPORTED)?;
    let part: String = config.get(TYPE_KEY)?;
    let key = format!("{part}.subject.name.strategy");
    let class = config.text(&key).map(|class| class.trim_start_matches("io.confluent.kafka.serializers.subject."));
    let strategy = match class {
        Some("TopicNameStrategy") => SubjectStrategy::Topic(format!("-{part}")),
        Some("RecordNameStrategy") => SubjectStrategy::Record,
        Some("TopicRecordNameStrategy") => SubjectStrategy::TopicRecord,
        _ => {
            return Err(Error::bad_config(format!(
                "{key} must be one of Confluent's TopicNameStrategy, RecordNameStrategy and TopicRecordNameStrategy"
            )));
        }
    };
    let reads_latest = config.get("use.latest.version")?;
    Ok(RegistrySettings {
        api: Api::Confluent,
        options: config.clone(),
        framing: Framing::CONFLUENT,
        id_kind: IdKind::Global,
        writer_schema: match (config.get("auto.register.schemas")?, config.get("use.schema.id")?) {
            (false, id @ 0..) => WriterSchema::Id(id),
            (false, _) if reads_latest => WriterSchema::Latest,
            (register, _) => WriterSchema::Own { register },
        },
        reads_latest,
        latest_ttl: u64::try_from(config.get::<i32>("latest.cache.ttl.sec")?).ok().map(Duration::from_secs),
        cache_size: config.get("schemas.cache.config")?,
        strategy,
        group: None,
    })
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", segment(subject))
}

fn version_in(response: &Json) -> Option<i32> {
    response["version"].as_i64()?.try_into().ok()
}

pub(super) fn id_of(
    lookups: &mut Lookups,
    settings: &RegistrySettings,
    Subject { name, .. }: &Subject,
    own: &RegisteredSchema,
    register: bool,
) -> Result<i64, DataError> {
    let resource = if register { "/versions" } else { "" };
    let normalize = settings.options.text(NORMALIZE_KEY).unwrap_or("false");
    let path = format!("{}{resource}?normalize={normalize}", subject_path(name));
    let mut body = json!({ "schema": own.text });
    if own.format != DEFAULT_FORMAT {
        body["schemaType"] = own.format.as_str().into();
    }
    let request = RegistryRequest { path, body: Some(body.to_string()), headers: Vec::new(), registers: register };
    match lookups.response(request)? {
        Ok(found) => id_in(found, "id"),
        Err(reason) => {
            let reason = reason.trim_end_matches('.');
            let remedy =
                if register { "" } else { ". Register it, or set use.latest.version or auto.register.schemas" };
            Err(DataError::new(format!("Schema Registry, for the schema under {name}: {reason}{remedy}")))
        }
    }
}

pub(super) fn version_of(lookups: &mut Lookups, subject: &Subject, id: i64) -> Result<Option<i32>, DataError> {
    let schema = lookups.get(&format!("/schemas/ids/{id}"))?;
    let references = schema["references"].as_array().cloned().unwrap_or_default();
    let mut body = json!({ "schema": schema["schema"], "references": references });
    if let Some(format) = schema.get("schemaType") {
        body["schemaType"] = format.clone();
    }
    let path = format!("{}?deleted=true", subject_path(&subject.name));
    let response = lookups.response(RegistryRequest { path, body: Some(body.to_string()), ..Default::default() })?;
    // No record fails for this refusal, so it is kept like an answer and not asked for again with each batch.
    if response.is_err() {
        *response = Ok(Json::Null);
    }
    Ok(response.as_ref().ok().and_then(version_in))
}

pub(super) fn by_id(lookups: &mut Lookups, id: i64) -> Result<RegisteredSchema, DataError> {
    let response = lookups.get(&format!("/schemas/ids/{id}"))?;
    // The version that a registry may add here is that under some subject, which need not be the topic's.
    registered(lookups, &response, id, None)
}

pub(super) fn latest(lookups: &mut Lookups, subject: &Subject) -> Result<RegisteredSchema, DataError> {
    let response = lookups.get(&format!("{}/versions/latest", subject_path(&subject.name)))?;
    registered(lookups, &response, id_in(&response, "id")?, version_in(&response))
}

fn registered(
    lookups: &mut Lookups,
    response: &Json,
    id: i64,
    version: Option<i32>,
) -> Result<RegisteredSchema, DataError> {
    let Fetched { text, references } = parse(response)?;
    let references = lookups.follow_references(references, |lookups, path| parse(&lookups.get(path)?))?;
    let format = response["schemaType"].as_str().unwrap_or(DEFAULT_FORMAT).into();
    Ok(RegisteredSchema { id, version, format, text, references })
}

fn parse(response: &Json) -> Result<Fetched, DataError> {
    let text = response["schema"].as_str().ok_or_else(|| DataError::new("Schema Registry gave no schema"))?;
    let references = response["references"].as_array().into_iter().flatten().map(|reference| {
        let subject = subject_path(reference["subject"].as_str().unwrap_or_default());
        let path = format!("{subject}/versions/{}?deleted=true", version_in(reference).unwrap_or(-1));
        (reference["name"].as_str().unwrap_or_default().into(), path)
    });
    Ok(Fetched { text: text.into(), references: references.collect() })
}
