//! Tables and columns, as the server knows them.

use super::limits::Limits;

#[derive(Clone, PartialEq, Eq)]
pub struct TableName {
    /// The schema, or in MySQL the database. Without one, the session's default applies.
    pub schema: Option<String>,
    pub unqualified: String,
    /// The whole name, as it is written in SQL.
    pub quoted: String,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub quoted: String,
    /// The type that text is cast to. It has no length and is no domain, because a cast would cut a value to fit.
    pub cast: String,
    /// The type in full.
    pub declared: String,
    pub limits: Limits,
    /// This is false where a new type would change more than the limits, as with a domain.
    pub may_widen: bool,
    pub is_nullable: bool,
    /// Whether the server gives it a value if an insert has none.
    pub has_default: bool,
    /// Whether the server computes the value, and takes none.
    pub is_generated: bool,
    /// Whether it is `GENERATED ALWAYS AS IDENTITY`, which an insert may override and an update may not.
    pub is_identity: bool,
    /// Whether its collation takes some different texts for equal, such as those that differ in case.
    pub compares_loosely: bool,
    /// Whether the server may store the current time when it is given a null, instead of refusing it.
    pub replaces_null: bool,
}
