//! The vector stores, each laid out as LangChain's clients read it.

mod chroma;
mod pgvector;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use crate::settings::{DATABASE, STORE_TYPE, TENANT, TOKEN};
use crate::store::Store;

pub fn has_transactions(config: &Config) -> bool {
    config.is(STORE_TYPE, "pgvector")
}

/// The store connects on its first use.
pub fn new(config: &Config) -> Result<Box<dyn Store>, Problem> {
    if !config.is(STORE_TYPE, "pgvector") {
        return Ok(Box::new(chroma::Chroma::new(config)?));
    }
    match [TOKEN, TENANT, DATABASE].into_iter().find(|key| config.given(key).is_some()) {
        Some(key) => Err(Problem::new(key, format!("{key} is for {STORE_TYPE}=chroma"))),
        None => Ok(Box::new(pgvector::PgVector::new(config)?)),
    }
}
