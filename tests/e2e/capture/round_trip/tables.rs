//! Random tables, and random changes to them.

use fastrand::Rng;

use super::contents::quoted;
use crate::support::*;

const COLUMN_NAMES: [&str; 9] = ["c", "Mixed Case", "select", "naïve", "quo\"te", "back`tick", "数量", "a.b$", "%s?"];
const TABLE_NAMES: [&str; 5] = ["t", "Order Items", "订单", "a-b.c", "user"];
/// The key of the row that is written last.
pub const LAST_KEY: &str = "999";
pub const POSTGRES_TYPES: &str = "CREATE TYPE mood AS ENUM ('ok', 'OK', 'a,b', 'it''s 😀'); \
    CREATE TYPE price AS (amount numeric, currency text); CREATE DOMAIN zip AS varchar(5);";
/// These settings allow the zero dates and unknown labels that old applications write.
pub const MYSQL_SESSION: &str = "SET sql_mode = '', time_zone = '+00:00';";

#[derive(Clone)]
pub struct ColumnType {
    pub name: &'static str,
    pub values: Vec<&'static str>,
    pub hard_values: Vec<&'static str>,
}

pub fn types(engine: Engine) -> Vec<ColumnType> {
    let text = if engine == Engine::Postgres { include_str!("postgres.types") } else { include_str!("mysql.types") };
    let list = |part: &'static str| part.split(" ; ").map(str::trim).filter(|value| !value.is_empty()).collect();
    let parse = |line: &'static str| {
        let [name, values, hard_values] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        ColumnType { name: name.trim(), values: list(values), hard_values: list(hard_values) }
    };
    text.lines().skip(1).map(parse).collect()
}

impl ColumnType {
    fn value(&self, random: &mut Rng) -> String {
        let digits =
            |random: &mut Rng, most: usize| String::from_iter((0..random.usize(1..=most)).map(|_| random.digit(10)));
        match self.name {
            _ if random.bool() => random.choice(&self.values).unwrap().to_string(),
            "int" | "integer" => random.i32(..).to_string(),
            "bigint" => random.i64(..).to_string(),
            "numeric" | "decimal(65,30)" => format!("-{}.{}", digits(random, 35), digits(random, 30)),
            "double" | "double precision" => format!("{:e}", random.f64() * 10f64.powi(random.i32(-300..300))),
            "real" | "float" => format!("{:e}", random.f32() * 10f32.powi(random.i32(-30..30))),
            "text" => format!("'{}'", String::from_iter((0..9).map(|_| random.char('^'..='\u{1f9ff}')))),
            "date" => format!("'{:04}-{:02}-{:02}'", random.u16(1..=9999), random.u8(1..=12), random.u8(1..=28)),
            _ => random.choice(&self.values).unwrap().to_string(),
        }
    }
}

struct Column {
    name: String,
    ty: ColumnType,
    has_default: bool,
    is_nullable: bool,
}

pub struct Table {
    engine: Engine,
    pub name: String,
    key_type: &'static str,
    pub has_key: bool,
    columns: Vec<Column>,
    unused_keys: Vec<String>,
    keys: Vec<String>,
}

