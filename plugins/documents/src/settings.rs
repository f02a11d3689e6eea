//! The sink's keys.

use ferrule_lib_common::settings::{choice, flag, millis, text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_http::LOG_ANSWERS;
use ferrule_sdk::prelude::*;

pub const STORE_TYPE: &str = "store.type";
pub const STORE_URL: &str = "store.url";
pub const USER: &str = "store.username";
pub const PASSWORD: &str = "store.password";
pub const COLLECTION: &str = "store.collection";
pub const TOKEN: &str = "store.token";
pub const TENANT: &str = "store.tenant";
pub const DATABASE: &str = "store.database";
/// The schemes that a URL of pgvector may have.
pub const POSTGRES_SCHEMES: [&str; 4] = ["postgresql", "postgres", "postgresql+psycopg", "jdbc:postgresql"];

pub const EMBEDDING_URL: &str = "embedding.url";
pub const MODEL: &str = "embedding.model";
pub const API_KEY: &str = "embedding.api.key";
pub const DIMENSIONS: &str = "embedding.dimensions";
pub const BATCH_SIZE: &str = "embedding.batch.size";
pub const TIMEOUT: &str = "embedding.timeout.ms";
pub const MAX_RETRIES: &str = "embedding.max.retries";
pub const INITIAL_DELAY: &str = "embedding.retry.initial.delay.ms";
pub const MAX_DELAY: &str = "embedding.retry.max.delay.ms";
pub const FACTOR: &str = "embedding.retry.backoff.factor";
pub const JITTER: &str = "embedding.retry.jitter";

pub const TEMPLATE: &str = "content.template";
pub const INCLUDE: &str = "include.fields";
pub const EXCLUDE: &str = "exclude.fields";
pub const METADATA: &str = "metadata.fields";
pub const EXTRA: &str = "extra.metadata";
pub const STRATEGY: &str = "id.strategy";
pub const PK_FIELDS: &str = "pk.fields";
pub const ID_PREFIX: &str = "id.prefix";
pub const SOFT_DELETE: &str = "soft.delete";

pub fn keys() -> Vec<Key> {
    let about = "Whether errors quote the embedding endpoint's and Chroma's messages, which may repeat a row.";
    let others = vec![Placeholder::key(), flag(LOG_ANSWERS, false, about), text("table.*", "A setting for one table.")];
    [store_keys(), embedding_keys(), policy_keys(), others].concat()
}

fn store_keys() -> Vec<Key> {
    let ports = POSTGRES_SCHEMES.map(|scheme| (scheme.into(), 5432)).into();
    vec![
        text(STORE_TYPE, "The kind of store.").required().one_of_ignoring_case(&["pgvector", "chroma"]),
        text(STORE_URL, "postgresql://HOST:PORT/DATABASE, or http://HOST:PORT for Chroma.")
            .required()
            .grants(Grant::Url(ports)),
        text(USER, "The database user, or for Chroma the user of basic authentication."),
        Key::new(PASSWORD, KeyType::Password, "That user's password."),
        text(COLLECTION, "The collection to write to. It is created if it is missing.").required().non_empty(),
        Key::new(TOKEN, KeyType::Password, "Chroma's API key or token."),
        text(TENANT, "Chroma's tenant. The default is default_tenant."),
        text(DATABASE, "Chroma's database. The default is default_database."),
    ]
}

pub fn embedding_keys() -> Vec<Key> {
    let int = |name, about| Key::new(name, KeyType::Int, about);
    vec![
        text(EMBEDDING_URL, "The endpoint's base, such as https://api.openai.com/v1.")
            .required()
            .grants(Grant::Url(Vec::new())),
        text(MODEL, "The model's name.").required().non_empty(),
        Key::new(API_KEY, KeyType::Password, "The endpoint's API key, which is sent as a bearer token."),
        int(DIMENSIONS, "The length of the vectors, for a model that can shorten them.").between(1, 16_000),
        int(BATCH_SIZE, "The most texts in one request.").default(32).between(1, 512),
        int(TIMEOUT, "How long one request may take.").default(60_000).at_least(1),
        int(MAX_RETRIES, "How many retries in a row before the task fails. -1 is no limit.").default(-1).at_least(-1),
        millis(INITIAL_DELAY, 1000, "The wait before the first retry."),
        millis(MAX_DELAY, 60_000, "The longest wait, unless Retry-After asks for more."),
        Key::new(FACTOR, KeyType::Double, "What each wait is multiplied by.").default(2).between(1, 100),
        flag(JITTER, true, "Whether each wait is multiplied by 0.5 to 1.5, at random."),
    ]
}

/// The keys that `table.<name>.<key>` can set for one table.
pub fn policy_keys() -> Vec<Key> {
    let list = |name, about| Key::new(name, KeyType::List, about);
    vec![
        text(TEMPLATE, "The text to embed, with $name or ${name} for a field. The default is a line for each field."),
        list(INCLUDE, "The fields of the default content and metadata. The default is all."),
        list(EXCLUDE, "Fields that appear nowhere."),
        list(METADATA, "The fields to store as metadata, if not those of the default content. It may be empty."),
        list(EXTRA, "Further metadata, each as name:text."),
        choice(STRATEGY, &["table_pk", "composite"], "Whether an id holds the key's values, or their hash."),
        list(PK_FIELDS, "The key's fields in order, or for records with no key, the row's."),
        text(ID_PREFIX, "Text that goes before each id."),
        flag(SOFT_DELETE, false, "Whether a deleted row's document stays, marked _is_deleted."),
    ]
}
