//! Change capture from PostgreSQL.

mod comparison;
