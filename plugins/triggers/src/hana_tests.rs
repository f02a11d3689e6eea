//! No HANA server is at hand, so these tests pin the SQL that is sent to one, and the decoding of each type.

use ferrule_lib_capture_odbc::{ColumnDefinition, Decoder, Dialect, PollingSettings, TableDefinition, TypeOptions};
use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_capture_relational::{Cell, Kind};
use ferrule_sdk::model::json::Writer;
use ferrule_sdk::odbc::Datum as Sql;
use ferrule_sdk::prelude::*;

use crate::catalogue::Inventory;
use crate::connector::TriggerConnector;
use crate::dialect::{Hana, Trigger, TriggerDialect};
use crate::install::Installer;
use crate::settings::TriggerSettings;

fn config(more: &[(&str, &str)]) -> Config {
    let pairs = [&[("database.hostname", "h"), ("database.user", "cdc"), ("topic.prefix", "erp")], more].concat();
    Config::new(
        &TriggerConnector::<Hana>::keys(),
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
    )
    .unwrap()
}

/// A declaration is a type, a length and a scale, such as `DECIMAL,10,2`.
fn column(name: &str, declaration: &str) -> ColumnDefinition {
    let mut words = declaration.split(',');
    let type_name = words.next().unwrap().into();
    let length = words.next().map(|n| n.parse().unwrap());
    let scale = words.next().map(|n| n.parse().unwrap());
    ColumnDefinition { name: name.into(), type_name, length, scale, is_optional: true, place_in_key: None }
}

#[test]
fn the_generated_sql_is_pinned() {
    let types = ["INTEGER", "NVARCHAR,20", "DECIMAL,10,2", "TIMESTAMP", "ST_POINT", "TEXT", "INTEGER ARRAY"];
    let columns = ["ID", "IT'S \"X\"", "PRICE", "AT", "PLACE", "NOTE", "SIZES"]
        .into_iter()
        .zip(types)
        .map(|(name, ty)| column(name, ty))
        .collect();
    let table = TableDefinition { columns, ..TableDefinition::named("SHOP", "/BIC/T") };
    let config = config(&[("trigger.ddl", "print")]);
    let triggers = TriggerSettings::new(&Hana, &config);
    let names = &triggers.names;
    let settings = PollingSettings::new(&Hana, &config).unwrap();
    let inventory = Inventory::default();
    let mut statements = Installer::new(&triggers, &inventory).install(std::slice::from_ref(&table)).unwrap().concat();
    statements.retain(|sql| !sql.contains("_state\" VALUES"));
    let trigger = Trigger { name: names.trigger(&table, "c"), table: table.clone(), generation: 1, is_working: true };
    statements.push(Hana.drop_trigger(names, &trigger));
    statements.extend(Hana.drop_generation(names, 1));
    let constant = [
        Hana.info().session_statements[0],
        Hana.info().tables_query,
        &Hana.columns_query("?"),
        Hana.sql().objects_query,
        Hana.sql().triggers_query,
        &Hana.begin_view(&[])[0],
    ];
    statements.extend(constant.map(String::from));
    let images = Vec::from_iter(Hana.image_columns(&table.columns, settings.types).into_iter().map(|(sql, _)| sql));
    let (rows, _) = Decoder::new(&settings, &settings.events(Vec::new()), table).unwrap().select();
    statements.extend([rows, images].map(|columns| format!("SELECT {}", columns.join(", "))));
    assert_eq!(statements.join(";\n") + ";\n", include_str!("hana_pinned.sql"));
    assert_eq!(names.generation_in(statements.iter().find(|sql| sql.contains("AFTER DELETE")).unwrap()), Some(1));
}

/// What is sent for the value: its schema's name or else its type, and its JSON.
fn sent(declaration: &str, value: Sql, settings: &[(&str, &str)]) -> String {
    let settings = PollingSettings::new(&Hana, &config(settings)).unwrap();
    let kind = Hana.kind(&column("C", declaration), settings.types).unwrap();
    let schema = settings.rules.schema(&kind).optional();
    let mut json = Vec::new();
    let Some(Cell::Packed(packed)) = Hana.cell(&kind, &value).ok().and_then(|cell| settings.rules.packed(&kind, &cell))
    else {
        return "unfit".into();
    };
    Writer { numeric_decimals: true, replace_null_with_default: false }
        .write(Datum::msgpack(&packed), Some(&schema), &mut json)
        .unwrap();
    format!(
        "{} {}",
        schema.name().map_or(schema.ty().name(), |name| name.rsplit('.').next().unwrap()),
        String::from_utf8(json).unwrap()
    )
}

