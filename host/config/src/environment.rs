//! Worker settings from the variables of Confluent's and Debezium's container images.

use std::collections::BTreeMap;

use ferrule_model::config::{Settings, trim};

use crate::keys::non_blank;
use crate::rest::{ADMIN_FILE, LOCAL_ONLY, READ_ONLY_FILE, UNAUTHENTICATED};

const PREFIX: &str = "CONNECT_";
/// Ferrule's own image sets this to its folder for plugins.
const IMAGE_PLUGINS: &str = "FERRULE_IMAGE_PLUGINS";
const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

/// Debezium's variables, each with its key.
const DEBEZIUMS: [(&str, &str); 14] = [
    ("ADVERTISED_HOST_NAME", "rest.advertised.host.name"),
    ("ADVERTISED_PORT", "rest.advertised.port"),
    ("BOOTSTRAP_SERVERS", "bootstrap.servers"),
    ("CONFIG_STORAGE_TOPIC", "config.storage.topic"),
    ("GROUP_ID", "group.id"),
    ("KEY_CONVERTER", "key.converter"),
    ("OFFSET_FLUSH_INTERVAL_MS", "offset.flush.interval.ms"),
    ("OFFSET_FLUSH_TIMEOUT_MS", "offset.flush.timeout.ms"),
    ("OFFSET_STORAGE_TOPIC", "offset.storage.topic"),
    ("REST_HOST_NAME", "rest.host.name"),
    ("REST_PORT", "rest.port"),
    ("SHUTDOWN_TIMEOUT", "task.shutdown.graceful.timeout.ms"),
    ("STATUS_STORAGE_TOPIC", "status.storage.topic"),
    ("VALUE_CONVERTER", "value.converter"),
];
/// Debezium's image has these values unless its own variable is set, whatever the one with `CONNECT_` says.
const DEBEZIUMS_FIXED: [(&str, &str); 3] = [("GROUP_ID", "1"), ("KEY_CONVERTER", JSON), ("VALUE_CONVERTER", JSON)];
/// Its topics have one replica. The broker's default works wherever that does, and may be safer.
const DEBEZIUMS_DEFAULTS: [(&str, &str); 5] = [
    ("config.storage.replication.factor", "-1"),
    ("offset.storage.replication.factor", "-1"),
    ("status.storage.replication.factor", "-1"),
    ("status.storage.topic", "connect-status"),
    ("task.shutdown.graceful.timeout.ms", "10000"),
];
const JVM_PREFIXES: [&str; 13] = [
    "CLASSPATH",
    "CONNECT_LOG4J",
    "CUB_CLASSPATH",
    "ENABLE_JFR",
    "ENABLE_JMX_EXPORTER",
    "ENABLE_JOLOKIA",
    "ENABLE_OTEL",
    "EXTRA_ARGS",
    "JFR_",
    "JMX",
    "KAFKA_JMX_",
    "KAFKA_LOG4J",
    "JAVA_TOOL_OPTIONS",
];
const ROOT_LEVEL: &str = "CONNECT_LOG4J_ROOT_LOGLEVEL";

/// The variables of a process that are text and not blank.
#[derive(Default)]
pub struct Environment(BTreeMap<String, String>);

/// In Confluent's image `_` stands for a dot, `__` for an underscore and `___` for a hyphen.
fn key_of(name: &str) -> String {
    let with_dots = |part: &str| Vec::from_iter(part.split("__").map(|word| word.replace('_', "."))).join("_");
    Vec::from_iter(name.to_lowercase().split("___").map(with_dots)).join("-")
}

/// Both images write each value into a properties file, so its backslashes are escapes.
fn unescaped(name: &str, value: &str) -> Result<String, String> {
    let line = format!("key={}", value.replace("\\\n", "").replace('\n', "\\n").replace('\r', "\\r"));
    let mut parsed = String::new();
    let mut properties = java_properties::PropertiesIter::new_with_encoding(line.as_bytes(), encoding_rs::UTF_8);
    properties
        .read_into(|_, value| parsed = value)
        .map_err(|_| format!("{name} has a bad escape. Write a backslash twice"))?;
    Ok(parsed)
}

fn is_for_jvm(name: &str) -> bool {
    let is_options =
        name.ends_with("_OPTS") && ["HEAP_", "JAVA_", "KAFKA_"].iter().any(|start| name.starts_with(start));
    name != ROOT_LEVEL && (is_options || JVM_PREFIXES.iter().any(|start| name.starts_with(start)))
}

