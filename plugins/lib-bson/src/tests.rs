use fastrand::Rng;

use super::*;

fn writer(mode: Mode, layout: Layout) -> JsonWriter {
    JsonWriter { mode, layout, has_java_faults: false }
}

fn random_value(random: &mut Rng, depth: usize) -> Bson {
    let text = String::from_iter(
        (0..random.usize(..6)).map(|_| if random.bool() { random.char('\u{1}'..) } else { random.char('%'..'~') }),
    );
    let bytes = text.as_bytes();
    let digits = format!("{}E{}", random.i128(..) >> random.u32(20..127), random.i32(-6176..6000));
    let item = match random.u32(..if depth < 3 { 19 } else { 16 }) {
        0 => Item::Double(random.choice([f64::INFINITY, -0.0, 1e300, 0.1]).unwrap()),
        1 => Item::String(bytes),
        2 => Item::Binary { subtype: random.u8(..6), bytes },
        3 => Item::ObjectId(std::array::from_fn(|_| random.u8(..))),
        4 => Item::Boolean(random.bool()),
        5 => Item::DateTime(random.i64(..) >> random.u32(..63)),
        6 => random.choice([Item::Null, Item::Undefined, Item::MinKey, Item::MaxKey]).unwrap(),
        7 => Item::Regex { pattern: bytes, options: b"im" },
        8 => Item::Code(bytes),
        9 => Item::Symbol(bytes),
        10 => Item::CodeWithScope { code: bytes, scope: Raw::EMPTY },
        11 => Item::Int32(random.i32(..)),
        12 => Item::Timestamp(random.u64(..)),
        13 => Item::Int64(random.i64(..) >> random.u32(..63)),
        14 | 15 => Item::Decimal(digits.parse().unwrap()),
        16 => return (0..random.usize(..4)).map(|_| random_value(random, depth + 1)).collect(),
        _ => {
            return Document::of(&text, random_value(random, depth + 1))
                .with("last", random_value(random, depth + 1))
                .into();
        }
    };
    Bson::read(item).unwrap()
}

#[test]
fn every_value_survives_bson_and_the_json_modes_that_keep_types() {
    for seed in 0..3000 {
        let value = random_value(&mut Rng::with_seed(seed), 0);
        assert_eq!(value.with_item(Bson::read).unwrap(), value, "seed {seed}");
        for writer in [writer(Mode::Legacy, Layout::Compact), writer(Mode::Canonical, Layout::Indented)] {
            let json = writer.to_text(&value).unwrap();
            assert_eq!(parse_value(&json).unwrap(), value, "seed {seed}: {json}");
        }
    }
}

#[test]
fn a_damaged_document_is_read_or_refused_alike_by_the_tree_and_the_writer() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let mut bytes = Document::of("a", random_value(random, 0)).to_bytes().unwrap();
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        let Ok(raw) = Raw::new(&bytes) else { continue };
        let is_written = writer(Mode::Legacy, Layout::Compact).write(Item::Document(raw), &mut Vec::new()).is_ok();
        assert!(!is_written || Document::read(raw).is_ok(), "seed {seed}");
    }
    assert!(parse_value(&"[".repeat(100_000)).unwrap_err().to_string().contains("deep"));
}

#[test]
fn the_shells_syntax_is_read() {
    let shell = r"{ _id: ObjectId('0123456789abcdef01234567'), at: {$gt: ISODate('2020-01-02T03:04:05.6+01:00')}, n: /a\/b/i, }";
    let expected = r#"{"_id": {"$oid": "0123456789abcdef01234567"}, "at": {"$gt": {"$date": "2020-01-02T02:04:05.6Z"}}, "n": {"$regularExpression": {"pattern": "a\\/b", "options": "i"}}}"#;
    assert_eq!(writer(Mode::Relaxed, Layout::Spaced).to_text(&parse_value(shell).unwrap()).unwrap(), expected);
    for wrong in ["{a: 1 b: 2}", "99999999999999999999", r#""\ud800""#, "{a: inf}", "{$oid: 'x'}", "{} {}"] {
        assert!(parse_value(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_decimal_is_never_rounded() {
    let text = |text: &str| text.parse::<Decimal128>().map(|number| number.to_string()).ok();
    assert_eq!(text("-0.00").unwrap(), "-0.00");
    assert_eq!(text(&format!("1.{}", "0".repeat(40))).unwrap(), format!("1.{}", "0".repeat(33)));
    assert_eq!(text("1E+6112").unwrap(), "1.0E+6112");
    assert_eq!([text(&"1".repeat(35)), text("1E-6177"), text("1E+7000")], [None, None, None]);
}
