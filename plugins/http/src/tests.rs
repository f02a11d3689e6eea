use std::cell::RefCell;
use std::rc::Rc;

use ferrule_sdk::http::{Request, Response};
use ferrule_sdk::prelude::*;
use ferrule_sdk::testing::{SinkTask, TestRecord, serve_http};

use crate::task::HttpSink;

fn start(more: &[(&str, &str)]) -> Result<SinkTask<HttpSink>> {
    SinkTask::start(&[&[("http.url", "http://server/in"), ("errors.tolerance", "all")], more].concat())
}

/// The bodies that the server has accepted.
fn serve(mut status: impl FnMut(&str) -> u16 + 'static) -> Rc<RefCell<Vec<String>>> {
    let accepted = Rc::<RefCell<Vec<String>>>::default();
    let own = accepted.clone();
    serve_http(move |request: &Request| {
        let body = String::from_utf8(request.body.clone()).unwrap();
        let status = status(&body);
        own.borrow_mut().extend((status == 200).then_some(body));
        Response { status, ..Response::default() }
    });
    accepted
}

fn rejected(task: &mut SinkTask<HttpSink>, values: &[&str]) -> Vec<u32> {
    let records = Vec::from_iter(values.iter().map(|value| TestRecord::new("t", *value)));
    task.put(&records).unwrap().iter().map(|rejection| rejection.index).collect()
}

#[test]
fn a_body_is_filled_to_its_last_byte_and_no_further() {
    let accepted = serve(|_| 200);
    let mut task = start(&[("http.body.max.bytes", "16")]).unwrap();
    assert_eq!(rejected(&mut task, &["aaaa", "bbbbb", "ccccc", "ddddd", "thirteen.long", "twelve..long"]), [4]);
    assert_eq!(*accepted.borrow(), [r#"["aaaa","bbbbb"]"#, r#"["ccccc"]"#, r#"["ddddd"]"#, r#"["twelve..long"]"#]);
}

#[test]
fn whichever_records_are_refused_the_others_arrive_once_and_in_order() {
    for bad in 0..1u32 << 7 {
        let accepted = serve(|body| if body.contains("bad") { 422 } else { 200 });
        let is_bad = |at: &u32| bad >> at & 1 == 1;
        let values = Vec::from_iter((0..7).map(|at| if is_bad(&at) { "bad".into() } else { at.to_string() }));
        let mut task = start(&[("http.body.format", "json-lines")]).unwrap();
        let values = Vec::from_iter(values.iter().map(String::as_str));
        assert_eq!(rejected(&mut task, &values), Vec::from_iter((0..7).filter(is_bad)));
        let good = (0..7).filter(|at| !is_bad(at)).map(|at| format!("\"{at}\"\n"));
        assert_eq!(accepted.borrow().concat(), String::from_iter(good));
    }
}

#[test]
fn a_wrong_setting_is_refused_by_name_without_its_value() {
    let cases = [
        ("http.url", "ftp://server/s3cret"),
        ("http.url", "http://${key}.server/s3cret"),
        ("http.url", "http://server${key}/s3cret"),
        ("http.url", "http://me:s3cret@server/"),
        ("http.url", "http://server/a\\${key}/s3cret"),
        ("http.url", "http://server/$s3cret"),
        ("http.header.X-Note", "s3cret\r\nX-Other: 1"),
        ("http.header.X Note", "s3cret"),
        ("http.header.Host", "s3cret"),
        ("http.header.Authorization", "s3cret"),
        ("http.auth.token", "s3cret\nX-Other: 1"),
        ("http.auth.password", "s3cret"),
        ("http.auth.token.header", "X-Key"),
        ("http.reject.statuses", "400,401"),
        ("http.reject.statuses", "429"),
        ("http.tombstones", "delete"),
    ];
    for (key, value) in cases {
        let message = start(&[(key, value)]).err().expect(value).message;
        assert!(message.starts_with(key) && !message.contains("s3cret"), "{message}");
    }
}
