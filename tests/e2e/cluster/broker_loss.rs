//! A cluster with default settings outlives the loss of any one of three brokers.

use std::time::Instant;

use super::chaos::judge_pause;
use super::*;

/// Returns once a new connector runs, and a line has gone from its file through a topic into another file.
fn copy_a_line(workers: &[Worker; 2], round: usize) {
    let line = format!("round {round}\n");
    let name = format!("round-{round}");
    let input = workers[0].path(&name);
    workers[0].append(&name, &line);
    let config = json!({ "connector.class": "FileStreamSource", "file": input, "topic": "lines" });
    wait_until("a new connector", || {
        let answer = workers[round % 2].on("PUT", &name, "/config", config.clone());
        matches!(answer.status, 200 | 201)
    });
    wait_until("its line", || workers[0].read("out").contains(&line));
}

#[test]
fn work_goes_on_while_one_broker_is_dead_or_frozen() {
    let _turn = await_turn_for_three_brokers();
    let mut kafka = Kafka::of_three_brokers(0);
    let group = new_group();
    let workers = [(); 2].map(|()| ferrule(&[]).in_cluster(&kafka, &group).started());
    kafka.create_topic("lines", 3);
    let output = workers[0].path("out");
    workers[0].create("sink", json!({ "connector.class": "FileStreamSink", "file": output, "topics": "lines" }));
    copy_a_line(&workers, 0);

    let rounds = if is_full_run() || chaos::is_timed() { 6 } else { 2 };
    for round in 1..=rounds {
        let victim = round % 3;
        let is_frozen = round % 2 == 0;
        kafka.await_replicas_in_sync();
        if is_frozen {
            kafka.brokers[victim].signal(Signal::STOP)
        } else {
            kafka.brokers[victim].kill()
        }
        kafka.await_new_leaders(victim);
        let able_since = Instant::now();
        copy_a_line(&workers, round);
        judge_pause(&format!("broker {victim}, frozen {is_frozen}"), able_since.elapsed());
        if is_frozen { kafka.brokers[victim].signal(Signal::CONT) } else { kafka.brokers[victim].start_again() }
    }
}
