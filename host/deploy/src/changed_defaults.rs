//! The worker's defaults that differ from Kafka Connect's, each with the key that restores it.

use ferrule_config::{ConverterConfig, WorkerConfig, converter_key};
use ferrule_data::converters::{APICURIO_AVRO, AVRO, CLOUD_EVENTS, ConverterClass, JSON, PROTOBUF, RecordPart};
use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_topics::Role;

use crate::deployment::Deployment;
use crate::pipeline::Transform;
use crate::transforms::TransformKind;

const NULL_KEY: &str = "replace.null.with.default";
const AVRO_NULL_KEY: &str = "ignore.default.for.nullables";

/// Gives each changed default of a converter that its options leave alone, with the setting that restores it.
fn converter_changes(class: &ConverterClass, options: &Settings) -> Vec<(&'static str, &'static str)> {
    const NULLS: &str = "A null stays null, where Java's converter puts its field's default. To get the default";
    let sets_any = |keys: &[&str]| keys.iter().any(|key| options.contains_key(*key));
    let mut changes = Vec::new();
    match class.name {
        _ if sets_any(&[NULL_KEY, AVRO_NULL_KEY]) => {}
        name if name == JSON.name => changes.push((NULLS, "replace.null.with.default=true")),
        name if [AVRO, APICURIO_AVRO, PROTOBUF].iter().any(|class| class.name == name) => {
            changes.push((NULLS, "ignore.default.for.nullables=false"));
        }
        _ => {}
    }
    if class.name == PROTOBUF.name && !sets_any(&["optional.for.nullables", "wrapper.for.nullables"]) {
        let text =
            "A field that may be null is declared optional, where Java's converter writes a null as zero. To get that";
        changes.push((text, "optional.for.nullables=false"));
    }
    changes
}

/// Lists the changed defaults that affect the connector, leaving out those that it or the worker sets explicitly.
pub fn changed_defaults(worker: &WorkerConfig, deployment: &Deployment) -> Vec<String> {
    let config = deployment.config();
    let mut notes = Vec::new();
    if !config.contains_key("errors.strict") {
        notes.push(
            "A value that Kafka Connect would change to fit its type or encoding is carried exactly, or is a bad record. \
             To get Connect's values, set errors.strict=false"
                .into(),
        );
    }
    for part in RecordPart::ALL {
        if let Ok(ConverterConfig { built_in: Some(class), options, .. }) = worker.converter(part, config) {
            let converter = converter_key(part);
            let beside = if config.contains_key(&converter) { String::new() } else { format!(" beside {converter}") };
            let changes = converter_changes(class, &options).into_iter();
            notes.extend(changes.map(|(text, setting)| format!("{text}, set {converter}.{setting}{beside}")));
        }
    }
    let value_converter = worker.converter(RecordPart::Value, config).ok().and_then(|converter| converter.built_in);
    if value_converter.is_some_and(|class| class.name == CLOUD_EVENTS.name) && !config.contains_key("errors.strict") {
        notes.push(
            "The id of a CloudEvent ends in a hash of its row, so that the rows of one snapshot differ, and a record \
             that is no change event keeps its value. To get Debezium's, set errors.strict=false"
                .into(),
        );
    }
    for Transform { spec, .. } in &deployment.transforms {
        let TransformKind::Standard(class) = spec.kind else { continue };
        if (class.keys)().iter().any(|key| key.name == NULL_KEY) && !spec.settings.contains_key(NULL_KEY) {
            let prefix = &spec.prefix;
            notes.push(format!(
                "{}: A null stays null, where Kafka Connect reads its field's default. To get the default, set {prefix}{NULL_KEY}=true",
                spec.name()
            ));
        }
    }
    if deployment.plugin.kind == PluginKind::Sink {
        let consumer = worker.client(Role::Consumer, "", config).settings;
        let defaults = [
            ("isolation.level", "read_uncommitted", "Records of aborted transactions are not written. To write them"),
            (
                "auto.offset.reset",
                "earliest",
                "A task stops if retention has removed records that it had not read. To go on",
            ),
        ];
        let unset = defaults.into_iter().filter(|(key, ..)| !consumer.contains_key(*key));
        notes.extend(unset.map(|(key, value, text)| format!("{text}, set consumer.override.{key}={value}")));
    }
    notes
}
