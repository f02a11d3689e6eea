//! Three workers copy MySQL to PostgreSQL and back through Kafka, under continuous writes and a seeded schedule of faults.
//!
//! `FERRULE_CHAOS_FAULTS` and `FERRULE_CHAOS_SEED` choose the schedule.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::databases::*;

const SESSION_MS: u64 = 4000;
const GENERATORS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze,
    CutFromKafka,
    CutFromDatabases,
    RestartBroker,
}

/// Each round of five has each kind once.
const FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::Freeze, Fault::CutFromKafka, Fault::CutFromDatabases, Fault::RestartBroker];

/// The changes of one transaction, as an operation, a key and a value. No two are alike.
fn changes(round: u64) -> impl Iterator<Item = (char, u64, u64)> {
    let (update, delete) = (
        (round > 5).then(|| ('u', round - 5, round)),
        (round > 20 && round.is_multiple_of(3)).then(|| ('d', round - 20, 0)),
    );
    [('c', round, 0)].into_iter().chain(update).chain(delete)
}

fn transaction(round: u64) -> String {
    let statement = |change| match change {
        ('c', id, _) => format!("INSERT INTO t VALUES ({id}, 0);"),
        ('u', id, n) => format!("UPDATE t SET n = {n} WHERE id = {id};"),
        (_, id, _) => format!("DELETE FROM t WHERE id = {id};"),
    };
    format!("BEGIN; {} COMMIT;\n", changes(round).map(statement).collect::<String>())
}

fn captured(kafka: &Kafka, topic: &str) -> Vec<(char, u64, u64)> {
    let change = |(key, value): (String, Option<String>)| {
        let [key, event] = [key, value?].map(|text| serde_json::from_str::<Value>(&text).unwrap()["payload"].take());
        Some((event["op"].as_str()?.chars().next()?, key["id"].as_u64()?, event["after"]["n"].as_u64().unwrap_or(0)))
    };
    kafka.committed(topic).into_iter().filter_map(change).collect()
}

fn check<T: Ord + std::fmt::Debug>(what: &str, seen: &[T], expected: &[T], exactly_once: bool) {
    let (distinct, wanted) = (BTreeSet::from_iter(seen), BTreeSet::from_iter(expected));
    let (missing, repeated) = (wanted.difference(&distinct).collect::<Vec<_>>(), seen.len() - distinct.len());
    println!(
        "{what}, exactly-once {exactly_once}: {} records, {} missing, {repeated} repeated",
        expected.len(),
        missing.len()
    );
    assert!(missing.is_empty(), "{what}: records are lost, first {:?}", missing[0]);
    assert!(!exactly_once || seen == expected, "{what}: records are repeated, made up or out of order");
}

struct Site {
    kafka: Kafka,
    workers: [Worker; 3],
    databases: [Relay; 2],
}

impl Site {
    /// Faults last a set time, since some must end before the cluster notices them, and some after.
    fn suffer(&mut self, fault: Fault, victim: usize, lasting: Duration) {
        let worker = &mut self.workers[victim];
        match fault {
            Fault::Kill => {
                worker.kill();
                sleep(lasting / 2);
                worker.spawn();
            }
            Fault::Freeze => {
                worker.process().signal(Signal::STOP);
                sleep(lasting);
                worker.process().signal(Signal::CONT);
            }
            Fault::CutFromKafka => {
                self.kafka.relays[victim].cut();
                sleep(lasting);
                self.kafka.relays[victim].mend();
            }
            Fault::CutFromDatabases => {
                self.databases.iter().for_each(Relay::cut);
                sleep(lasting / 8);
                self.databases.iter().for_each(Relay::mend);
            }
            Fault::RestartBroker => {
                // The workers see a crash. A real one can make a lone Kafka 4.3.1 skip the markers of a committed transaction.
                self.kafka.relays.iter().for_each(Relay::cut);
                self.kafka.stop();
                self.kafka.relays.iter().for_each(Relay::mend);
                self.kafka.start_again();
            }
        }
    }

    /// No task may need an operator.
    fn is_sound(&mut self) -> bool {
        self.workers.iter_mut().for_each(|worker| worker.process().assert_alive());
        if !self.workers.iter().all(Worker::is_healthy) {
            return false;
        }
        let statuses = self.workers[0].get("/connectors?expand=status").to_string();
        assert!(!statuses.contains("FAILED"), "{statuses}");
        statuses.matches("RUNNING").count() == 9 + GENERATORS
    }
}

