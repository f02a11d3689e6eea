//! Sinks for PostgreSQL, MySQL and MariaDB: Debezium's and Confluent's JDBC sinks, and a projection of documents.

mod cells;
mod classes;
mod column_types;
mod confluent;
mod debezium;
mod delivery;
mod kinds;
mod layout;

mod positions;
mod projection;
mod render;
mod rows;
mod statements;
mod tables;
mod unavailable;

use classes::SqlSink;

ferrule_sdk::export!(sink SqlSink<debezium::Debezium>, sink SqlSink<confluent::Confluent>, sink SqlSink<projection::Projection>);
