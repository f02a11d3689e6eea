//! A client for MongoDB's wire protocol, over the worker's TCP.

mod connection;
mod cursor;
mod endpoint;
mod error;
mod scram;
mod selection;

pub use connection::Connection;
pub use cursor::Cursor;
pub use endpoint::{Endpoint, url_grant};
pub use error::{MongoError, MongoResult};
