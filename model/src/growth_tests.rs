//! A short input must not stand for a great deal of memory or time.

use serde_json::json;

use crate::Decimal;
use crate::json::parse_schema;

#[test]
fn defaults_inside_defaults_cannot_multiply() {
    let nested = |levels| {
        let wrap = |items, _| json!({ "type": "array", "items": items, "default": vec![(); 30] });
        parse_schema(&(0..levels).fold(json!({ "type": "string", "default": "text" }), wrap).to_string())
    };
    assert!(nested(1).unwrap().json().ends_with(r#""text","text"]}"#));
    assert!(nested(9).unwrap_err().to_string().contains("over 16 times its size"));
}

#[test]
fn many_parameters_keep_their_first_place_and_last_value() {
    let members: String = (0..300_000).map(|number| format!(r#""{number}":"first","#)).collect();
    let schema = parse_schema(&format!(r#"{{"type":"int8","parameters":{{{members}"0":"last"}}}}"#)).unwrap();
    assert_eq!((schema.parameters().len(), &schema.parameters()[0]), (300_000, &("0".into(), "last".into())));
}

#[test]
fn a_scale_far_from_a_decimals_own_is_refused_unless_it_is_zero() {
    let rescale = |text: &str, scale| text.parse::<Decimal>().unwrap().rescale(scale).map(|new| new.to_string());
    assert_eq!([rescale("1", 1001), rescale("1e1001", 0), rescale("1e-149999", 0)], [None, None, None]);
    assert_eq!(rescale("1", 1000), Some(format!("1.{}", "0".repeat(1000))));
    assert_eq!([rescale("0e-149999", 2), rescale("-1.00", 0)], [Some("0.00".into()), Some("-1".into())]);
}
