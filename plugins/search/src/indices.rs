//! Prepares an index or a data stream before its first document.

use ferrule_sdk::prelude::*;
use ferrule_sdk::subscription;
use serde_json::Map;

use crate::client::{Client, segment};
use crate::document;
use crate::settings::{Id, Rules, Target, VERSION_HEADER};

const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const BAD_REQUEST: u16 = 400;
/// The member of a mapping's `_meta` that says whose offsets the versions or the ids are.
const VERSIONS_OF: &str = "ferrule_versions_of";

/// `topic` is the one that the record was read from.
pub fn prepare(
    client: &mut Client,
    rules: &Rules,
    target: &Target,
    topic: &str,
    schema: Option<&Schema>,
) -> Result<()> {
    let index = segment(&target.index);
    let mapping =
        schema.filter(|_| target.has_mapping).map(|schema| document::mapping(rules, schema)["properties"].take());
    let path = format!("{index}/_mapping");
    let (mut status, mut found) = client.ask("GET", &path, &Json::Null, &[NOT_FOUND, FORBIDDEN, BAD_REQUEST])?;
    if status == NOT_FOUND {
        // Another task may create it at the same time, and a name that no index can have makes bad records.
        if rules.is_data_stream {
            create_stream(client, &target.index)?
        } else {
            drop(client.ask("PUT", &index, &Json::Null, &[BAD_REQUEST])?)
        }
        (status, found) = client.ask("GET", &path, &Json::Null, &[NOT_FOUND, FORBIDDEN, BAD_REQUEST])?;
    }
    // A user who may only write leaves the index to its owner.
    let Some(present) = found.as_object().and_then(|indices| indices.values().next_back()).filter(|_| status == 200)
    else {
        return Ok(());
    };
    let present = &present["mappings"];
    let mut change = json!({});
    let has_fields =
        present["properties"].as_object().is_some_and(|fields| fields.keys().any(|name| name != "@timestamp"));
    if let Some(Json::Object(mut fields)) = mapping.filter(|_| !has_fields) {
        fields.retain(|name, _| present["properties"][name].is_null());
        change["properties"] = fields.into();
    }
    if rules.is_strict && (rules.uses_offsets(target) || target.id == Id::Place) {
        let mut meta = present["_meta"].as_object().cloned().unwrap_or_default();
        let known = meta.get(VERSIONS_OF).and_then(Json::as_object).cloned().unwrap_or_default();
        if let Some(all) = check_offsets(known, target, topic)? {
            meta.insert(VERSIONS_OF.into(), all.into());
            change["_meta"] = meta.into();
        }
    }
    if change != json!({}) {
        let may_lack_privilege: &[u16] = if change["properties"].is_null() { &[FORBIDDEN] } else { &[] };
        client.ask("PUT", &path, &change, may_lack_privilege)?;
    }
    Ok(())
}

/// Fails if the topic's offsets could be taken for others in the index. Returns what the index must note, if that is new.
fn check_offsets(mut known: Map<String, Json>, target: &Target, topic: &str) -> Result<Option<Map<String, Json>>> {
    let Some(partitions) = subscription::partition_count(topic) else { return Ok(None) };
    let index = &target.index;
    let topic_id = subscription::topic_identity(topic).unwrap_or_default();
    // More partitions move keys, which matters only where offsets are versions.
    let is_version = target.id == Id::Key;
    let identity = if is_version { format!("{topic_id}/{partitions}") } else { topic_id.clone() };
    let has_versions = |noted: &Json| noted.as_str().is_some_and(|noted| noted.contains('/'));
    if let Some((other, _)) = known.iter().find(|(name, noted)| is_version && *name != topic && has_versions(noted)) {
        return Err(Error::fatal(format!(
            "the versions in {index} are offsets of {other}, so records of {topic} could be taken for old ones. Write each topic to \
             its own index, or take versions from {VERSION_HEADER}. If the topics share no key, set errors.strict=false"
        )));
    }
    match known.get(topic).and_then(Json::as_str) {
        Some(noted) if noted == identity || (!is_version && noted.split('/').next() == Some(&topic_id)) => Ok(None),
        Some(noted) if noted != topic_id && is_version => Err(Error::fatal(format!(
            "the versions in {index} are offsets of {topic} before it was created again or got more partitions, so new records would \
             be taken for old ones. Write to a new index, or take versions from {VERSION_HEADER}"
        ))),
        Some(noted) if noted != topic_id => Err(Error::fatal(format!(
            "the ids in {index} are offsets of {topic} before it was created again, so new records would replace old ones. Write to \
             a new index"
        ))),
        _ => {
            known.insert(topic.into(), identity.into());
            Ok(Some(known))
        }
    }
}

/// A data stream needs a template, and gets a plain one if none of the operator's fits its name.
fn create_stream(client: &mut Client, name: &str) -> Result<()> {
    let path = format!("_data_stream/{}", segment(name));
    let (_, answer) = client.ask("PUT", &path, &Json::Null, &[BAD_REQUEST])?;
    if answer["error"]["reason"].as_str().is_some_and(|reason| reason.contains("no matching index template")) {
        let template = json!({ "index_patterns": [name], "data_stream": {}, "priority": 200 });
        client.ask("PUT", &format!("_index_template/{}", segment(name)), &template, &[])?;
        client.ask("PUT", &path, &Json::Null, &[BAD_REQUEST])?;
    }
    Ok(())
}