/// Kubernetes and Docker give each container such variables for a service whose name starts with `connect`.
fn is_service_link(name: &str, value: &str) -> bool {
    value.starts_with("tcp://")
        || ["_SERVICE_HOST", "_SERVICE_PORT", "_TCP_", "_UDP"].iter().any(|part| name.contains(part))
}

impl Environment {
    pub fn of_process() -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        std::env::vars_os().filter_map(as_text).collect()
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| trim(value))
    }

    /// Debezium's image does not start without these, so they show that it was in use.
    fn is_debeziums_cluster(&self) -> bool {
        self.0.contains_key("CONFIG_STORAGE_TOPIC") || self.0.contains_key("OFFSET_STORAGE_TOPIC")
    }

    pub fn log_level(&self) -> Option<&str> {
        self.get(ROOT_LEVEL).or(self.get("LOG_LEVEL").filter(|_| self.is_debeziums_cluster()))
    }

    /// Gives the URL at which a worker with these variables and no file is reached from its own machine.
    pub fn local_url(&self) -> Result<String, String> {
        let settings = self.apply(None)?;
        let first = crate::keys::list(&settings, "listeners").next().unwrap_or("http://127.0.0.1:8083");
        Ok(first.replace("//0.0.0.0:", "//127.0.0.1:").replace("//:", "//127.0.0.1:"))
    }

    /// Lays the variables over the settings of the worker's file, if it has one.
    pub(crate) fn apply(&self, file: Option<Settings>) -> Result<Settings, String> {
        let has_file = file.is_some();
        let mut own = Settings::new();
        for (name, value) in self.0.iter().filter(|(name, value)| !is_service_link(name, value)) {
            if let Some(rest) = name.strip_prefix(PREFIX).filter(|rest| !rest.starts_with("LOG4J")) {
                own.insert(key_of(rest), unescaped(name, value)?);
            }
        }
        // A name such as GROUP_ID may well be meant for another program.
        if self.is_debeziums_cluster() || !has_file && self.0.contains_key("BOOTSTRAP_SERVERS") {
            self.add_debeziums(&mut own)?;
        }
        let is_image = self.0.contains_key(IMAGE_PLUGINS);
        let is_container_style = is_image || !own.is_empty() && !has_file;
        let for_jvm = Vec::from_iter(self.0.keys().map(String::as_str).filter(|name| is_for_jvm(name)));
        if (is_image || !own.is_empty()) && !for_jvm.is_empty() {
            tracing::info!("Ferrule has no JVM, so these variables have no effect: {}", for_jvm.join(", "));
        }
        let mut settings = file.unwrap_or_default();
        settings.extend(own);
        if self.is_debeziums_cluster() {
            DEBEZIUMS_DEFAULTS.into_iter().for_each(|(key, value)| set_default(&mut settings, key, value));
        }
        if let Some(folder) = self.get(IMAGE_PLUGINS) {
            let given = non_blank(&settings, "plugin.path").filter(|path| !path.contains(folder));
            let path = given.map_or(folder.into(), |given| format!("{given},{folder}"));
            settings.insert("plugin.path".into(), path);
        }
        if is_container_style {
            listen_as_an_image_does(&mut settings);
        }
        Ok(settings)
    }

    fn add_debeziums(&self, settings: &mut Settings) -> Result<(), String> {
        for (name, key) in DEBEZIUMS {
            let fixed = DEBEZIUMS_FIXED.iter().find(|(own, _)| *own == name && self.is_debeziums_cluster());
            match (self.0.get(name), fixed, non_blank(settings, key)) {
                (Some(value), ..) => drop(settings.insert(key.into(), unescaped(name, value)?)),
                (None, Some((_, fixed)), Some(other)) if other != *fixed => {
                    return Err(format!(
                        "Debezium's image ignores {PREFIX}{name}, and has used {fixed}. Set {name} to the one that you want"
                    ));
                }
                (None, Some((_, fixed)), _) => set_default(settings, key, fixed),
                (None, None, _) => {}
            }
        }
        for name in
            self.0.keys().filter(|name| name.starts_with("KEY_CONVERTER_") || name.starts_with("VALUE_CONVERTER_"))
        {
            tracing::warn!("{name} has no effect, as in Debezium's image. Write {PREFIX}{name} if you want it to");
        }
        Ok(())
    }
}

impl FromIterator<(String, String)> for Environment {
    fn from_iter<Pairs: IntoIterator<Item = (String, String)>>(pairs: Pairs) -> Self {
        // An empty `admin.listeners` or identification algorithm means something, and any other empty variable is unset.
        let counts = |(name, value): &(String, String)| {
            !trim(value).is_empty() || name.ends_with("_ALGORITHM") || name.ends_with("_ADMIN_LISTENERS")
        };
        Self(pairs.into_iter().filter(counts).collect())
    }
}

