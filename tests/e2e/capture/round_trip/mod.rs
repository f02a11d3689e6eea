//! Random tables and changes are copied between databases with default settings, and the databases judge the result.

mod contents;
mod tables;

use fastrand::Rng;

use self::tables::{LAST_KEY, MYSQL_SESSION, POSTGRES_TYPES, Table};
use super::verification::verify;
use crate::support::databases::*;
use crate::support::*;

const COLUMNS_PER_TABLE: usize = 12;

enum Fault {
    TaskFailed(String),
    RowsDiffer(String),
}

/// A source's database, and a copy of it in each kind of target.
struct Copying<'a> {
    worker: &'a Worker,
    source: Schema<'static>,
    targets: Vec<Schema<'static>>,
}

/// Removes the converters' options, and keeps their classes.
fn with_defaults(mut config: Value) -> Value {
    config.as_object_mut().unwrap().retain(|key, _| !key.contains(".converter."));
    config
}

fn session(engine: Engine) -> &'static str {
    if engine == Engine::Postgres { "" } else { MYSQL_SESSION }
}

impl<'a> Copying<'a> {
    /// Returns once the snapshot is complete or the source has failed.
    fn start(worker: &'a Worker, engine: Engine, script: &str) -> Self {
        let types = if engine == Engine::Postgres { POSTGRES_TYPES } else { "" };
        let source = Schema::shared(engine, &format!("{}{types}{script}", session(engine)));
        worker.create(&source.name, with_defaults(source.source(json!({}))));
        let engines = [Engine::Postgres, Engine::MySql].into_iter().chain(is_full_run().then_some(Engine::MariaDb));
        let targets: Vec<_> = engines.map(|engine| Schema::shared(engine, "")).collect();
        wait_until("the snapshot", || {
            let task = worker.progress(&source.name);
            task["reported"]["phase"] == "streaming" || task["state"] == "FAILED"
        });
        for target in &targets {
            let mut config =
                target.sink(JDBC_SINK, "", upserting(json!({ "topics.regex": format!(r"{}\..+", source.name) })));
            config.as_object_mut().unwrap().remove("topics");
            worker.create(&target.name, with_defaults(config));
        }
        Self { worker, source, targets }
    }

    fn change(&self, script: &str) {
        self.source.sql(&format!("{}{script}", session(self.source.server.engine)));
    }

    /// Returns the trace of the source or of the target's sink, if either has failed.
    fn trace(&self, target: &Schema<'_>) -> Option<String> {
        let trace = |name| Some(self.worker.status(name)["tasks"][0]["trace"].as_str()?.to_owned());
        trace(&self.source.name).or_else(|| trace(&target.name))
    }

    /// The databases have found the copy right, so a verification must too.
    fn verify(&self, target: &Schema<'_>) {
        verify(self.worker, &format!("{} {}", self.source.name, target.name), 0);
    }

    /// Waits for the last row of the source's only table, and compares the table with its copy.
    fn outcome(&self, table: &str, target: &Schema<'_>) -> Result<(), Fault> {
        let copy = wait_for("the last row", || {
            let has_last_row = |copy: &String| {
                let copy = contents::quoted(target.server.engine, copy);
                target.sql(&format!("SELECT count(*) FROM {copy} WHERE id = '{LAST_KEY}'")) == "1"
            };
            self.trace(target)
                .map(Fault::TaskFailed)
                .map(Err)
                .or_else(|| contents::tables(target).into_iter().find(has_last_row).map(Ok))
        })?;
        contents::difference(&self.source, table, target, &copy).map(Fault::RowsDiffer).map_or(Ok(()), Err)
    }
}

/// The shared server has a limited number of slots.
impl Drop for Copying<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        for db in self.targets.iter().chain([&self.source]) {
            self.worker.on("DELETE", &db.name, "", NONE).expect(204);
        }
        if self.source.server.engine == Engine::Postgres {
            let slots = "pg_replication_slots WHERE database = current_database()";
            let drop_slots = format!("SELECT pg_drop_replication_slot(slot_name) FROM {slots}");
            wait_until("the slot's end", || self.source.server.try_sql(&self.source.name, &drop_slots).is_ok());
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    if is_full_run() { 0..20 } else { 0..1 }
}

on_engines!([from_postgres Postgres, from_mysql MySql] [
    random_tables_and_changes_arrive_unchanged,
    a_hard_value_arrives_unchanged_or_stops_a_task_that_names_its_column,
]);

