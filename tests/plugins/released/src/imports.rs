//! Each function calls all of one interface, and says what came of it.

use ferrule_sdk::files::{self, File, Mode};
use ferrule_sdk::odbc::{Datum as Sql, Dialect, Form, Session, Target, TlsMode};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::{Level, Part, Progress};
use ferrule_sdk::tcp::{self, Connection, TlsOptions};
use ferrule_sdk::{console, http};

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(1);

pub fn runtime() -> String {
    let before = runtime::monotonic();
    runtime::wait(SHORT);
    runtime::log(Level::Info, "the released plugin has started");
    runtime::count("rounds", 1);
    runtime::report(Progress { phase: "reporting".into(), done: Some(1), total: Some(2), lag_ms: Some(3) });
    runtime::report_part(Part { name: "part".into(), state: "running".into(), done: 4, total: Some(5) });
    #[cfg(target_arch = "wasm32")]
    assert_eq!(runtime::random(8).len(), 8);
    format!("runtime {} {} {}", runtime::monotonic() > before, runtime::now_ms() > 1 << 40, runtime::is_stopping())
}

pub fn files(path: &str) -> Result<String> {
    let file = File::open(path, Mode::Append)?;
    file.append(b"ab")?;
    let appended = [file.append_at(0, b"x")?, file.append_at(2, b"c")?];
    file.sync()?;
    files::wait_for_change(path, SHORT)?;
    let is_same = files::status(path)? == Some(file.status()?);
    let denied = File::open("other", Mode::Read).err().map(|error| error.kind);
    Ok(format!("files {appended:?} {} {is_same} {denied:?}", String::from_utf8_lossy(&file.read(1, 9)?)))
}

pub fn console() -> String {
    let kinds = [console::write(b"x").err(), console::read(SHORT).err()].map(|error| error.map(|error| error.kind));
    format!("console {kinds:?}")
}

/// The server speaks HTTP, and no TLS.
pub fn tcp(host: &str, port: u16) -> Result<String> {
    let mut connection = Connection::connect(host, port, LONG)?;
    let mut answer = Vec::new();
    connection.write(b"GET / HTTP/1.1\r\nhost: h\r\n\r\n", LONG)?;
    while answer.len() < 12 {
        answer.extend(connection.read(1, LONG)?.unwrap_or_default());
    }
    let has_tls = Connection::connect(host, port, LONG)?.start_tls(TlsOptions::default(), LONG).is_ok();
    let is_store = tcp::read_key_store(b"none", Some("x"), true).is_ok();
    Ok(format!("tcp {} {has_tls} {is_store}", String::from_utf8_lossy(&answer)))
}

pub fn http(url: &str) -> Result<String> {
    let headers = vec![("from".into(), "plugin".into())];
    let response =
        http::send(http::Request { method: "PUT".into(), url: url.into(), headers, body: b"in".into() }, LONG)?;
    Ok(format!("http {} {}", response.status, String::from_utf8_lossy(&response.body)))
}

pub fn odbc(config: &Config) -> Result<String> {
    let target = Target {
        dialect: Dialect::Postgresql,
        host: config.get("database.host")?,
        port: config.get("database.port")?,
        database: "postgres".into(),
        user: config.get("database.user")?,
        password: config.get("database.password")?,
        tls: TlsMode::Disable,
        roots: None,
    };
    let mut session = Session::connect(target, LONG, LONG)?;
    session.begin()?;
    session.execute("CREATE TEMPORARY TABLE t (a int, b float8, c text, d bytea, e int)", &[])?;
    let row = [Sql::Integer(1), Sql::Float(2.5), Sql::Text("three".into()), Sql::Bytes(vec![4]), Sql::Null];
    let added = session.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?)", &row)?;
    session.commit()?;
    session.query("SELECT * FROM t", &[], &[Form::Integer, Form::Float, Form::Text, Form::Bytes, Form::Integer])?;
    let is_same = session.fetch(9, 999)? == [row];
    let error = session.execute("DROP TABLE missing", &[]).err().map(|error| (error.fault, error.state));
    Ok(format!("odbc {added} {is_same} {error:?}"))
}
