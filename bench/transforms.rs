//! Schemaless JSON orders through five standard transforms, into the file sink.

use ferrule_testkit::Kafka;
use serde_json::json;

use crate::distance::Distance;
use crate::files::{Lines, into_file};
use crate::report::Report;
use crate::rounds::Goals;

const ORDERS: u64 = 1_500_000;

/// An order has about 200 bytes.
fn order(number: u64) -> String {
    let order = json!({
        "id": number,
        "customer": { "name": format!("Customer {number:07}"), "city": "Trondheim" },
        "email": format!("{number:07}@example.com"),
        "amount": (number % 1000) as f64 + 0.25,
        "quantity": 3,
        "created": 1_699_999_980_000 + number % 40 * 1000,
        "note": "Leave it at the door",
        "internal": true,
    });
    order.to_string()
}

fn transformed(number: u64) -> String {
    format!(
        "{{note=Leave it at the door, total={}.25, quantity=3.0, created=2023-11-14 22:13:{:02}, \
         id={number}, customer.city=Trondheim, email=, customer.name=Customer {number:07}}}",
        number % 1000,
        number % 40
    )
}

pub fn transforms(kafka: &Kafka, report: &mut Report) {
    let class = |name: &str| format!("org.apache.kafka.connect.transforms.{name}$Value");
    let settings = json!({
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": false,
        "transforms": "replace,mask,cast,flatten,time",
        "transforms.replace.type": class("ReplaceField"),
        "transforms.replace.exclude": "internal",
        "transforms.replace.renames": "amount:total",
        "transforms.mask.type": class("MaskField"),
        "transforms.mask.fields": "email",
        "transforms.cast.type": class("Cast"),
        "transforms.cast.spec": "quantity:float64",
        "transforms.flatten.type": class("Flatten"),
        "transforms.time.type": class("TimestampConverter"),
        "transforms.time.field": "created",
        "transforms.time.target.type": "string",
        "transforms.time.format": "yyyy-MM-dd HH:mm:ss",
    });
    let lines = Lines { records: ORDERS, input: order, expected: transformed };
    into_file(kafka, report, Distance::Loopback, Goals::all(6.0, 6.0, 8.0), lines, &settings);
}
