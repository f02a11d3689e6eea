//! Turns writes into few statements, keeping their order.

use std::rc::Rc;

use ferrule_plugin_lib::sql::{Dialect, Statement};
use ferrule_sdk::prelude::json;
use foldhash::HashMap;

use crate::cells::{Cells, RowKey};

/// Below MySQL's smallest default for `max_allowed_packet`.
const MAX_STATEMENT_BYTES: usize = 2 << 20;
/// MySQL looks through all of an update's cases for each row.
const MAX_MYSQL_UPDATES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Upsert,
    Update,
    Delete,
}

impl Verb {
    pub fn named(insert_mode: Option<&str>) -> Self {
        match insert_mode.unwrap_or_default().to_ascii_lowercase().as_str() {
            "upsert" => Self::Upsert,
            "update" => Self::Update,
            _ => Self::Insert,
        }
    }
}

/// What a row keeps as it is stored, because its change has only a placeholder for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kept {
    Column(usize),
    /// Of the JSON object in a column.
    Members(usize, Vec<String>),
}

/// One way to write to one table. Names are quoted.
#[derive(Clone)]
pub struct Target {
    pub table: String,
    pub verb: Verb,
    /// Each with its type. The key's come first.
    pub columns: Vec<(String, String)>,
    pub key_len: usize,
    /// Whether a change may replace an earlier one to its key.
    pub reduces: bool,
    pub kept: Vec<Kept>,
}

impl Target {
    /// `given` is the column's value in the change, and `matching` finds its row.
    fn value(&self, dialect: Dialect, at: usize, given: String, matching: impl Fn() -> String) -> String {
        let stored = || {
            let query = format!(
                "SELECT {} FROM {} {} WHERE {}",
                self.columns[at].0,
                self.table,
                dialect.pick("AS stored", "AS kept"),
                matching()
            );
            // MySQL reads the table that it changes only through a copy.
            dialect.pick(format!("({query})"), format!("(SELECT * FROM ({query} LIMIT 1) AS copy)"))
        };
        let with_member = |document: String, name: &String| {
            let (key, path) = (dialect.text(name), dialect.text(&format!("$.{}", json!(name))));
            dialect.pick(
                format!("{document} || jsonb_build_object({key}, {} -> {key})", stored()),
                format!("JSON_SET({document}, {path}, JSON_EXTRACT({}, {path}))", stored()),
            )
        };
        self.kept.iter().fold(given, |given, kept| match kept {
            Kept::Column(column) if *column == at && self.key_len > 0 => stored(),
            Kept::Members(column, names) if *column == at => names.iter().fold(given, with_member),
            _ => given,
        })
    }
}

pub enum Write {
    Row(Rc<Target>, Cells),
    /// A statement about a whole table, which nothing may pass.
    Whole(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Each table's writes keep their order, but may pass another table's.
    ByTable,
    Strict,
}

/// Rows that one statement can write.
struct Group<'a> {
    target: &'a Rc<Target>,
    rows: Vec<&'a Cells>,
    keys: HashMap<RowKey<'a>, usize>,
    bytes: usize,
}

impl<'a> Group<'a> {
    fn try_add(&mut self, dialect: Dialect, target: &Rc<Target>, row: &'a Cells) -> bool {
        let is_full = self.bytes >= MAX_STATEMENT_BYTES
            || (dialect, target.verb, self.rows.len()) == (Dialect::MySql, Verb::Update, MAX_MYSQL_UPDATES);
        if !Rc::ptr_eq(self.target, target) || is_full {
            return false;
        }
        // One statement changes a row at most once.
        let has_key = target.key_len > 0 && (target.verb != Verb::Insert || target.reduces);
        match has_key.then(|| *self.keys.entry(row.key(target.key_len)).or_insert(self.rows.len())) {
            Some(earlier) if earlier < self.rows.len() && (target.reduces || target.verb == Verb::Delete) => {
                self.rows[earlier] = row
            }
            Some(earlier) if earlier < self.rows.len() => return false,
            _ => self.rows.push(row),
        }
        self.bytes += row.bytes();
        true
    }
}

