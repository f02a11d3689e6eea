//! Sinks for PostgreSQL, MySQL and MariaDB: Debezium's and Confluent's JDBC sinks, and a projection of documents.
//!
//! Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `jdbc`, `projection` | The connector classes, each of which maps records to writes |
//! | `task`, `settings` | What the classes share: the sink's lifecycle and the connection's keys |
//! | `checker` | Comparing records with their rows, for a verification |
//! | `writer` | Transactions, stored positions and the search for bad records |
//! | `tables` | Reading, creating and widening tables |
//! | `dialects` | One folder for each database |
//! | `dialect` | The trait for all that differs by database |
//! | `model` | Columns, cells and writes, as plain data |

mod checker;
mod dialect;
mod dialects;
mod jdbc;
mod model;
mod projection;
mod settings;
mod tables;
mod task;
mod writer;

use task::SqlSink;

ferrule_sdk::export!(sink SqlSink<jdbc::Debezium>, sink SqlSink<jdbc::Confluent>, sink SqlSink<projection::Projection>);
