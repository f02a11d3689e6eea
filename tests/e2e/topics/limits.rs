//! Sources whose topics are missing, or have a smaller size limit than the producer.

use crate::support::databases::counter;
use crate::support::*;

fn long_lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number:0500}\n")).collect()
}

fn delivered(kafka: &Kafka, topic: &str) -> String {
    kafka.committed(topic).into_iter().map(|(_, value)| value.unwrap() + "\n").collect()
}

fn with_topic(settings: &[(&str, &str)]) -> Bed {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    Kafka::shared().create_topic_with(&bed.topic, 1, settings);
    bed
}

#[track_caller]
fn await_end_of_input(bed: &Bed) {
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": bed.size("in") })]);
}

#[test]
fn a_topic_with_a_small_limit_gets_every_record_once_and_in_order() {
    let bed = with_topic(&[("max.message.bytes", "262144")]);
    bed.append("in", long_lines(0..5000));
    bed.file_source(json!({}));
    await_end_of_input(&bed);
    assert!(delivered(Kafka::shared(), &bed.topic) == bed.read("in"));
    assert_eq!(counter(&bed, &bed.source, "retries"), 0);
}

#[test]
fn a_limit_that_is_lowered_meanwhile_loses_nothing() {
    let bed = with_topic(&[]);
    bed.append("in", long_lines(0..1));
    bed.file_source(json!({}));
    await_end_of_input(&bed);
    Kafka::shared().configure_topic(&bed.topic, "max.message.bytes", "20000");
    bed.append("in", long_lines(1..3000));
    await_end_of_input(&bed);
    assert!(delivered(Kafka::shared(), &bed.topic).ends_with(&long_lines(1..3000)));
}

#[test]
fn a_producer_that_may_not_read_the_limit_finds_it_out() {
    let kafka = Kafka::shared();
    let bed = with_topic(&[("max.message.bytes", "262144")]);
    kafka.allow_user(&format!("--operation WRITE --topic {}", bed.topic));
    bed.append("in", long_lines(0..2000) + &"x".repeat(300_000) + "\n" + &long_lines(2000..3000));
    let login = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"{}\" password=\"{}\";",
        Kafka::USER,
        Kafka::PASSWORD
    );
    let client = json!({
        "bootstrap.servers": format!("localhost:{}", kafka.secured.unwrap()[2]), "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN", "sasl.jaas.config": login,
    });
    bed.file_source(merged(prefixed("producer.override.", client), json!({ "errors.tolerance": "all" })));
    await_end_of_input(&bed);
    let all = delivered(kafka, &bed.topic);
    let distinct = std::collections::BTreeSet::from_iter(all.lines());
    assert!(distinct.into_iter().eq(long_lines(0..3000).lines()));
    assert!(bed.log().contains("DESCRIBE_CONFIGS") && bed.log().contains("too large for the topic"), "{}", bed.log());
}

#[test]
fn a_record_above_the_limit_is_a_bad_record() {
    let mut random = fastrand::Rng::with_seed(1);
    let large: String = (0..5000).map(|_| random.alphanumeric()).collect();
    let compressible = "x".repeat(5000);
    for (codec, expected) in [("none", "a\nb\n".into()), ("gzip", format!("a\n{compressible}\nb\n"))] {
        let bed = with_topic(&[("max.message.bytes", "2000")]);
        bed.append("in", format!("a\n{large}\n{compressible}\nb\n"));
        bed.file_source(json!({ "producer.override.compression.type": codec }));
        bed.await_failure(&bed.source, "max.message.bytes");
        assert_eq!(delivered(Kafka::shared(), &bed.topic), "a\n");

        bed.on("PATCH", &bed.source, "/config", json!({ "errors.tolerance": "all" })).expect(200);
        await_end_of_input(&bed);
        let all = delivered(Kafka::shared(), &bed.topic);
        assert!(all.ends_with::<&str>(&expected) && !all.contains(&large), "{codec}: {all}");
    }
}

#[test]
fn a_record_with_no_key_for_a_compacted_topic_is_a_bad_record() {
    let bed = with_topic(&[("cleanup.policy", "compact")]);
    let records = json!([{ "key": "1", "value": "a" }, { "value": "keyless" }, { "key": "2", "value": "b" }]);
    bed.scripted_source(records, json!({ "errors.tolerance": "all" }));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": 3 })]);
    assert_eq!(delivered(Kafka::shared(), &bed.topic), "a\nb\n");
    bed.await_log("has no key");
}

#[test]
fn a_missing_topic_is_named_and_waited_for() {
    let kafka = Kafka::start(QUICK_JVM, &[("auto.create.topics.enable", "false")]);
    let bed = Bed::new(Some(&kafka), 1, &[]);
    let named = format!("The topic {} does not exist", bed.topic);
    let await_cause =
        |name| wait_until("the topic's name", || bed.progress(name)["cause"].to_string().contains(&named));
    bed.file_sink(json!({}));
    await_cause(&bed.sink);
    bed.file_source(json!({}));
    // The topic is missing at the first record, and is then deleted while the producer is open.
    for line in ["first\n", "second\n"] {
        bed.append("in", line);
        await_cause(&bed.source);
        assert_eq!(bed.states(&bed.source), ["RUNNING", "RUNNING"]);
        kafka.create_topic(&bed.topic, 1);
        await_end_of_input(&bed);
        assert!(delivered(&kafka, &bed.topic).ends_with(line));
        wait_until("the sink", || bed.read("out").ends_with(line));
        kafka.delete_topic(&bed.topic);
    }
}
