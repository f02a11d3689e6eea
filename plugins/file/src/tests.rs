use std::fs;
use std::io::Write;

use ferrule_sdk::prelude::*;
use ferrule_sdk::testing::{self, SinkTask, SourceTask, TestRecord};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::sink::FileSink;
use crate::source::FileSource;

struct Scratch {
    dir: tempfile::TempDir,
    path: String,
}

impl Scratch {
    fn with(content: impl AsRef<[u8]>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let scratch = Self { path: dir.path().join("file").to_str().unwrap().into(), dir };
        scratch.append(content);
        scratch
    }

    fn append(&self, content: impl AsRef<[u8]>) {
        fs::File::options().create(true).append(true).open(&self.path).unwrap().write_all(content.as_ref()).unwrap();
    }

    fn source(&self) -> SourceTask<FileSource> {
        SourceTask::start(&[("file", &self.path), ("topic", "t"), ("batch.size", "3")]).unwrap()
    }

    fn lenient_source(&self) -> SourceTask<FileSource> {
        SourceTask::start(&[("file", &self.path), ("topic", "t"), ("errors.strict", "false")]).unwrap()
    }

    /// As logrotate does it.
    fn rotate(&self, new: &str) {
        let _ = fs::rename(format!("{}.1", self.path), format!("{}.2", self.path));
        fs::rename(&self.path, format!("{}.1", self.path)).unwrap();
        self.append(new);
    }

    fn offset(&self) -> Json {
        position(&json!({ "filename": self.path })).unwrap().unwrap().offset
    }
}

fn drain(task: &mut SourceTask<FileSource>) -> Vec<String> {
    let polls = std::iter::repeat_with(|| task.poll().unwrap()).take_while(|records| !records.is_empty());
    let text = |record: TestRecord| match record.value {
        Value::String(line) => line,
        other => panic!("not a line: {other:?}"),
    };
    polls.flatten().map(text).collect()
}

#[test]
fn the_position_counts_bytes_past_the_line_end() {
    let file = Scratch::with("é\r\n\nunfinished");
    assert_eq!(drain(&mut file.source()), ["é", ""]);
    assert_eq!(file.offset(), json!({ "position": 5 }));
}

#[test]
fn a_line_longer_than_a_read_stays_whole() {
    let long = "x".repeat(3_000_000);
    assert_eq!(drain(&mut Scratch::with(format!("{long}\nshort\n")).source()), [&long, "short"]);
}

#[test]
fn a_line_past_the_limit_fails_after_the_lines_before_it() {
    let file = Scratch::with(format!("first\n{}", "x".repeat(33 << 20)));
    let mut task = file.source();
    assert_eq!(task.poll().unwrap().len(), 1);
    assert!(task.poll().unwrap_err().message.contains("the line at byte 6 is longer than"));
    assert_eq!(file.offset(), json!({ "position": 6 }));
}

#[test]
fn invalid_utf8_is_replaced_if_that_is_asked_for() {
    assert_eq!(drain(&mut Scratch::with(b"caf\xe9\n").lenient_source()), ["caf\u{fffd}"]);
    assert_eq!(testing::counter("lines_not_utf8"), 1);
}

#[test]
fn a_rotated_file_is_finished_before_the_new_one() {
    let file = Scratch::with("one\n");
    let mut task = file.source();
    assert_eq!(drain(&mut task), ["one"]);
    let mut old = fs::File::options().append(true).open(&file.path).unwrap();
    fs::rename(&file.path, file.dir.path().join("file.1")).unwrap();
    file.append("");
    assert!(drain(&mut task).is_empty());
    old.write_all(b"two\nno line end").unwrap();
    file.append("three\n");
    assert_eq!(drain(&mut task), ["two", "no line end", "three"]);
    assert_eq!(file.offset(), json!({ "position": 6 }));
}

#[test]
fn truncation_is_noticed_even_when_the_file_has_grown_back() {
    for restart in [false, true] {
        for new in ["a\n", "longer than before\n"] {
            let file = Scratch::with("one\ntwo\n");
            let mut task = file.source();
            drain(&mut task);
            fs::write(&file.path, new).unwrap();
            if restart {
                task.restart().unwrap();
                assert!(task.poll().unwrap_err().message.contains("any lines after byte 8"));
                task = file.lenient_source();
            }
            assert_eq!(drain(&mut task), [new.trim()]);
        }
    }
    assert_eq!(testing::counter("file_truncations"), 4);
}

