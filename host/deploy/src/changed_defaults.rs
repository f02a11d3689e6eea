//! The worker's defaults that differ from Kafka Connect's, each with the key that restores it.

use ferrule_config::{ConverterConfig, WorkerConfig, converter_key};
use ferrule_data::converters::{AVRO, JSON, RecordPart};
use ferrule_model::plugin::PluginKind;
use ferrule_topics::Role;

use crate::deployment::Deployment;
use crate::pipeline::Transform;
use crate::transforms::TransformKind;

const NULL_KEY: &str = "replace.null.with.default";
const AVRO_NULL_KEY: &str = "ignore.default.for.nullables";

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
        let Ok(ConverterConfig { class, options, .. }) = worker.converter(part, config) else { continue };
        let setting = match class.name {
            _ if options.contains_key(NULL_KEY) => continue,
            name if name == JSON.name => format!("{NULL_KEY}=true"),
            name if name == AVRO.name && !options.contains_key(AVRO_NULL_KEY) => format!("{AVRO_NULL_KEY}=false"),
            _ => continue,
        };
        let converter = converter_key(part);
        let beside = if config.contains_key(&converter) { String::new() } else { format!(" beside {converter}") };
        notes.push(format!(
            "A null stays null, where Java's converter puts its field's default. To get the default, set {converter}.{setting}{beside}"
        ));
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
