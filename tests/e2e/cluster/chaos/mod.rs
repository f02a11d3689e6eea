//! Three workers copy MySQL to PostgreSQL and back through three brokers, under continuous writes and a seeded schedule
//! of faults.
//!
//! `FERRULE_CHAOS_FAULTS` and `FERRULE_CHAOS_SEED` choose the schedule.

mod changes;
mod faults;
mod passengers;
mod server;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use self::changes::{captured, changes, check, transaction};
use self::faults::{FAULTS, Site};
use self::passengers::Passengers;
use self::server::Server;
use super::*;
use crate::support::databases::{await_streaming, stop};

const SESSION_MS: u64 = 4000;
const GENERATORS: usize = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Only `make chaos` has the machine to itself. Alongside other tests, a pause has just the general time limit.
pub fn is_timed() -> bool {
    std::env::var_os("FERRULE_CHAOS_FAULTS").is_some()
}

/// `pause` runs from the servers' recovery until records moved.
pub fn judge_pause(after: &str, pause: Duration) {
    println!("{after}: records moved after {:.1} s", pause.as_secs_f64());
    assert!(!is_timed() || pause <= LONGEST_PAUSE, "{after}: nothing moved for {pause:?}");
}

impl Site<'_> {
    /// Returns `None` while no worker answers.
    fn ask(&self, path: &str) -> Option<Value> {
        let healthy = self.workers.iter().find(|worker| worker.is_healthy())?;
        healthy.try_send("GET", path, &[], b"").ok().filter(|answer| answer.status == 200).map(|answer| answer.body)
    }

    /// Counts what is running, and asserts that no task needs an operator.
    fn running_count(&mut self) -> usize {
        self.workers.iter_mut().for_each(|worker| worker.process().assert_alive());
        let statuses = self.ask("/connectors?expand=status").unwrap_or_default().to_string();
        assert!(!statuses.contains("FAILED"), "{statuses}");
        statuses.matches("RUNNING").count()
    }

    fn is_sound(&mut self) -> bool {
        let expected = 9 + GENERATORS + if is_timed() { Passengers::RUNNING } else { 0 };
        self.running_count() == expected && self.workers.iter().all(Worker::is_healthy)
    }

    fn generator_offsets(&self) -> Option<Vec<u64>> {
        let answer = self.ask("/connectors/g/offsets")?;
        let mut offsets =
            Vec::from_iter(answer["offsets"].as_array()?.iter().filter_map(|at| at["offset"]["next_id"].as_u64()));
        offsets.sort_by_key(|offset| offset % GENERATORS as u64);
        Some(offsets).filter(|offsets| offsets.len() == GENERATORS)
    }

    /// Returns once each target has a row that is written after this call, and each generator has stored a new offset.
    fn await_movement(&mut self, rounds: &AtomicU64) -> Duration {
        let started = Instant::now();
        let last_round = rounds.load(SeqCst);
        let before = wait_for("the generators' offsets", || self.generator_offsets());
        wait_until("records to move", || {
            sleep(Duration::from_millis(200));
            self.running_count() > 0
                && self.servers.iter().all(|server| server.newest_row_in_target() > last_round)
                && self.generator_offsets().is_some_and(|now| now.iter().zip(&before).all(|(now, before)| now > before))
        });
        started.elapsed()
    }

    /// Each round has each kind of fault once. The two runs of `make test` share one round, from opposite ends.
    fn follow_schedule(&mut self, exactly_once: bool, rounds: &AtomicU64) {
        let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
        let count = number("FERRULE_CHAOS_FAULTS", (FAULTS.len() as u64 + u64::from(exactly_once)) / 2) as usize;
        let seed = number("FERRULE_CHAOS_SEED", 1);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut kinds = FAULTS;
        let mut longest = Duration::ZERO;
        for index in 0..count {
            if index.is_multiple_of(kinds.len()) {
                random.shuffle(&mut kinds);
            }
            let place = index % kinds.len();
            let fault = kinds[if exactly_once { place } else { kinds.len() - 1 - place }];
            let victim = random.usize(..3);
            let lasting = Duration::from_millis(random.u64(..2 * SESSION_MS));
            let label = format!("exactly-once {exactly_once}, fault {} of seed {seed}, {fault:?} {victim}", index + 1);
            println!("{label}, for {lasting:?}");
            self.suffer(fault, victim, lasting);
            // Sometimes the next fault strikes in the middle of the recovery, and the pause is checked after that one.
            if random.u8(..3) == 0 && !fault.takes_a_broker() && index + 1 < count {
                continue;
            }
            let mut pause = self.await_movement(rounds);
            if fault.takes_a_broker() {
                self.bring_back_broker(fault, victim);
                pause = pause.max(self.await_movement(rounds));
            }
            judge_pause(&label, pause);
            longest = longest.max(pause);
            wait_until("the cluster to recover", || self.is_sound());
        }
        println!(
            "exactly-once {exactly_once}: {count} faults, and the longest pause was {:.1} s",
            longest.as_secs_f64()
        );
    }
}