fn run(exactly_once: bool) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (faults, seed) = (number("FERRULE_CHAOS_FAULTS", 5), number("FERRULE_CHAOS_SEED", 1));
    let (kafka, group) = (Kafka::behind_relays(3), new_group());
    let workers = [0, 1, 2].map(|at| {
        let mut worker = ferrule(&[("session.timeout.ms", &SESSION_MS.to_string())]).in_cluster(&kafka, &group);
        worker.set("bootstrap.servers", &format!("127.0.0.1:{}", kafka.relays[at].port));
        worker.set(EXACTLY_ONCE.0, if exactly_once { "enabled" } else { "disabled" });
        worker.set("consumer.isolation.level", "read_committed");
        worker.started()
    });
    let sources = [Engine::MySql, Engine::Postgres]
        .map(|engine| Schema::shared(engine, "CREATE TABLE t (id INT PRIMARY KEY, n INT)"));
    let mut site = Site { kafka, workers, databases: sources.each_ref().map(|db| Relay::to(db.server.port)) };
    for (from, to) in [(0, 1), (1, 0)] {
        let (db, [source_port, target_port], rest) =
            (&sources[from], [from, to].map(|at| site.databases[at].port), &site.workers[from]);
        site.kafka.create_topic(&db.topic("t"), 1);
        rest.create(
            &db.name,
            db.source(merged(
                json_converters(true),
                json!({ "database.port": source_port, "table.include.list": db.table("t") }),
            )),
        );
        await_streaming(rest, &db.name);
        let url = sources[to]
            .server
            .url(&sources[to].name)
            .replace(&sources[to].server.port.to_string(), &target_port.to_string());
        let more = upserting(
            json!({ "connection.url": url, "collection.name.format": "target", "exactly.once.enabled": exactly_once }),
        );
        rest.create(&format!("from-{}", db.name), sources[to].sink(JDBC_SINK, &db.topic("t"), more));
    }
    site.workers[2].create("g", generator("generated", GENERATORS, json!({ "rate": 300 })));
    wait_until("all tasks", || site.is_sound());

    let (is_over, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let suffered = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(SeqCst) {
                let script: String = (1..=10).map(|_| transaction(rounds.fetch_add(1, SeqCst) + 1)).collect();
                sources.iter().for_each(|db| _ = db.sql(&script));
                sleep(Duration::from_millis(200));
            }
        });
        let schedule = threads.spawn(|| {
            let (mut random, mut kinds) = (fastrand::Rng::with_seed(seed), FAULTS);
            for count in 0..faults as usize {
                if count.is_multiple_of(kinds.len()) {
                    random.shuffle(&mut kinds);
                }
                let (fault, victim, lasting) = (
                    kinds[count % kinds.len()],
                    random.usize(..3),
                    Duration::from_millis(random.u64(..2 * SESSION_MS)),
                );
                println!("{group}: fault {} of seed {seed}: {fault:?}, worker {victim}, {lasting:?}", count + 1);
                site.suffer(fault, victim, lasting);
                // Otherwise the next one strikes in the middle of the recovery.
                if random.u8(..3) > 0 {
                    wait_until("the cluster to recover", || site.is_sound());
                }
            }
        });
        (schedule.join(), is_over.store(true, SeqCst)).0
    });
    assert!(suffered.is_ok());

    let expected = Vec::from_iter((1..=rounds.load(SeqCst)).flat_map(changes));
    for db in &sources {
        let seen = wait_for("the last change", || {
            Some(captured(&site.kafka, &db.topic("t")))
                .filter(|seen| site.is_sound() && seen.contains(expected.last().unwrap()))
        });
        check(&format!("{:?}", db.server.engine), &seen, &expected, exactly_once);
    }
    stop(&site.workers[0], "g");
    let ids = Vec::from_iter(site.kafka.committed("generated").iter().map(|(key, _)| key.parse::<usize>().unwrap()));
    let ends = site.workers[0].offsets("g");
    assert_eq!(ends.len(), GENERATORS);
    for (task, end) in
        ends.iter().map(|offset| offset["next_id"].as_u64().unwrap() as usize).map(|end| (end % GENERATORS, end))
    {
        let own = Vec::from_iter(ids.iter().copied().filter(|id| id % GENERATORS == task));
        check(&format!("generator {task}"), &own, &Vec::from_iter((task..end).step_by(GENERATORS)), exactly_once);
    }
    // A frozen worker may send old changes after newer ones, so without exactly-once a target can end up behind.
    for (source, target) in
        [(&sources[0], &sources[1]), (&sources[1], &sources[0])].into_iter().filter(|_| exactly_once)
    {
        let rows = source.sql("SELECT id, n FROM t ORDER BY id").replace('\t', "|").replace('\n', ";");
        target.await_rows("SELECT id, n FROM target ORDER BY id", &rows);
    }
}

#[test]
fn with_exactly_once_nothing_is_lost_or_repeated() {
    run(true);
}

#[test]
fn without_it_nothing_is_lost() {
    run(false);
}