fn random_tables_and_changes_arrive_unchanged(engine: Engine) {
    let worker = ferrule(&[]).started();
    let mut faults = Vec::new();
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let mut types = tables::types(engine);
        types.retain(|ty| !ty.values.is_empty());
        random.shuffle(&mut types);
        for types in types.chunks(COLUMNS_PER_TABLE) {
            let mut table = Table::new(engine, types, random);
            let rows = String::from_iter((0..10).map(|_| table.new_row(random)));
            let copying = Copying::start(&worker, engine, &(table.definition() + &rows));
            let changes = String::from_iter((0..40).map(|_| table.change(random)));
            copying.change(&(changes + &table.last_row(random)));
            for target in &copying.targets {
                if let Err(Fault::TaskFailed(fault) | Fault::RowsDiffer(fault)) = copying.outcome(&table.name, target) {
                    faults.push(format!(
                        "seed {seed}, into {:?}: {fault}\n  {}",
                        target.server.engine,
                        table.definition()
                    ));
                } else if table.has_key {
                    copying.verify(target);
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn a_hard_value_arrives_unchanged_or_stops_a_task_that_names_its_column(engine: Engine) {
    let worker = ferrule(&[]).started();
    let mut cases = Vec::new();
    for ty in tables::types(engine) {
        cases.extend(
            ty.hard_values.iter().flat_map(|value| [true, false].map(|is_streamed| (ty.name, *value, is_streamed))),
        );
    }
    Rng::with_seed(0).shuffle(&mut cases);
    cases.truncate(if is_full_run() { usize::MAX } else { 4 });
    let mut faults = Vec::new();
    for (ty, value, is_streamed) in cases {
        let rows = format!("INSERT INTO t VALUES (1, {value}); INSERT INTO t VALUES ({LAST_KEY}, NULL);");
        let (before, after) = if is_streamed { ("", rows.as_str()) } else { (rows.as_str(), "") };
        let copying =
            Copying::start(&worker, engine, &format!("CREATE TABLE t (id int PRIMARY KEY, awkward {ty}); {before}"));
        copying.change(after);
        for target in &copying.targets {
            match copying.outcome("t", target) {
                Ok(()) => {}
                Err(Fault::TaskFailed(trace)) if trace.contains("awkward") => {}
                Err(Fault::TaskFailed(fault) | Fault::RowsDiffer(fault)) => faults.push(format!(
                    "{value} as {ty}, streamed: {is_streamed}, into {:?}: {fault}",
                    target.server.engine
                )),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn ordinary_schemas_are_copied_with_no_extra_keys() {
    let worker = ferrule(&[]).started();
    let scripts = [include_str!("sakila.sql"), include_str!("wordpress.sql")];
    let (definitions, changes): (String, String) =
        scripts.iter().filter_map(|script| script.split_once("-- Changes")).unzip();
    let copying = Copying::start(&worker, Engine::MySql, &definitions);
    copying.change(&changes);
    let Copying { source, targets, .. } = &copying;
    let tables = contents::tables(source);
    assert_eq!(tables.len(), 8);
    for target in targets {
        for table in &tables {
            let copy = format!("{0}_{0}_{table}", source.name);
            let difference = || {
                assert_eq!(copying.trace(target), None);
                let is_created = contents::tables(target).contains(&copy);
                if is_created {
                    contents::difference(source, table, target, &copy)
                } else {
                    Some(format!("{copy} is missing"))
                }
            };
            wait_eq(difference, None);
        }
    }
}

#[test]
#[ignore = "only the servers of `make test-versions` have PostGIS"]
fn postgis_values_arrive_unchanged() {
    let worker = ferrule(&[]).started();
    let rows = |first: u32| {
        format!(
            "INSERT INTO shapes VALUES ({first}, 'SRID=3857;POLYGON((0 0, 0 1, 1.5 1, 0 0))', 'POINT(10.39 63.43)'), \
             ({first} + 1, 'LINESTRING ZM (0 0 1 2, 1 1 3 4)', 'SRID=4269;POINT(1 2)'), ({first} + 2, 'POINT EMPTY', NULL);"
        )
    };
    let table = "CREATE TABLE shapes (id int PRIMARY KEY, shape geometry, place geography);";
    let source = Schema::shared(Engine::Postgres, &format!("CREATE EXTENSION postgis; {table} {}", rows(1)));
    let target = Schema::shared(Engine::Postgres, "CREATE EXTENSION postgis");
    worker.create("source", with_defaults(source.source(json!({ "table.include.list": "public.shapes" }))));
    await_streaming(&worker, "source");
    source.sql(&(rows(11) + "UPDATE shapes SET shape = 'MULTIPOINT(1 2, 3 4)' WHERE id = 2"));
    let settings = upserting(json!({ "collection.name.format": "shapes" }));
    worker.create("sink", with_defaults(target.sink(JDBC_SINK, &source.topic("shapes"), settings)));
    let query = "SELECT id, shape, place, pg_typeof(shape), pg_typeof(place) FROM shapes ORDER BY id";
    target.await_rows(query, &source.sql(query).replace('\t', "|").replace('\n', ";"));
}