fn start_site(servers: &[Server; 2], exactly_once: bool) -> (Site<'_>, Option<Passengers>) {
    let kafka = Kafka::of_three_brokers(3);
    let group = new_group();
    let workers = [0, 1, 2].map(|route| {
        let mut worker = ferrule(&[("session.timeout.ms", &SESSION_MS.to_string())]).in_cluster(&kafka, &group);
        worker.set("bootstrap.servers", &kafka.address_by_route(route));
        worker.set(EXACTLY_ONCE.0, if exactly_once { "enabled" } else { "disabled" });
        worker.started()
    });
    for (from, to) in [(0, 1), (1, 0)] {
        let source = &servers[from];
        kafka.create_topic(&source.topic, 1);
        workers[from].create(&source.name, source.source());
        await_streaming(&workers[from], &source.name);
        workers[from].create(&format!("from-{}", source.name), servers[to].sink(&source.topic, exactly_once));
    }
    workers[2].create("g", generator("generated", GENERATORS, json!({ "rate": 300 })));
    let passengers = is_timed().then(|| Passengers::board(&workers[0], &kafka));
    let mut site = Site { kafka, workers, servers };
    wait_until("all tasks", || site.is_sound());
    site.kafka.await_replicas_in_sync();
    (site, passengers)
}

fn run(exactly_once: bool) {
    let _turn = await_turn_for_three_brokers();
    let servers = [Engine::MySql, Engine::Postgres].map(Server::start);
    let (mut site, passengers) = start_site(&servers, exactly_once);
    let is_over = AtomicBool::new(false);
    let rounds = AtomicU64::new(0);
    let suffered = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(SeqCst) {
                let script: String = (1..=10).map(|_| transaction(rounds.fetch_add(1, SeqCst) + 1)).collect();
                servers.iter().for_each(|server| _ = server.with_schema(|schema| schema.sql(&script)));
                passengers.iter().for_each(|passengers| passengers.write(rounds.load(SeqCst) / 10));
                sleep(Duration::from_millis(200));
            }
        });
        let suffered = threads.spawn(|| site.follow_schedule(exactly_once, &rounds)).join();
        is_over.store(true, SeqCst);
        suffered
    });
    assert!(suffered.is_ok());

    let expected = Vec::from_iter((1..=rounds.load(SeqCst)).flat_map(changes));
    for server in &servers {
        let seen = wait_for("the last change", || {
            Some(captured(&site.kafka, &server.topic))
                .filter(|seen| site.is_sound() && seen.contains(expected.last().unwrap()))
        });
        check(&format!("{:?}", server.engine), &seen, &expected, exactly_once);
    }
    passengers.iter().for_each(|passengers| passengers.check(&site.kafka, rounds.load(SeqCst) / 10, exactly_once));
    stop(&site.workers[0], "g");
    let ids = Vec::from_iter(site.kafka.committed("generated").iter().map(|(key, _)| key.parse::<usize>().unwrap()));
    for (task, end) in wait_for("the generators' offsets", || site.generator_offsets()).into_iter().enumerate() {
        let own = Vec::from_iter(ids.iter().copied().filter(|id| id % GENERATORS == task));
        let expected = Vec::from_iter((task..end as usize).step_by(GENERATORS));
        check(&format!("generator {task}"), &own, &expected, exactly_once);
    }
    // A frozen worker may send old changes after newer ones, so without exactly-once a target can end up behind.
    for (source, target) in [(0, 1), (1, 0)].into_iter().filter(|_| exactly_once) {
        let rows = servers[source].with_schema(|schema| schema.sql("SELECT id, n FROM t ORDER BY id"));
        let rows = rows.replace('\t', "|").replace('\n', ";");
        servers[target].with_schema(|schema| schema.await_rows("SELECT id, n FROM target ORDER BY id", &rows));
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
