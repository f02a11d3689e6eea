//! Restarts, expired records, and saved tables that are damaged or too old.

use std::fs;

use super::*;

#[test]
fn a_restart_resumes_after_early_records_expire_and_so_does_a_new_task() {
    let mut rig = Rig::new(1, &[]);
    rig.change(0, &[customer(1, "a"), customer(2, "b")]);
    rig.start(json!({}));
    rig.expect(&[1], "a");
    rig.worker.kill();
    Kafka::shared().expire(&rig.dimension, 0);
    rig.change(0, &[tombstone(2), customer(3, "c")]);
    rig.worker.start();
    rig.expect(&[1, 2, 3], "a null c");

    reconfigure(&rig.worker, &rig.name, json!({ "tasks.max": 2, "transforms.j.join.type": "INNER" }));
    wait_eq(|| rig.saved_files().iter().filter(|file| file.extension().is_none()).count(), 2);
    rig.expect(&[1, 3], "a c");
    reconfigure(&rig.worker, &rig.name, json!({ "transforms.j.join.fields": "name, id" }));
    let trace = rig.worker.await_failure(&rig.name, "from offset 0 to 2 have expired");
    assert!(trace.contains("built under other settings") && trace.contains("now end at 0:4"), "{trace}");
    rig.change(0, &[customer(1, "again")]);
    reconfigure(
        &rig.worker,
        &rig.name,
        json!({ "transforms.j.dimension.start.offsets": "0:4", "transforms.j.join.type": "LEFT" }),
    );
    rig.expect(&[1, 3], "again null");

    rig.worker.on("DELETE", &rig.name, "", NONE).expect(204);
    assert_eq!(rig.saved_files(), [] as [PathBuf; 0]);
}

#[test]
fn kills_while_loading_lose_no_row_and_let_no_record_through() {
    let mut rig = Rig::new(1, &[]);
    rig.change(0, &Vec::from_iter((0..60_000).map(|id| customer(id % 20_000, &format!("v{}", id / 20_000)))));
    rig.order(0, &[0, 19_999]);
    rig.worker.create(&rig.name, merged(rig.config(json!({})), json!({ "consumer.override.max.poll.records": 2 })));
    let mut done = 0;
    for _ in 0..3 {
        let now = || rig.worker.progress(&rig.name)["parts"][0]["done"].as_u64();
        done = wait_for("more rows", || now().filter(|now| *now > done));
        rig.worker.start();
        assert!(
            wait_for("the saved position", || rig.worker.progress(&rig.name)["parts"][0]["done"].as_u64()) + 2 >= done
        );
    }
    assert!(done < 60_000);
    reconfigure(&rig.worker, &rig.name, json!({ "consumer.override.max.poll.records": 1000 }));
    rig.expect(&Vec::from_iter(0..20_000), &["v2"; 20_000].join(" "));
    assert!(rig.joined().values().all(|name| name == "v2"));
}

#[test]
fn damaged_state_is_built_again_or_else_is_an_error() {
    let mut rig = Rig::new(1, &[]);
    rig.change(0, &[customer(1, "first"), customer(2, "b")]);
    rig.start(json!({}));
    rig.expect(&[1], "first");
    let damage = |rig: &mut Rig| {
        rig.worker.terminate();
        let file = rig.saved_files().remove(0);
        let mut bytes = fs::read(&file).unwrap();
        let at = bytes.windows(5).position(|word| word == b"first").unwrap();
        bytes[at] = b'w';
        fs::write(file, bytes).unwrap();
        rig.worker.start();
    };
    damage(&mut rig);
    rig.expect(&[1, 2], "first b");
    assert_eq!(counter(&rig.worker, &rig.name, "saved_state_damaged"), 1);

    Kafka::shared().expire(&rig.dimension, 0);
    damage(&mut rig);
    rig.order(0, &[1]);
    assert!(rig.worker.await_failure(&rig.name, "its state cannot be built whole").contains("it is damaged"));
    assert_eq!(rig.joined().len(), 3);
}

#[test]
fn a_topic_that_was_deleted_and_created_again_is_an_error() {
    let mut rig = Rig::new(1, &[]);
    rig.change(0, &[customer(1, "a")]);
    rig.start(json!({}));
    rig.expect(&[1], "a");
    rig.worker.terminate();
    let kafka = Kafka::shared();
    kafka.delete_topic(&rig.dimension);
    kafka.create_topic(&rig.dimension, 1);
    rig.change(0, &[customer(2, "b"), customer(3, "c")]);
    rig.worker.start();
    rig.worker.await_failure(&rig.name, "has been deleted");
}

#[test]
fn a_compacted_topic_loads_and_a_table_that_has_outlived_its_tombstones_is_built_again() {
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "1"),
    ];
    let mut rig = Rig::new(1, &eager);
    let await_compaction = |rig: &Rig, gone: &str| {
        wait_until("compaction", || {
            rig.change(0, &[customer(9, "filler")]);
            !format!("{:?}", Kafka::shared().committed(&rig.dimension)).contains(gone)
        });
    };
    rig.change(0, &[customer(1, "old"), customer(7, "b"), customer(1, "new")]);
    await_compaction(&rig, "old");
    rig.start(json!({}));
    rig.expect(&[1, 7], "new b");

    rig.worker.terminate();
    rig.change(0, &[tombstone(7)]);
    await_compaction(&rig, "7");
    rig.worker.start();
    rig.expect(&[1, 7], "new null");
    rig.worker.await_log("longer than its delete.retention.ms");
}

#[test]
fn the_saved_table_stays_small_however_often_its_rows_change() {
    let mut rig = Rig::new(1, &[]);
    rig.start(json!({}));
    let name = |version: i32| format!("{version:01000}");
    rig.change(0, &Vec::from_iter((0..20_000).map(|version| customer(version % 10, &name(version)))));
    rig.expect(&[9], &name(19_999));
    assert!(fs::metadata(&rig.saved_files()[0]).unwrap().len() < 3 << 20);
    rig.worker.terminate();
    Kafka::shared().expire(&rig.dimension, 0);
    rig.worker.start();
    rig.expect(&[0], &name(19_990));
}
