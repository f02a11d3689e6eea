//! Change capture from PostgreSQL, and Debezium's transforms.

mod comparison;
mod crashes;
mod logins;
mod slots;
mod tables;
mod transforms;
mod values;