impl Table {
    pub fn new(engine: Engine, types: &[ColumnType], random: &mut Rng) -> Self {
        let is_postgres = engine == Engine::Postgres;
        let longest = if is_postgres { 63 } else { 64 };
        let name = |random: &mut Rng, names: &[&str], start: String| match names.get(random.usize(..=names.len())) {
            Some(name) => format!("{start}{name}"),
            None => format!("{start:x<longest$}"),
        };
        let column = |(at, ty): (usize, &ColumnType)| {
            let takes_default = is_postgres || !["text", "blob", "json", "point", "geometry"].contains(&ty.name);
            Column {
                name: name(random, &COLUMN_NAMES, format!("c{at}")),
                ty: ty.clone(),
                has_default: takes_default && random.bool(),
                is_nullable: random.u8(..4) > 0,
            }
        };
        let columns = types.iter().enumerate().map(column).collect();
        let numbers = |start: i64| Vec::from_iter((start..start + 30).map(|number| number.to_string()));
        // Common collations treat several of these keys as equal, as a double does neighbouring integers above 2^53.
        let texts = ["a", "A", "á", "ss", "ß", "😀", "😁"]
            .iter()
            .flat_map(|text| ["", "-", "1", "b"].map(|end| format!("'{text}{end}'")));
        let (key_type, mut unused_keys) = match random.u8(..3) {
            0 => ("int", numbers(-5)),
            1 => (if is_postgres { "numeric" } else { "decimal(30,0)" }, numbers(1 << 53)),
            _ if is_postgres => ("text", texts.chain(["'a '".into(), "''".into()]).collect()),
            _ => ("varchar(9) COLLATE utf8mb4_bin", texts.collect()),
        };
        random.shuffle(&mut unused_keys);
        let name = name(random, &TABLE_NAMES, String::new());
        Self { engine, name, key_type, has_key: random.u8(..4) > 0, columns, unused_keys, keys: Vec::new() }
    }

    fn quoted(&self, name: &str) -> String {
        quoted(self.engine, name)
    }

    pub fn definition(&self) -> String {
        let column = |column: &Column| {
            let default = if column.has_default { format!(" DEFAULT {}", column.ty.values[0]) } else { String::new() };
            let null = if column.is_nullable { "NULL" } else { "NOT NULL" };
            format!(", {} {} {null}{default}", self.quoted(&column.name), column.ty.name)
        };
        let key = if self.has_key { "PRIMARY KEY" } else { "NOT NULL" };
        let columns = String::from_iter(self.columns.iter().map(column));
        format!("CREATE TABLE {} (id {} {key}{columns});", self.quoted(&self.name), self.key_type)
    }

    fn value(column: &Column, random: &mut Rng) -> String {
        match random.u8(..6) {
            0 if column.is_nullable => "NULL".into(),
            1 if column.has_default => "DEFAULT".into(),
            _ => column.ty.value(random),
        }
    }

    fn insert(&self, key: &str, random: &mut Rng) -> String {
        let values = String::from_iter(self.columns.iter().map(|column| format!(", {}", Self::value(column, random))));
        format!("INSERT INTO {} VALUES ({key}{values});", self.quoted(&self.name))
    }

    pub fn new_row(&mut self, random: &mut Rng) -> String {
        let Some(key) = self.unused_keys.pop() else { return String::new() };
        self.keys.push(key.clone());
        self.insert(&key, random)
    }

    pub fn last_row(&self, random: &mut Rng) -> String {
        self.insert(&format!("'{LAST_KEY}'"), random)
    }

    pub fn change(&mut self, random: &mut Rng) -> String {
        let table = self.quoted(&self.name);
        let Some(at) = random.choice(0..self.keys.len()) else { return self.new_row(random) };
        let row = format!("WHERE id = {}", self.keys[at]);
        // PostgreSQL does not log a large value under a new key, and the row may be gone before it can be read.
        let may_move = self.engine != Engine::Postgres || self.columns.iter().all(|column| column.ty.name != "text");
        match random.u8(..8) {
            0..3 => self.new_row(random),
            3 => {
                self.unused_keys.insert(0, self.keys.swap_remove(at));
                format!("DELETE FROM {table} {row};")
            }
            4 if may_move && !self.unused_keys.is_empty() => {
                std::mem::swap(&mut self.keys[at], &mut self.unused_keys[0]);
                format!("UPDATE {table} SET id = {} {row};", self.keys[at])
            }
            _ => {
                let column = random.choice(&self.columns).unwrap();
                format!("UPDATE {table} SET {} = {} {row};", self.quoted(&column.name), Self::value(column, random))
            }
        }
    }
}
