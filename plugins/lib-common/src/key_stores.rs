//! Reads the Java key stores that a config names.

use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::prelude::*;
use ferrule_sdk::tcp::read_key_store;

use crate::settings::{ConfigExt, text};

const MAX_FILE_BYTES: u32 = 16 << 20;

/// The keys that name a store and its password.
#[derive(Clone, Copy)]
pub struct StoreKeys {
    pub location: &'static str,
    pub password: &'static str,
    /// The store has our own certificate and private key, and not the certificates that we trust.
    pub is_identity: bool,
}

impl StoreKeys {
    pub fn define(self) -> Vec<Key> {
        let content = if self.is_identity { "the client's certificate and key" } else { "the certificates to trust" };
        vec![
            text(self.location, &format!("A JKS or PKCS#12 store with {content}.")).grants(Grant::ReadPath),
            Key::new(self.password, KeyType::Password, "That store's password."),
        ]
    }

    /// Returns the store's content in PEM, if the config names one.
    pub fn read(self, config: &Config) -> Result<Option<String>, Problem> {
        let Some(path) = config.given(self.location) else { return Ok(None) };
        let file = File::open(path, Mode::Read).and_then(|file| file.read(0, MAX_FILE_BYTES));
        let pem = file.and_then(|file| read_key_store(&file, config.text(self.password), self.is_identity));
        pem.map(Some).map_err(|error| Problem::invalid(self.location, path, error.message))
    }
}
