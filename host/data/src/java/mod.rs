//! Behaviour of Java's library that shows in what Connect writes.

pub mod charset;
pub mod date_format;
mod date_parse;
