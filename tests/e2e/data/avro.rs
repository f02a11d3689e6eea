//! Exchanges Avro with Confluent's Python client, through a stand-in for Schema Registry.

use std::process::Command;

use crate::support::*;

const LOGIN: &str = "ferrule:registry-secret";
const AVRO: &str = "io.confluent.connect.avro.AvroConverter";

struct Registry {
    url: String,
    rest: Rest,
    dir: tempfile::TempDir,
    _process: Process,
}

impl Registry {
    fn start() -> Self {
        let dir = scratch();
        let port = free_port();
        let mut command = Command::new(tool("python/bin/python"));
        command.arg(std::path::absolute("tests/python/registry.py").unwrap()).args([&port.to_string(), LOGIN]);
        command.current_dir(&dir);
        let process = Process::spawn(command, &dir.path().join("log"));
        wait_until("the registry", || Rest::new(port).try_send("GET", "/", &[], b"").is_ok());
        Self { url: format!("http://127.0.0.1:{port}"), rest: Rest::new(port), dir, _process: process }
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Value {
        self.rest.try_send(method, path, &[("Authorization", &basic(LOGIN))], body.as_bytes()).unwrap().expect(200)
    }

    fn register(&self, subject: &str, fields: Value) {
        let schema = json!({ "type": "record", "name": "shop.Row", "fields": fields });
        self.send(
            "POST",
            &format!("/subjects/{subject}/versions"),
            &json!({ "schema": schema.to_string() }).to_string(),
        );
    }

    /// Returns the settings of the key's or the value's converter.
    fn converter(&self, part: &str, more: Value) -> Value {
        let own = json!({ "schema.registry.url": self.url, "basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": LOGIN });
        merged(json!({ format!("{part}.converter"): AVRO }), prefixed(&format!("{part}.converter."), merged(own, more)))
    }

    fn python(&self, action: &str, topic: &str, arguments: &[&str]) -> String {
        let own = ["tests/python/confluent.py", action, &Kafka::shared().address, &self.url, LOGIN, topic];
        output_of(Command::new(tool("python/bin/python")).args(own).args(arguments).env("no_proxy", "127.0.0.1"))
    }
}

fn row(fields: Value, payload: Value) -> Value {
    json!({ "timestamp": 1, "value": { "schema": { "type": "struct", "name": "shop.Row", "fields": fields }, "payload": payload } })
}

fn id_row(id: i64) -> Value {
    row(json!([{ "field": "id", "type": "int32" }]), json!({ "id": id }))
}

#[test]
fn confluents_client_reads_what_ferrule_writes() {
    let registry = Registry::start();
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    let logical = |field: &str, ty: &str, name: &str| json!({ "field": field, "type": ty, "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1 });
    let fields = json!([
        { "field": "small", "type": "int8" },
        { "field": "note", "type": "string", "optional": true },
        { "field": "count", "type": "int64", "optional": true, "default": 7 },
        merged(logical("price", "bytes", "Decimal"), json!({ "parameters": { "scale": "2" } })),
        logical("day", "int32", "Date"),
        logical("time", "int32", "Time"),
        logical("at", "int64", "Timestamp"),
        { "field": "tags", "type": "map", "keys": { "type": "string" }, "values": { "type": "boolean" } },
        { "field": "pairs", "type": "map", "keys": { "type": "int32" }, "values": { "type": "double" } },
        { "field": "inner", "type": "array", "items": { "type": "struct", "optional": true, "fields": [{ "field": "b", "type": "bytes" }] } },
    ]);
    let payload = json!({
        "small": -128, "note": "é😀", "count": null, "price": "+y4=", "day": -1, "time": 1500, "at": 86_400_000,
        "tags": { "a": true }, "pairs": [[1, 0.5]], "inner": [{ "b": "AP8=" }, null],
    });
    let key = |ty: &str, payload: Value| json!({ "key": { "schema": { "type": ty }, "payload": payload } });
    let schemaless = json!({ "timestamp": 1, "value": { "schema": null, "payload": [1] } });
    let records = json!([
        merged(row(fields, payload), key("int64", json!(5))),
        merged(json!({ "timestamp": 1 }), key("bytes", json!("AQI="))),
        merged(schemaless, key("string", json!("k"))),
    ]);
    bed.echo_source(records, merged(registry.converter("key", json!({})), registry.converter("value", json!({}))));
    wait_eq(|| bed.records(&bed.topic).len(), 3);

    let anything = |long: &str, array: &str| {
        format!(
            "{{'boolean': None, 'bytes': None, 'double': None, 'float': None, 'int': None, 'long': {long}, 'string': None, 'array': {array}, 'map': None}}"
        )
    };
    let expected = [
        "5 {'small': -128, 'note': 'é😀', 'count': None, 'price': Decimal('-12.34'), 'day': datetime.date(1969, 12, 31), \
         'time': datetime.time(0, 0, 1, 500000), 'at': datetime.datetime(1970, 1, 2, 0, 0, tzinfo=datetime.timezone.utc), \
         'tags': {'a': True}, 'pairs': [{'key': 1, 'value': 0.5}], 'inner': [{'b': b'\\x00\\xff'}, None]}",
        "b'\\x01\\x02' None",
        &format!("'k' {}", anything("None", &format!("[{}]", anything("1", "None")))),
    ];
    assert_eq!(registry.python("read", &bed.topic, &["3"]).lines().collect::<Vec<_>>(), expected);
    assert_eq!(
        registry.send("GET", "/subjects", ""),
        json!([format!("{}-key", bed.topic), format!("{}-value", bed.topic)])
    );

    bed.recording_sink(registry.converter("value", json!({})));
    wait_eq(|| bed.put_values().into_iter().skip(1).collect::<Vec<_>>(), ["null", "[1]"]);
    assert!(bed.put_values()[0].as_str().unwrap().starts_with("Struct{small=-128,note=é😀,price=-12.34,"));
}

#[test]
fn ferrule_reads_what_confluents_client_writes() {
    let registry = Registry::start();
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    registry.python("write", &bed.topic, &[]);
    let dead = format!("{}-dead", bed.topic);
    let tolerant = json!({ "errors.tolerance": "all", "errors.deadletterqueue.topic.name": dead });
    let converters = merged(registry.converter("key", json!({})), registry.converter("value", json!({})));
    bed.recording_sink(merged(converters.clone(), tolerant));
    wait_eq(|| bed.offsets(&bed.sink), [json!({ "kafka_offset": 5 })]);
    let start = "Struct{id=-9223372036854775808,price=-12.34,day=Wed Dec 31 00:00:00 UTC 1969,\
                 at=Wed Jan 01 00:00:00 UTC 2020,colour=GREEN,hash=AP8=";
    let whole = format!("{start},either=Struct{{string=é}},tags={{a=[], b=[1.5]}},to=Struct{{city=Oslo}}}}");
    assert_eq!(bed.put_values(), [whole, format!("{start},tags={{}}}}"), "null".into()]);
    let causes = bed.dead_letters("").iter().map(|letter| letter["cause"]["message"].to_string()).collect::<Vec<_>>();
    assert!(
        causes[0].contains("Unknown magic byte") && causes[1].contains("/schemas/ids/32512: Schema not found"),
        "{causes:?}"
    );

    // A preview shows the schema that a sink is given.
    let mut record = bed.records(&bed.topic).remove(0);
    record["topic"] = bed.topic.clone().into();
    let request = json!({ "config": merged(converters, json!({ "topics": "t" })), "records": [record] });
    let shown =
        bed.send("POST", "/ferrule/v1/preview", request).expect(200)["records"][0]["steps"][0]["records"][0].take();
    let schema = &shown["value_schema"];
    assert_eq!((&shown["key"], &schema["name"], &schema["version"]), (&json!("a2V5"), &json!("shop.Order"), &json!(1)));
    assert_eq!(schema["fields"][1]["parameters"], json!({ "scale": "2", "connect.decimal.precision": "10" }));
    assert_eq!(schema["fields"][4]["parameters"]["io.confluent.connect.avro.Enum"], "shop.Colour");
    assert_eq!(schema["fields"][6]["name"], "io.confluent.connect.avro.Union");
}

#[test]
fn subjects_follow_their_strategy() {
    let registry = Registry::start();
    let mut expected = vec!["shop.Row".to_owned()];
    for strategy in ["RecordNameStrategy", "TopicRecordNameStrategy"] {
        let bed = Bed::new(None, 1, &[]);
        let class = format!("io.confluent.kafka.serializers.subject.{strategy}");
        let in_url = registry.url.replace("//", &format!("//{LOGIN}@"));
        let settings = json!({ "value.subject.name.strategy": class, "basic.auth.credentials.source": "URL", "schema.registry.url": in_url });
        bed.echo_source(json!([id_row(1)]), registry.converter("value", settings));
        wait_eq(|| bed.values(&bed.topic), ["\0\0\0\0\u{1}\u{2}"]);
        expected.extend(strategy.starts_with("Topic").then(|| format!("{}-shop.Row", bed.topic)));
    }
    assert_eq!(registry.send("GET", "/subjects", ""), json!(expected));
}

#[test]
fn without_auto_registration_only_registered_schemas_are_used() {
    let registry = Registry::start();
    let bed = Bed::new(None, 1, &[]);
    bed.echo_source(json!([id_row(1)]), registry.converter("value", json!({ "auto.register.schemas": false })));
    bed.await_failure(&bed.source, "Register it, or set use.latest.version");
    assert_eq!(registry.send("GET", "/subjects", ""), json!([]));

    let subject = format!("{}-value", bed.topic);
    let id = json!({ "name": "id", "type": "long" });
    registry.register(&subject, json!([{ "name": "added", "type": "string", "default": "x" }, id]));
    bed.on("PATCH", &bed.source, "/config", json!({ "value.converter.use.latest.version": true })).expect(200);
    wait_eq(|| bed.values(&bed.topic), ["\0\0\0\0\u{1}\u{2}x\u{2}"]);

    registry.register(&subject, json!([id, { "name": "newest", "type": ["int", "null"], "default": 3 }]));
    bed.recording_sink(registry.converter("value", json!({ "use.latest.version": true })));
    wait_eq(|| bed.put_values(), ["Struct{id=1,newest=3}"]);
}

#[test]
fn an_incompatible_schema_is_a_bad_record_and_an_outage_is_not() {
    let registry = Registry::start();
    let mut bed = Bed::new(None, 1, &[]);
    bed.topic = "frozen".into();
    let outage = registry.dir.path().join("outage");
    std::fs::write(&outage, "").unwrap();
    let other = row(json!([{ "field": "other", "type": "boolean" }]), json!({ "other": true }));
    let urls = format!("http://127.0.0.1:{}, {}/", free_port(), registry.url);
    let config = merged(
        registry.converter("value", json!({ "schema.registry.url": urls })),
        json!({ "errors.tolerance": "all" }),
    );
    bed.echo_source(json!([id_row(1), other, id_row(2)]), config.clone());
    let waits = |name: &str| {
        let task = bed.progress(name);
        task["waiting_on"] == "schema_registry" && task["counters"]["retries"].as_u64() >= Some(2)
    };
    wait_until("the source to retry", || waits(&bed.source));
    std::fs::remove_file(&outage).unwrap();
    wait_eq(|| bed.records(&bed.topic).len(), 2);
    bed.await_log("incompatible with an earlier schema");

    std::fs::write(&outage, "").unwrap();
    bed.recording_sink(config);
    wait_until("the sink to retry", || waits(&bed.sink));
    std::fs::remove_file(&outage).unwrap();
    wait_eq(|| bed.put_values(), ["Struct{id=1}", "Struct{id=2}"]);

    // A wrong password or URL must not make records bad either.
    let mistakes = [
        ("basic.auth.user.info", "a:wrong".to_owned(), "401"),
        ("schema.registry.url", format!("{}/v2", registry.url), "404"),
    ];
    for (key, value, status) in mistakes {
        let settings = merged(registry.converter("value", json!({ key: value })), json!({ "errors.tolerance": "all" }));
        bed.create(
            key,
            merged(settings, json!({ "connector.class": "FileStreamSink", "topics": "frozen", "file": "out" })),
        );
        bed.await_failure(key, &format!("answers {status}"));
        assert_eq!(bed.offsets(key), [NONE; 0]);
    }
    assert!(!bed.log().contains("registry-secret"));
}

#[test]
fn settings_that_would_change_the_bytes_are_refused_by_name() {
    let worker = ferrule(&[]).started();
    let cases = [
        (json!({ "schema.registry.url": "registry:8081" }), "must be URLs"),
        (json!({ "basic.auth.credentials.source": "USER_INFO" }), "must be user:password"),
        (json!({ "value.subject.name.strategy": "com.example.Strategy" }), "value.subject.name.strategy must be"),
        (json!({ "rule.executors": "encrypt" }), "rule.executors is not supported"),
    ];
    for (settings, words) in cases {
        let settings =
            prefixed("value.converter.", merged(json!({ "schema.registry.url": "http://127.0.0.1:1" }), settings));
        let config = merged(
            json!({ "connector.class": "Datagen", "topic": "t", "count": 0, "value.converter": AVRO }),
            settings,
        );
        worker.on("PUT", "n", "/config", config).expect_error(400, words);
    }
}
