//! `kill -9` leaves the page cache alone, so only the order of system calls shows what a power cut would lose.

use std::collections::HashMap;

use crate::support::*;

/// A system call, with the trace's line numbers at which it began and ended.
struct Call {
    text: String,
    began: usize,
    ended: usize,
}

fn calls(trace: &str) -> Vec<Call> {
    let mut calls = Vec::<Call>::new();
    let mut unfinished = HashMap::new();
    for (number, line) in trace.lines().enumerate() {
        let (thread, text) = line.split_once(' ').unwrap();
        if text.trim_start().starts_with("<... ") {
            unfinished.remove(thread).into_iter().for_each(|index: usize| calls[index].ended = number);
            continue;
        }
        let is_split = text.ends_with("<unfinished ...>");
        if is_split {
            unfinished.insert(thread, calls.len());
        }
        calls.push(Call {
            text: text.trim_start().into(),
            began: number,
            ended: if is_split { usize::MAX } else { number },
        });
    }
    calls
}

/// Finds the first write whose target and data contain all of `words`.
fn write<'a>(calls: &'a [Call], words: &[&str]) -> &'a Call {
    let is_write = |call: &&Call| ["write", "pwrite", "send"].iter().any(|name| call.text.starts_with(name));
    let found = calls.iter().filter(is_write).find(|call| words.iter().all(|word| call.text.contains(word)));
    found.unwrap_or_else(|| panic!("no write holds {words:?}"))
}

#[track_caller]
fn assert_synced(calls: &[Call], written: &Call, file: &str, before: &Call) {
    let is_sync = |call: &Call| call.text.starts_with("fsync(") || call.text.starts_with("fdatasync(");
    let between = |call: &Call| call.began > written.ended && call.ended < before.began;
    let synced = calls.iter().any(|call| is_sync(call) && call.text.contains(file) && between(call));
    assert!(synced, "no sync of {file} between {:.150} and {:.150}", written.text, before.text);
}

#[test]
fn nothing_is_acknowledged_before_it_is_synced() {
    let mut worker = with_probe(ferrule(&[]));
    let traced = "trace=write,writev,pwrite64,sendto,fsync,fdatasync";
    // With -D the worker is the child, and strace ends with it.
    worker.wrapper = ["strace", "-D", "-f", "--seccomp-bpf", "-y", "-s", "4000", "-o", "trace", "-e", traced]
        .map(String::from)
        .into();
    worker.start();
    let records = json!([{ "value": "the-record" }]).to_string();
    worker.create(
        "the-source",
        json!({ "connector.class": "test.Scripted", "topic": "t", "records": records, "state.bytes": 250_000 }),
    );
    worker.await_log("durable up to 1");
    worker.order("the-source", "pause");
    worker.create("the-sink", json!({ "connector.class": "FileStreamSink", "topics": "t", "file": "out" }));
    wait_eq(|| worker.offsets("the-sink"), [json!({ "kafka_offset": 1 })]);
    assert!(worker.terminate().success());
    wait_until("the end of the trace", || worker.read("trace").contains("+++ exited"));

    let calls = calls(&worker.read("trace"));
    let db = "/store/db>";
    let segment = ".log>";
    assert_synced(&calls, write(&calls, &[db, "the-source"]), db, write(&calls, &["201 Created"]));
    assert_synced(&calls, write(&calls, &[db, "Paused"]), db, write(&calls, &["202 Accepted"]));

    let record = write(&calls, &["/topics/t/0/", "the-record"]);
    let state = write(&calls, &["/store/blobs/", "ssssssss"]);
    let offset = write(&calls, &[db, "state_offset"]);
    let told = write(&calls, &["durable up to 1"]);
    assert_synced(&calls, record, segment, if state.began < offset.began { state } else { offset });
    assert_synced(&calls, offset, db, told);
    assert_synced(&calls, state, "/store/blobs/", told);
    assert_synced(&calls, state, "/store/blobs>", told);

    let line = write(&calls, &["/out>", "the-record"]);
    assert_synced(&calls, record, segment, line);
    let commit =
        write(&calls[calls.partition_point(|call| call.began <= line.began)..], &["/store/", "connect-the-sink"]);
    assert_synced(&calls, line, "/out>", commit);
}