pub fn for_writes<'a>(dialect: Dialect, writes: &[&'a Write], order: Order) -> Vec<Statement<'a>> {
    let (mut statements, mut groups, mut latest) = (Vec::new(), Vec::<Group<'_>>::new(), HashMap::default());
    let render = |group: Group<'a>| dialect.pick(postgres as fn(_, _) -> _, mysql)(group.target, group.rows);
    for write in writes {
        match write {
            Write::Whole(sql) => {
                statements
                    .extend(groups.drain(..).map(render).chain([Statement { sql: sql.clone(), arrays: Vec::new() }]));
                latest.clear();
            }
            Write::Row(target, row) => {
                let lane = if order == Order::ByTable { target.table.as_str() } else { "" };
                if !latest.get(lane).is_some_and(|&at: &usize| groups[at].try_add(dialect, target, row)) {
                    latest.insert(lane, groups.len());
                    groups
                        .push_mut(Group { target, rows: Vec::new(), keys: HashMap::default(), bytes: 0 })
                        .try_add(dialect, target, row);
                }
            }
        }
    }
    statements.extend(groups.into_iter().map(render));
    statements
}

fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(separator)
}

/// Each column travels as one array of text, and is cast to its type on the server.
fn postgres<'a>(target @ Target { table, verb, columns, key_len, .. }: &Target, rows: Vec<&'a Cells>) -> Statement<'a> {
    let (all, keys, rest) = (0..columns.len(), 0..*key_len, *key_len..columns.len());
    let (name, cast) =
        (|at: usize| columns[at].0.clone(), |at: usize| format!("CAST(given.c{at} AS {})", columns[at].1));
    // In FROM, each `unnest` would first copy its array into a temporary store.
    let given =
        format!("(SELECT {}) AS given", joined(all.clone(), ", ", |at| format!("unnest(${}) AS c{at}", at + 1)));
    let matching = || joined(keys.clone(), " AND ", |at| format!("stored.{} = {}", name(at), cast(at)));
    let value = |at: usize| target.value(Dialect::Postgres, at, cast(at), matching);
    let insert = || {
        format!(
            "INSERT INTO {table} ({}) SELECT {} FROM {given}",
            joined(all.clone(), ", ", name),
            joined(all.clone(), ", ", value)
        )
    };
    let sql = match verb {
        Verb::Insert => insert(),
        Verb::Upsert if rest.is_empty() => {
            format!("{} ON CONFLICT ({}) DO NOTHING", insert(), joined(keys, ", ", name))
        }
        Verb::Upsert => {
            let changes = joined(rest, ", ", |at| format!("{0} = EXCLUDED.{0}", name(at)));
            format!("{} ON CONFLICT ({}) DO UPDATE SET {changes}", insert(), joined(keys, ", ", name))
        }
        Verb::Update => {
            let changes = joined(if rest.is_empty() { all.clone() } else { rest }, ", ", |at| {
                format!("{} = {}", name(at), value(at))
            });
            format!("UPDATE {table} AS stored SET {changes} FROM {given} WHERE {}", matching())
        }
        Verb::Delete => format!("DELETE FROM {table} AS stored USING {given} WHERE {}", matching()),
    };
    Statement { sql, arrays: all.map(|at| rows.iter().map(|row| row.get(at)).collect()).collect() }
}

fn mysql<'a>(target @ Target { table, verb, columns, key_len, .. }: &Target, rows: Vec<&'a Cells>) -> Statement<'a> {
    fn given(row: &Cells, at: usize) -> &str {
        row.get(at).unwrap_or("NULL")
    }
    let (name, changed) =
        (|at: usize| columns[at].0.clone(), if *key_len < columns.len() { *key_len } else { 0 }..columns.len());
    let is_row =
        |row: &Cells| format!("({})", joined(0..*key_len, " AND ", |at| format!("{} = {}", name(at), given(row, at))));
    let value = |row: &Cells, at: usize| target.value(Dialect::MySql, at, given(row, at).into(), || is_row(row));
    let tuples = |len: usize| joined(&rows, ",", |row| format!("({})", joined(0..len, ",", |at| value(row, at))));
    let matching = || format!("({}) IN ({})", joined(0..*key_len, ", ", name), tuples(*key_len));
    let insert =
        || format!("INSERT INTO {table} ({}) VALUES {}", joined(0..columns.len(), ", ", name), tuples(columns.len()));
    let sql = match verb {
        Verb::Insert => insert(),
        Verb::Upsert => format!(
            "{} ON DUPLICATE KEY UPDATE {}",
            insert(),
            joined(changed, ", ", |at| format!("{0} = VALUES({0})", name(at)))
        ),
        Verb::Update => {
            let cases = |at: usize| joined(&rows, " ", |row| format!("WHEN {} THEN {}", is_row(row), value(row, at)));
            format!(
                "UPDATE {table} SET {} WHERE {}",
                joined(changed, ", ", |at| format!("{} = CASE {} END", name(at), cases(at))),
                matching()
            )
        }
        Verb::Delete => format!("DELETE FROM {table} WHERE {}", matching()),
    };
    Statement { sql, arrays: Vec::new() }
}
