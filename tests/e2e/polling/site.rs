//! A schema to capture, with one table. It is in PostgreSQL, unless `make test-db2` or `make test-hana` names a server.

use std::net::ToSocketAddrs;
use std::process::Command;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use ferrule_model::odbc::{Dialect, Form, Target, TlsMode};
use ferrule_odbc::{Drivers, Request, SessionQuota};
use futures_executor::block_on;

use crate::support::databases::*;
use crate::support::*;

pub const DRIVER: &str = "PostgreSQL Unicode";
const CAPTURE_INTERVAL: Duration = Duration::from_millis(30);

/// Builds the driver that leads the Db2 connector to PostgreSQL, and returns its path.
pub fn db2_driver() -> &'static str {
    const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/odbc/db2_driver.rs");
    const LIBRARY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/db2-driver.so");
    static BUILT: LazyLock<&str> = LazyLock::new(|| {
        let drivers = format!("/usr/lib/{}-linux-gnu/odbc", std::env::consts::ARCH);
        let link = format!("-Clink-args=-Wl,--no-as-needed,-rpath,{drivers} {drivers}/psqlodbcw.so");
        std::fs::create_dir_all(env!("CARGO_TARGET_TMPDIR")).unwrap();
        output_of(Command::new("rustc").args(["--edition=2024", "--crate-type=cdylib", &link, SOURCE, "-o", LIBRARY]));
        LIBRARY
    });
    *BUILT
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Db2,
    Triggers,
}

pub struct Site {
    kind: Kind,
    target: Target,
    driver: String,
    /// The schema's name, which is also the topic prefix.
    pub name: String,
    /// The stand-in for Capture runs until this is dropped.
    _capture: mpsc::Sender<()>,
}

/// In its SQL, `$t` and `$u` stand for the captured tables, and `$s` for their schema.
pub struct Session {
    session: ferrule_odbc::Session,
    schema: String,
}

impl Session {
    #[track_caller]
    fn ask(&mut self, request: Request) -> ferrule_odbc::Reply {
        match block_on(self.session.ask(request, PATIENCE)) {
            Ok(reply) => reply,
            Err(error) => panic!("{}", error.message),
        }
    }

    fn expand(&self, sql: &str) -> String {
        sql.replace("$t", "$s.t").replace("$u", "$s.u").replace("$s", &self.schema)
    }

    /// The script's statements are separated by `; `.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> &mut Self {
        for statement in script.split("; ") {
            self.ask(match statement {
                "BEGIN" => Request::Begin,
                "COMMIT" | "ROLLBACK" => Request::End { commit: statement == "COMMIT" },
                _ => Request::Execute(self.expand(statement), Vec::new()),
            });
        }
        self
    }

    /// Returns the rows with `|` between values and `;` between rows.
    #[track_caller]
    pub fn rows(&mut self, sql: &str, columns: usize) -> String {
        self.ask(Request::Query(self.expand(sql), Vec::new(), vec![Form::Text; columns]));
        let mut rows = Vec::new();
        while let values @ [_, ..] = &self.ask(Request::Fetch { max_rows: 10_000, max_bytes: u32::MAX }).values[..] {
            rows.extend(values.chunks(columns).map(|row| Vec::from_iter(row.iter().map(|one| one.text())).join("|")));
        }
        rows.join(";")
    }
}

fn live_target(dialect: &str) -> Target {
    let form = "set FERRULE_TEST_SERVER=USER:PASSWORD@HOST:PORT/DATABASE";
    let address = std::env::var("FERRULE_TEST_SERVER").expect(form);
    let parts = || {
        let (login, place) = address.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        let (server, database) = place.split_once('/')?;
        let (host, port) = server.rsplit_once(':')?;
        Some(([host, database, user, password].map(String::from), port.parse().ok()?))
    };
    let ([host, database, user, password], port) = parts().expect(form);
    let dialect = if dialect == "db2" { Dialect::Db2 } else { Dialect::Hana };
    let tls = if port == 443 { TlsMode::VerifyFull } else { TlsMode::Disable };
    Target { dialect, host, port, database, user, password, tls, roots: None }
}

impl Site {
    pub fn new(kind: Kind) -> Self {
        let (target, driver, name) = match std::env::var("FERRULE_TEST_LIVE") {
            Ok(dialect) => {
                let driver = std::env::var("FERRULE_TEST_DRIVER").expect("set FERRULE_TEST_DRIVER to the ODBC driver");
                (live_target(&dialect), driver, format!("FERRULE{}", fastrand::u32(..)))
            }
            Err(_) => {
                let script = if kind == Kind::Db2 { include_str!("../../sql/db2-stand-in.sql") } else { "" };
                let Schema { server, name } = Schema::shared(Engine::Postgres, script);
                let [host, database, user, password] =
                    ["localhost", &name, Database::USER, Database::PASSWORD].map(String::from);
                let dialect = Dialect::Postgresql;
                let port = server.port;
                let tls = TlsMode::Disable;
                (Target { dialect, host, port, database, user, password, tls, roots: None }, DRIVER.into(), name)
            }
        };
        let (_capture, dropped) = mpsc::channel();
        let site = Self { kind, target, driver, name, _capture };
        site.run("CREATE SCHEMA $s");
        if kind == Kind::Db2 && !site.is_live() {
            let mut session = site.session();
            std::thread::spawn(move || {
                while dropped.recv_timeout(CAPTURE_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                    session.run("CALL asncdc.capture()");
                }
            });
        }
        site.add_table("t", "id INTEGER NOT NULL PRIMARY KEY, n INTEGER, note VARCHAR(1000)");
        site
    }

