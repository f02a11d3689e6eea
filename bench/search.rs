//! The search sink, beside a client that posts ready bulk bodies.

use std::time::{Duration, Instant};

use ferrule_testkit::{Kafka, OpenSearch};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::{converters, with};
use crate::files::filled_topic;
use crate::report::Report;
use crate::rounds::{Round, fastest, measure, require_share};

const DOCUMENTS: u64 = 200_000;
/// These two are the sink's defaults.
const DOCUMENTS_OF_A_REQUEST: u64 = 2000;
const REQUESTS_IN_FLIGHT: usize = 5;
/// Asking more often would take the CPU from the server.
const ASKING_PAUSE: Duration = Duration::from_millis(50);

fn document(id: u64) -> String {
    json!({ "id": id, "customer": format!("customer-{}@example.com", id % 50_000), "amount": id as f64 / 7.0 })
        .to_string()
}

/// The count needs no refresh, which would slow the server.
fn indexed(server: &OpenSearch, index: &str) -> u64 {
    std::thread::sleep(ASKING_PAUSE);
    let answer = server.rest.send("GET", &format!("/{index}/_stats/indexing"), Value::Null);
    answer.body["_all"]["primaries"]["indexing"]["index_total"].as_u64().unwrap_or(0)
}

fn post_ready_bodies(server: &OpenSearch, topic: &str, index: &str) -> Round {
    let lines = |id| {
        format!("{}\n{}\n", json!({ "index": { "_index": index, "_id": format!("{topic}+0+{id}") } }), document(id))
    };
    let body = |first| String::from_iter((first..first + DOCUMENTS_OF_A_REQUEST).map(lines));
    let bodies = Vec::from_iter((0..DOCUMENTS).step_by(DOCUMENTS_OF_A_REQUEST as usize).map(body));
    server.rest.send("PUT", &format!("/{index}"), json!({})).expect(200);
    let start = Instant::now();
    std::thread::scope(|threads| {
        for share in bodies.chunks(bodies.len().div_ceil(REQUESTS_IN_FLIGHT)) {
            threads.spawn(move || {
                for body in share {
                    let headers = [("Content-Type", "application/x-ndjson")];
                    let answer = server.rest.try_send("POST", "/_bulk?filter_path=errors", &headers, body.as_bytes());
                    assert_eq!(answer.unwrap().expect(200)["errors"], false);
                }
            });
        }
    });
    Round { rate: DOCUMENTS as f64 / start.elapsed().as_secs_f64(), cpu_micros: 0.0 }
}

pub fn search_sink(kafka: &Kafka, report: &mut Report) {
    let server = OpenSearch::start("-Xms2g -Xmx2g");
    let topic = filled_topic(kafka, DOCUMENTS, document);
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    let delete = |index: &str| server.rest.send("DELETE", &format!("/{index}"), Value::Null).expect(200);
    let mut client = |name: &str| (post_ready_bodies(&server, &topic, name), delete(name)).0;
    // The server has a JIT, and whoever ran first would pay for it.
    fastest(&mut client);
    let sink = fastest(|name| {
        let config = with(with(server.sink(&topic), converters(false)), json!({ "key.ignore": true }));
        let round = measure(&mut worker, name, config, DOCUMENTS, DOCUMENTS, |_| indexed(&server, &topic));
        delete(&topic);
        round
    });
    require_share(report, 0.9, ("the search sink", sink), ("a client with ready bodies", fastest(client)));
    kafka.delete_topic(&topic);
}
