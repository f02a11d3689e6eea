//! Replaces the workers of release 0.1 one at a time, while records flow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::cluster::new_group;
use crate::support::databases::*;
use crate::support::web_server::{Reply, WebServer};
use crate::support::*;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const STREAMS: [&str; 4] = ["a", "b", "c", "changes"];

/// Gives each stream's deliveries: when they came, and the ids of their records.
fn deliveries(server: &WebServer) -> BTreeMap<String, Vec<(Instant, Vec<u64>)>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for request in server.received() {
        let records: Vec<Value> = serde_json::from_str(&request.body).unwrap();
        let ids = records.iter().map(|record| record.get("after").unwrap_or(record)["id"].as_u64().unwrap());
        all.entry(request.target[1..].into()).or_default().push((request.at, ids.collect()));
    }
    all
}

fn await_flow(server: &WebServer) {
    let since = Instant::now();
    wait_until("every stream to flow", || {
        let recent = Vec::from_iter(server.received().into_iter().filter(|request| request.at > since));
        STREAMS.iter().all(|stream| recent.iter().filter(|request| request.target[1..] == **stream).count() >= 10)
    });
}

/// A pause is measured at the end of a source and a sink, so it may be the sum of two tasks' pauses.
fn upgrade(exactly_once: &str) {
    let kafka = Kafka::shared();
    let group = new_group();
    let db = Schema::shared(Engine::Postgres, "CREATE TABLE t (id INT PRIMARY KEY)");
    let server = WebServer::start(|_| Reply::status(200));
    let start = |binary| {
        let settings = [("exactly.once.source.support", exactly_once), ("consumer.isolation.level", "read_committed")];
        Worker::new(Program::Ferrule(binary), &settings).in_cluster(kafka, &group).started()
    };
    let mut workers = [(); 3].map(|()| start(tool("ferrule-0.1/ferrule")));
    for stream in STREAMS {
        let topic = if stream == "changes" { db.topic("t") } else { format!("{group}-{stream}") };
        kafka.create_topic(&topic, 1);
        let generator =
            merged(json!({ "connector.class": "Datagen", "topic": topic, "rate": 200 }), json_converters(false));
        workers[0].create(
            &format!("{group}-{stream}-in"),
            if stream == "changes" { db.source(json!({})) } else { generator },
        );
        let sink =
            json!({ "connector.class": "HttpSink", "topics": topic, "http.url": format!("{}/{stream}", server.url) });
        workers[0].create(&format!("{group}-{stream}-out"), merged(sink, json_converters(false)));
    }

    let is_done = AtomicBool::new(false);
    let (began, ended, rows) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let is_wanted = |id: &u64| !is_done.load(SeqCst) && *id < 20_000;
            (0..)
                .take_while(is_wanted)
                .map(|id| db.sql(&format!("INSERT INTO t VALUES ({id}); SELECT pg_sleep(0.05)")))
                .count()
        });
        await_flow(&server);
        let began = Instant::now();
        for worker in &mut workers {
            assert!(worker.terminate().success());
            *worker = start(env!("CARGO_BIN_EXE_ferrule").into());
            await_flow(&server);
        }
        is_done.store(true, SeqCst);
        (began, Instant::now(), writer.join().unwrap() as u64)
    });
    wait_until("the last row", || deliveries(&server)["changes"].iter().any(|(_, ids)| ids.contains(&(rows - 1))));

    for (stream, deliveries) in deliveries(&server) {
        let ids = Vec::from_iter(deliveries.iter().flat_map(|(_, ids)| ids.clone()));
        let distinct = BTreeSet::from_iter(ids.iter().copied());
        assert!(distinct.iter().copied().eq(0..distinct.len() as u64), "{stream} has lost records");
        let times = Vec::from_iter(deliveries.iter().map(|(at, _)| *at).filter(|at| *at <= ended));
        let pause = times.windows(2).filter(|pair| pair[1] > began).map(|pair| pair[1] - pair[0]).max().unwrap();
        println!(
            "{stream}: {} records, {} repeated, longest pause {pause:.1?}",
            distinct.len(),
            ids.len() - distinct.len()
        );
        assert!(pause <= LONGEST_PAUSE, "{stream} stood still for {pause:?}");
    }
}

#[test]
fn a_cluster_is_upgraded_a_worker_at_a_time_with_no_loss_and_no_long_pause() {
    upgrade("disabled");
    upgrade("enabled");
}
