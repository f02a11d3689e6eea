//! Which tasks move when workers come, go and freeze.

use super::*;

fn moved(before: &[String], after: &[String]) -> usize {
    before.iter().zip(after).filter(|(before, after)| before != after).count()
}

#[test]
fn only_the_tasks_that_must_move_do_and_a_graceful_move_repeats_nothing() {
    let (group, [mut first, second]) = cluster(&[]);
    first.create("g", generator(&group, 6, json!({ "rate": 300 })));
    let on_two = await_spread(&second, "g", 6, 2);
    let third = member(&group, &[]).started();
    let on_three = await_spread(&third, "g", 6, 3);
    assert_eq!(moved(&on_two, &on_three), 2);

    assert!(first.terminate().success());
    assert_eq!(moved(&on_three, &await_spread(&third, "g", 6, 2)), 2);
    third.on("PATCH", "g", "/config", json!({ "rate": 600 })).expect(200);
    await_spread(&third, "g", 6, 2);
    crate::support::databases::stop(&third, "g");
    let ends = third.offsets("g").iter().map(|offset| offset["next_id"].as_u64().unwrap()).collect::<Vec<_>>();
    let mut expected = Vec::from_iter(ends.iter().flat_map(|end| (end % 6..*end).step_by(6)));
    let mut ids = Vec::from_iter(Kafka::shared().committed(&group).iter().map(|(key, _)| key.parse::<u64>().unwrap()));
    ids.sort();
    expected.sort();
    assert!(ids == expected && ends.len() == 6, "{} records, {ends:?}", ids.len());
}

#[test]
fn a_worker_that_wakes_from_a_freeze_moves_no_offset() {
    let (group, [mut leader]) = cluster(&[SHORT_SESSION]);
    let shared = scratch();
    let position = |lines| json!({ "position": numbered(0..lines).len() });
    let file = shared.path().join("in");
    let grow = |lines| {
        std::io::Write::write_all(
            &mut std::fs::File::options().create(true).append(true).open(shared.path().join("in")).unwrap(),
            numbered(lines).as_bytes(),
        )
        .unwrap()
    };
    grow(0..1000);
    leader.create("f", json!({ "connector.class": "FileStreamSource", "file": file, "topic": group, "rate.limit.records.per.second": 100 }));
    let other = member(&group, &[SHORT_SESSION]).started();
    wait_until("an offset", || !other.offsets("f").is_empty());

    leader.process().signal(Signal::STOP);
    other.on("PATCH", "f", "/config", json!({ "rate.limit.records.per.second": null })).expect(200);
    wait_eq(|| other.offsets("f"), [position(1000)]);
    let written = values(&format!("{group}-offset")).len();
    leader.process().signal(Signal::CONT);
    leader.await_log("joins its cluster anew");
    wait_eq(|| leader.get("/ferrule/v1/workers")["workers"].as_array().unwrap().len(), 2);
    assert_eq!((values(&format!("{group}-offset")).len(), leader.offsets("f")), (written, vec![position(1000)]));
    grow(1000..1001);
    wait_eq(|| leader.offsets("f"), [position(1001)]);
    assert_eq!(std::collections::BTreeSet::from_iter(values(&group)).len(), 1001);
}

#[test]
fn with_a_delay_a_workers_tasks_wait_for_it() {
    let (group, [leader, mut other]) = cluster(&[("scheduled.rebalance.max.delay.ms", "600000")]);
    leader.create("g", generator(&group, 2, json!({})));
    let before = await_spread(&leader, "g", 2, 2);
    assert!(other.terminate().success());
    wait_eq(|| leader.get("/ferrule/v1/workers")["workers"].as_array().unwrap().len(), 1);
    assert_eq!(leader.states("g").iter().filter(|state| *state == "UNASSIGNED").count(), 1);
    other.start();
    assert_eq!(await_spread(&leader, "g", 2, 2), before);
}