#[test]
fn a_byte_order_mark_is_no_part_of_the_first_line() {
    assert_eq!(drain(&mut Scratch::with("\u{feff}one\n").source()), ["one"]);
}

#[test]
fn rotated_files_are_read_in_order_whether_or_not_the_task_ran_meanwhile() {
    for restart in [false, true] {
        let file = Scratch::with("one\n");
        let mut task = file.source();
        drain(&mut task);
        file.append("two\n");
        file.rotate("three\n");
        file.rotate("four\n");
        if restart {
            task.restart().unwrap();
        }
        assert_eq!(drain(&mut task), ["two", "three", "four"]);
    }
}

#[test]
fn a_truncation_that_takes_unread_lines_stops_the_task_unless_they_were_copied() {
    let content: String = (0..400).map(|number| format!("{number:01000}\n")).collect();
    let file = Scratch::with(&content);
    let mut task = file.source();
    let mut count = task.poll().unwrap().len();
    fs::write(&file.path, "new\n").unwrap();
    let error = loop {
        match task.poll() {
            Ok(records) => count += records.len(),
            Err(error) => break error,
        }
    };
    assert!(error.message.contains("have not been sent"));
    fs::write(format!("{}.1", file.path), &content).unwrap();
    let rest = drain(&mut file.source());
    assert_eq!((count + rest.len(), rest.last().unwrap().as_str()), (401, "new"));
}

#[test]
fn a_file_that_was_emptied_under_the_task_is_read_from_its_start_after_a_restart() {
    let file = Scratch::with("one\n");
    let mut task = file.source();
    drain(&mut task);
    fs::write(&file.path, "").unwrap();
    drain(&mut task);
    file.append("two\n");
    assert_eq!(drain(&mut file.source()), ["two"]);
}

#[test]
fn another_file_with_the_same_lines_before_the_position_is_not_taken_for_the_old_one() {
    let same = "ok\n".repeat(1000);
    let file = Scratch::with(format!("monday\n{same}"));
    drain(&mut file.source());
    fs::write(&file.path, format!("friday\n{same}")).unwrap();
    assert!(file.source().poll().unwrap_err().message.contains("truncated or replaced"));
}

#[test]
fn an_offset_set_by_the_operator_is_trusted() {
    let file = Scratch::with("one\ntwo\nthree\n");
    drain(&mut file.source());
    testing::alter_offset(&json!({ "filename": file.path }), &json!({ "position": 4 })).unwrap();
    assert_eq!(drain(&mut file.source()), ["two", "three"]);
}

#[test]
fn the_sink_ends_a_torn_line_and_follows_a_removed_file() {
    let file = Scratch::with("whole\ntor");
    let mut task = SinkTask::<FileSink>::start(&[("file", &file.path)]).unwrap();
    task.put(&[TestRecord::new("t", "torn"), TestRecord::new("t", Value::Null), TestRecord::new("t", 1.0)]).unwrap();
    assert_eq!(task.flush().unwrap().into_values().collect::<Vec<_>>(), [3]);
    assert_eq!(fs::read_to_string(&file.path).unwrap(), "whole\ntor\ntorn\nnull\n1.0\n");
    fs::remove_file(&file.path).unwrap();
    task.put(&[TestRecord::new("t", "later")]).unwrap();
    assert_eq!(fs::read_to_string(&file.path).unwrap(), "later\n");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn lines_come_once_however_writes_and_restarts_fall(
        lines in prop::collection::vec(("[aé😀 ]{1,6}", prop::sample::select(&["\n", "\r\n", "\r"][..])), 0..20),
        steps in prop::collection::vec((1..12usize, any::<bool>()), 1..8),
    ) {
        let content: String = lines.iter().flat_map(|(line, end)| [line.as_str(), end]).collect();
        let file = Scratch::with("");
        let mut rest = content.as_bytes();
        let mut seen = Vec::new();
        let mut task = file.source();
        for &(len, restart) in steps.iter().cycle() {
            file.append(rest.split_off(..len.min(rest.len())).unwrap());
            if restart {
                task.restart().unwrap();
            }
            seen.extend(drain(&mut task));
            if rest.is_empty() {
                break;
            }
        }
        prop_assert_eq!(seen, lines.into_iter().map(|(line, _)| line).collect::<Vec<_>>());
    }
}
