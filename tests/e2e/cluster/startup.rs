//! What keeps a worker from joining.

use super::*;

#[test]
fn topics_that_would_lose_records_are_refused() {
    let group = new_group();
    Kafka::shared().create_topic(&group, 1);
    member(&group, &[("offset.storage.topic", &group)]).expect_refusal(1, "has cleanup.policy=delete");
    member(&group, &[("offset.storage.topic", &format!("{group}-config"))]).expect_refusal(1, "a topic of its own");
    let swapped =
        [("config.storage.topic", &*format!("{group}-wide")), ("status.storage.topic", &format!("{group}-config"))];
    member(&group, &[("status.storage.topic", swapped[0].1)]).started().terminate();
    member(&group, &swapped).expect_refusal(1, "has 2 partitions, and must have 1");
    member(&new_group(), &[("status.storage.replication.factor", "3")]).expect_refusal(1, "3 replicas");
}

#[test]
fn a_missing_permission_is_named() {
    let kafka = Kafka::shared();
    let login = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"{}\" password=\"{}\";",
        Kafka::USER,
        Kafka::PASSWORD
    );
    let address = format!("localhost:{}", kafka.secured.unwrap()[2]);
    let secured = [
        ("bootstrap.servers", &*address),
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.jaas.config", &login),
    ];
    for (rule, words) in [
        (
            "--cluster --topic GROUP-status --operation Describe",
            "create the topic GROUP-status. Grant the permission CREATE",
        ),
        (
            "--topic GROUP-offset --operation Create --operation Read",
            "topic GROUP-offset: TopicAuthorizationFailed (Broker: Topic authorization failed). Grant the permission WRITE",
        ),
        (
            "--topic GROUP-config-ferrule --operation Create --operation Write",
            "read the topic GROUP-config-ferrule. Grant the permission READ",
        ),
        ("--group GROUP --operation Describe", "the group GROUP. Grant the permissions READ"),
        (
            "--transactional-id connect-cluster-GROUP- --resource-pattern-type prefixed --operation Describe",
            "the transactional id connect-cluster-GROUP-",
        ),
    ] {
        let group = new_group();
        kafka.allow_user(&rule.replace("GROUP", &group));
        member(&group, &secured).expect_refusal(1, &words.replace("GROUP", &group));
    }
}