fn set_default(settings: &mut Settings, key: &str, value: &str) {
    settings.entry(key.into()).or_insert_with(|| value.into());
}

/// Probes and other workers must reach a container, so it listens on every interface. Without a login it answers
/// nobody else.
fn listen_as_an_image_does(settings: &mut Settings) {
    let host = settings.remove("rest.host.name").unwrap_or_else(|| "0.0.0.0".into());
    let port = settings.remove("rest.port").unwrap_or_else(|| "8083".into());
    set_default(settings, "listeners", &format!("http://{}:{}", trim(&host), trim(&port)));
    if let Some(address) = ferrule_machine::own_address().filter(|_| settings["listeners"].contains("//0.0.0.0:")) {
        set_default(settings, "rest.advertised.host.name", &address.to_string());
    }
    let has_value =
        |key: &str, value: &str| non_blank(settings, key).is_some_and(|own| own.eq_ignore_ascii_case(value));
    let has_logins = [ADMIN_FILE, READ_ONLY_FILE].iter().any(|key| settings.contains_key(*key))
        || ["ssl.client.auth", "listeners.https.ssl.client.auth"].iter().any(|key| has_value(key, "required"));
    if !has_logins && !has_value(UNAUTHENTICATED, "true") {
        set_default(settings, LOCAL_ONLY, "true");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(variables: &[(&str, &str)], file: Option<&[(&str, &str)]>) -> Result<Settings, String> {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        Environment::from_iter(variables.iter().map(owned)).apply(file.map(|pairs| pairs.iter().map(owned).collect()))
    }

    #[test]
    fn confluents_names_become_keys_and_replace_the_files() {
        let variables = [
            ("CONNECT_GROUP_ID", "g"),
            ("CONNECT_CONFIG_PROVIDERS_MY__OWN___FILES_CLASS", "c"),
            ("CONNECT_SASL_JAAS_CONFIG", "a.Module required \\\n  password=\\\"é\\\\\\\";\n"),
            ("CONNECT_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM", ""),
            ("CONNECT_KEY_CONVERTER", ""),
            ("CONNECT_PORT", "tcp://10.0.0.1:8083"),
            ("CONNECT_PORT_8083_TCP_ADDR", "10.0.0.1"),
            ("CONNECT_API_SERVICE_HOST", "10.0.0.1"),
            ("CONNECT_LOG4J_LOGGERS", "a=ERROR"),
            ("GROUP_ID", "1000"),
            ("BOOTSTRAP_SERVERS", "for a placeholder"),
        ];
        let expected = [
            ("config.providers.my_own-files.class", "c"),
            ("data.dir", "d"),
            ("group.id", "g"),
            ("sasl.jaas.config", "a.Module required   password=\"é\\\";\n"),
            ("ssl.endpoint.identification.algorithm", ""),
        ];
        let settings = applied(&variables, Some(&[("group.id", "old"), ("data.dir", "d")])).unwrap();
        assert_eq!(Vec::from_iter(settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))), expected);
        assert_eq!(applied(&[("GROUP_ID", "1000")], None).unwrap(), Settings::new());
    }

    #[test]
    fn debeziums_variables_have_its_defaults_and_one_that_it_ignored_is_not_guessed_at() {
        let base = [
            ("BOOTSTRAP_SERVERS", "k:9092"),
            ("CONFIG_STORAGE_TOPIC", "c"),
            ("REST_PORT", "1"),
            ("CONNECT_REST_PORT", "2"),
        ];
        let settings = applied(&base, None).unwrap();
        let keys = ["group.id", "status.storage.topic", "listeners", "value.converter", LOCAL_ONLY];
        assert_eq!(keys.map(|key| settings[key].as_str()), ["1", "connect-status", "http://0.0.0.0:1", JSON, "true"]);

        let with = |more: &[(&str, &str)]| applied(&[&base, more].concat(), None);
        assert!(with(&[("CONNECT_VALUE_CONVERTER", "Avro")]).unwrap_err().contains("Set VALUE_CONVERTER"));
        assert_eq!(
            with(&[("CONNECT_VALUE_CONVERTER", "Avro"), ("VALUE_CONVERTER", "String")]).unwrap()["value.converter"],
            "String"
        );
        assert!(!with(&[("CONNECT_REST_ALLOW_UNAUTHENTICATED", "TRUE")]).unwrap().contains_key(LOCAL_ONLY));
    }
}
