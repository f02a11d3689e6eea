//! The schemas of well-known applications are captured with no extra keys.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [a_blog_and_a_video_store_are_captured_as_they_are]);

const TABLES: &str = include_str!("../../sql/mysql/applications.sql");

fn a_blog_and_a_video_store_are_captured_as_they_are(engine: Engine) {
    let insert = |id: u32| {
        format!(
            "SET sql_mode = '';
             INSERT INTO posts (ID, post_date, post_content) VALUES ({id}, '2024-01-01', '😀');
             INSERT INTO hits (post_id) VALUES ({id});
             INSERT INTO language (language_id, name) VALUES ({id}, 'Norsk');
             INSERT INTO film (film_id, title, language_id, special_features) VALUES ({id}, 'Title', {id}, 'Trailers,Deleted Scenes');
             INSERT INTO address (address_id, location) VALUES ({id}, POINT(1, 2));"
        )
    };
    let db = Schema::shared(engine, &format!("{TABLES} {}", insert(1)));
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json_converters(true)));
    await_streaming(&worker, "c");
    if engine == Engine::MariaDb {
        db.sql("CREATE SEQUENCE tickets; SELECT NEXTVAL(tickets)");
    }
    db.sql(&insert(2));
    db.sql(
        "UPDATE language SET name = 'Dansk'; DELETE FROM film WHERE film_id = 1; DELETE FROM hits WHERE post_id = 1",
    );
    let expected = [
        ("posts", 2, json!({ "post_date": 1_704_067_200_000i64, "post_date_gmt": null, "post_content": "😀" })),
        ("hits", 4, json!({ "day": null })),
        ("language", 4, json!({ "name": "Norsk" })),
        ("film", 4, json!({ "rating": "G", "special_features": "Trailers,Deleted Scenes", "release_year": null })),
        ("film_text", 2, json!({ "title": "Title" })),
        ("address", 2, json!({ "active": 1 })),
    ];
    for (table, count, values) in expected {
        for event in &await_events(&worker, "c", &db.topic(table), count)[..2] {
            for (column, value) in values.as_object().unwrap() {
                assert_eq!(event["payload"]["after"].get(column), Some(value), "{table}.{column}");
            }
        }
    }
    let fields = &events(&worker, &db.topic("posts"))[0]["schema"]["fields"][1]["fields"];
    assert_eq!((&fields[2]["optional"], fields[2].get("default")), (&json!(true), None));
}