#[test]
fn each_type_is_decoded_exactly() {
    let bytes = |digits: &str| Sql::Bytes(hex::decode(digits.replace(' ', "")).unwrap());
    let mut cases = vec![
        ("TINYINT", Sql::Integer(255), "int16 255"),
        ("SMALLINT", Sql::Integer(-32_768), "int16 -32768"),
        ("INTEGER", Sql::Integer(i32::MAX.into()), "int32 2147483647"),
        ("BIGINT", Sql::Integer(i64::MIN), "int64 -9223372036854775808"),
        ("BOOLEAN", Sql::Integer(1), "boolean true"),
        ("REAL", Sql::Float(0.1f32.into()), "float 0.1"),
        ("DOUBLE", Sql::Float(0.1 + 0.2), "double 0.30000000000000004"),
        (
            "DECIMAL,38,4",
            "-9999999999999999999999999999999999.9999".into(),
            "Decimal -9999999999999999999999999999999999.9999",
        ),
        ("DECIMAL,34", "1.5E-30".into(), r#"VariableScaleDecimal {"scale":31,"value":"Dw=="}"#),
        ("SMALLDECIMAL,16", "1.2E+2".into(), r#"VariableScaleDecimal {"scale":0,"value":"eA=="}"#),
        ("DATE", "0001-01-01".into(), "Date -719162"),
        ("TIME", "23:59:59".into(), "Time 86399000"),
        ("SECONDDATE", "9999-12-31 23:59:59".into(), "Timestamp 253402300799000"),
        ("TIMESTAMP", "9999-12-31 23:59:59.9999999".into(), r#"IsoTimestamp "9999-12-31T23:59:59.9999999Z""#),
        ("REAL_VECTOR", bytes("02000000 0000803f 000000c0"), "FloatVector [1.0,-2.0]"),
        ("REAL_VECTOR", bytes("03000000 0000803f"), "unfit"),
        ("INTEGER ARRAY", bytes("03000000 0107000000 00 01ffffffff"), "array [7,null,-1]"),
        ("DOUBLE ARRAY", bytes("02000000 000000000000f83f ffffffffffffffff"), "array [1.5,null]"),
        ("NVARCHAR ARRAY", bytes("03000000 02c3a9 ff 06eda0bdedb880"), r#"array ["é",null,"\uD83D\uDE00"]"#),
        ("BIGINT ARRAY", bytes("01000000 0107000000"), "unfit"),
    ];
    cases.extend(
        ["NVARCHAR", "VARCHAR", "NCHAR", "CHAR", "ALPHANUM", "SHORTTEXT", "NCLOB", "CLOB", "TEXT", "BINTEXT"]
            .map(|ty| (ty, "é😀 ".into(), r#"string "é\uD83D\uDE00 ""#)),
    );
    cases.extend(["BINARY", "VARBINARY", "BLOB"].map(|ty| (ty, bytes("00ff"), r#"bytes "AP8=""#)));
    let point = r#"Geometry {"wkb":"AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==","srid":4326,"extensions":null}"#;
    cases.extend(
        ["ST_POINT", "ST_GEOMETRY"]
            .map(|ty| (ty, bytes("01 01000020 e6100000 000000000000f03f 0000000000000040"), point)),
    );
    for (declaration, value, expected) in cases {
        assert_eq!(sent(declaration, value, &[]), expected, "{declaration}");
    }
    let nanoseconds = |text: &str| sent("TIMESTAMP", text.into(), &[("time.precision.mode", "nanoseconds")]);
    assert_eq!(
        [nanoseconds("1970-01-01 00:00:00.0000001"), nanoseconds("9999-01-01 00:00:00.0000000")],
        ["NanoTimestamp 100", "unfit"]
    );
    let before_epoch = "1969-12-31 23:59:59.9999999";
    assert_eq!(nanoseconds(before_epoch), "NanoTimestamp -100");
    assert_eq!(sent("TIMESTAMP", before_epoch.into(), &[("time.precision.mode", "microseconds")]), "MicroTimestamp -1");
    assert_eq!(Hana.cell(&Kind::Temporal(Temporal::Date), &"0000-00-00".into()), Ok(Cell::Null));
    assert_eq!(Hana.kind(&column("C", "DATE ARRAY"), TypeOptions { adapts_times: true, is_strict: true }), None);
}
