//! A million lines through `kill -9` and a broker restart.

use crate::support::*;

const LINES: usize = 1_000_000;

fn line(number: usize) -> String {
    format!("{number:07} is the number of this line, and a dot ends it.")
}

/// Checks that no line is missing, and that first occurrences are in order. A crash may leave a partial line.
fn check(output: &str, lines: usize) -> Result<(), String> {
    let mut next = 0;
    for text in output.lines() {
        let number = text.get(..7).and_then(|digits| digits.parse().ok()).unwrap_or(0);
        if !line(number).starts_with(text) && !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("a garbled line: {text}"));
        } else if text.ends_with('.') && number > next {
            return Err(format!("line {number} came before line {next}"));
        }
        next += usize::from(text.ends_with('.') && number == next);
    }
    if next == lines { Ok(()) } else { Err(format!("line {next} is missing")) }
}

#[test]
fn the_checker_finds_gaps_disorder_and_joined_lines() {
    let output = |numbers: &[usize]| numbers.iter().map(|&number| line(number) + "\n").collect::<String>();
    assert_eq!(check(&(output(&[0, 1]) + "0000002 is\n" + &output(&[1, 2])), 3), Ok(()));
    for bad in [output(&[0, 2]), output(&[0, 2, 1, 2]), output(&[0, 1]), output(&[0, 1]) + "0000002 is" + &output(&[2])]
    {
        assert!(check(&bad, 3).is_err());
    }
}

fn crash_repeatedly(mut kafka: Option<Kafka>) {
    let rounds = if is_full_run() { 40 } else { 8 };
    let mut random = fastrand::Rng::with_seed(3);
    let mut bed = Bed::new(kafka.as_ref(), 1, &[("offset.flush.interval.ms", "50")]);
    bed.file_source(json!({}));
    bed.file_sink(json!({}));
    for round in 0..rounds {
        let lines: String =
            (round * LINES / rounds..(round + 1) * LINES / rounds).map(|number| line(number) + "\n").collect();
        let goal = bed.size("out") + random.u64(1..lines.len() as u64 / 2);
        let (first_half, second_half) = lines.split_at(lines.len() / 2 + 9);
        bed.append("in", first_half);
        wait_until("some of the new lines", || bed.size("out") >= goal);
        bed.append("in", second_half);
        match kafka.as_mut().filter(|_| round % 8 == 3) {
            Some(kafka) => {
                kafka.brokers[0].kill();
                kafka.brokers[0].start_again();
            }
            None => bed.start(),
        }
    }
    let last = line(LINES - 1) + "\n";
    wait_until("the last line", || bed.read("out").ends_with(&last));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "position": bed.size("in") })]);
    assert!(bed.terminate().success());
    assert_eq!(check(&bed.read("out"), LINES), Ok(()));
}

#[test]
fn no_line_is_lost_on_embedded_topics() {
    crash_repeatedly(None);
}

#[test]
fn no_line_is_lost_on_kafka() {
    let kafka = Kafka::start(QUICK_JVM, &[]);
    offsets_are_served_while_a_new_broker_finds_its_coordinator(&kafka);
    crash_repeatedly(Some(kafka));
}

fn offsets_are_served_while_a_new_broker_finds_its_coordinator(kafka: &Kafka) {
    let worker = ferrule(&[("bootstrap.servers", &kafka.address)]).started();
    let config = json!({ "connector.class": "FileStreamSink", "topics": "t" });
    worker
        .send("POST", "/connectors", json!({ "name": "early", "config": config, "initial_state": "STOPPED" }))
        .expect(201);
    std::thread::scope(|threads| {
        (0..8).for_each(|_| _ = threads.spawn(|| (0..10).for_each(|_| assert_eq!(worker.offsets("early"), [NONE; 0]))))
    });
}