    fn is_live(&self) -> bool {
        self.target.dialect != Dialect::Postgresql
    }

    /// Returns the name in the letter case that the server stores.
    fn folded(&self, name: &str) -> String {
        if self.is_live() { name.to_uppercase() } else { name.into() }
    }

    pub fn add_table(&self, table: &str, columns: &str) {
        self.run(&format!("CREATE TABLE $s.{table} ({columns})"));
        self.register(table);
    }

    /// Registers the table with Db2's Capture.
    pub fn register(&self, table: &str) {
        if self.kind == Kind::Db2 {
            let table = self.folded(table);
            self.run(&format!("CALL ASNCDC.ADDTABLE('$s', '{table}')"));
            if self.is_live() {
                self.run("VALUES ASNCDC.ASNCDCSERVICES('reinit', 'asncdc')");
            }
            let register = "SELECT STATE FROM ASNCDC.IBMSNAP_REGISTER WHERE SOURCE_OWNER = '$s'";
            self.await_rows(&format!("{register} AND SOURCE_TABLE = '{table}'"), "A");
            self.settle();
        }
    }

    /// Waits until Capture has read all that is committed.
    pub fn settle(&self) {
        if self.kind == Kind::Db2 {
            let now = self.session().rows("SELECT CURRENT_TIMESTAMP FROM ASNCDC.IBMSNAP_CAPPARMS", 1);
            let passed = format!("GLOBAL_RECORD = 'Y' AND SYNCHTIME > '{now}'");
            self.await_rows(&format!("SELECT COUNT(*) FROM ASNCDC.IBMSNAP_REGISTER WHERE {passed}"), "1");
        }
    }

    /// Returns the worker key and the driver of each dialect that is tested here.
    fn drivers(&self) -> Vec<(&str, &str)> {
        match self.target.dialect {
            Dialect::Db2 => vec![("odbc.driver.db2", self.driver.as_str())],
            Dialect::Hana => vec![("odbc.driver.hana", self.driver.as_str())],
            Dialect::Postgresql => {
                vec![("odbc.driver.db2", db2_driver()), ("odbc.driver.postgresql", self.driver.as_str())]
            }
        }
    }

    pub fn session(&self) -> Session {
        let drivers = Drivers::new(&pairs(&self.drivers()).into_iter().collect()).unwrap();
        let addresses = Vec::from_iter((self.target.host.as_str(), self.target.port).to_socket_addrs().unwrap());
        let quota = SessionQuota::default();
        let session = ferrule_odbc::Session::connect(&drivers, &quota, &self.target, &addresses, PATIENCE);
        Session { session: block_on(session).unwrap(), schema: self.name.clone() }
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        self.session().run(script);
    }

    /// The query must select one column.
    #[track_caller]
    pub fn await_rows(&self, sql: &str, expected: &str) {
        let mut session = self.session();
        wait_eq(|| session.rows(sql, 1), expected);
    }

    /// Adds a row for each `id` in the range, which may cover at most 100,000.
    pub fn fill(&self, ids: std::ops::RangeInclusive<u32>, note: &str) {
        let one = ["FROM SYSIBM.SYSDUMMY1", "FROM SYS.DUMMY", ""][self.target.dialect as usize];
        let digits = Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d {one}"))).join(" UNION ALL ");
        let tables = ["a", "b", "c", "e", "f"].map(|name| format!("({digits}) {name}")).join(", ");
        let ids = format!(
            "SELECT id FROM (SELECT {} + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS id FROM {tables}) numbers WHERE id <= {}",
            ids.start(),
            ids.end()
        );
        self.run(&format!("INSERT INTO $t SELECT id, 0, {note} FROM ({ids}) ids"));
    }

    pub fn worker(&self) -> Worker {
        ferrule(&self.drivers())
    }

    /// Returns a worker whose connector `c` has finished its snapshot.
    pub fn streaming(&self, more: Value) -> Worker {
        self.settle();
        let worker = self.worker().started();
        worker.create("c", self.source(more));
        await_streaming(&worker, "c");
        worker
    }

    /// Returns the config of a source that writes JSON without schemas.
    pub fn source(&self, more: Value) -> Value {
        let Target { dialect, host, port, database, user, password, .. } = &self.target;
        let class = match (self.kind, dialect) {
            (Kind::Db2, _) => "io.debezium.connector.db2.Db2Connector",
            (_, Dialect::Hana) => "ferrule.HanaConnector",
            _ => "ferrule.PostgresTriggerConnector",
        };
        let config = json!({
            "connector.class": class, "topic.prefix": self.name, "schema.include.list": self.name, "database.hostname": host,
            "database.port": port, "database.dbname": database, "database.user": user, "database.password": password,
            "poll.interval.ms": 20, "table.check.interval.ms": 300,
        });
        merged(merged(config, json_converters(false)), more)
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{0}.{0}.{1}", self.name, self.folded(table))
    }

    /// Returns the events of the connector `c`, with column names in lower case.
    #[track_caller]
    pub fn events(&self, worker: &Worker, table: &str, count: usize) -> Vec<Value> {
        let mut events = await_events(worker, "c", &self.topic(table), count);
        let rows = events.iter_mut().flat_map(Value::as_object_mut).flat_map(|event| event.values_mut());
        for row in rows.flat_map(Value::as_object_mut) {
            *row = std::mem::take(row).into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        }
        events
    }

    /// Waits until the events of the table `t` have exactly this summary.
    #[track_caller]
    pub fn await_story(&self, worker: &Worker, expected: &str) -> Vec<Value> {
        let events = self.events(worker, "t", expected.split(' ').count());
        assert_eq!(story(&events), expected);
        events
    }
}
