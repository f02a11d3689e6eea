//! The keys that all three connector classes have.

use ferrule_lib_common::settings::text;
use ferrule_lib_events::Placeholder;
use ferrule_lib_sql::{Endpoint, RefusedLogin, SqlError, url_grant};
use ferrule_sdk::prelude::*;

pub const POSITIONS_TABLE: &str = "positions.table";
const URL: &str = "connection.url";
const PASSWORD: &str = "connection.password";

/// Puts the shared keys around a class's own. The classes differ in the key for the user.
pub fn keys(user_key: &str, own: Vec<Key>) -> Vec<Key> {
    let mut keys = vec![
        text(URL, "jdbc:postgresql://HOST:PORT/DATABASE, or likewise with mysql or mariadb.")
            .required()
            .grants(url_grant()),
        text(user_key, "The database user.").importance(Importance::High),
        Key::new(PASSWORD, KeyType::Password, "The user's password.").importance(Importance::High),
    ];
    keys.extend(own);
    keys.push(Placeholder::key());
    keys.push(
        text(POSITIONS_TABLE, "Where positions are stored. Created if missing.")
            .default("ferrule_positions")
            .non_empty(),
    );
    keys
}

pub fn endpoint(config: &Config, user_key: &str) -> Result<Endpoint, Problem> {
    Endpoint::from_url(config.text(URL).unwrap_or_default(), config.text(user_key), config.text(PASSWORD))
        .map_err(|reason| Problem::new(URL, format!("{URL}: {reason}")))
}

/// Returns the problem under the key at fault, if the error says that the server has refused the login.
pub fn refused_login(error: &SqlError, user_key: &str) -> Option<Problem> {
    let key = match RefusedLogin::of(&error.message)? {
        RefusedLogin::User => user_key,
        RefusedLogin::Password => PASSWORD,
        RefusedLogin::Database => URL,
    };
    Some(Problem::new(key, format!("The server refuses the login, so the task will fail. {}", error.message)))
}
