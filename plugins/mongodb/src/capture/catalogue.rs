//! Lists the captured collections, and makes the queries that read them.

use ferrule_lib_bson::{Bson, Document, Item};
use ferrule_sdk::prelude::*;

use super::settings::CaptureSettings;
use crate::client::{Connection, Cursor, MongoResult};

pub struct Listed {
    pub namespace: String,
    /// A view and a time series have no index on `_id`, and no change stream.
    pub is_view: bool,
}

/// The collections come in the order of the include list, and then of their names.
pub fn captured(settings: &CaptureSettings, connection: &mut Connection) -> MongoResult<Vec<Listed>> {
    let mut all = Vec::new();
    for database in databases(settings, connection)? {
        let command = Document::of("listCollections", 1).with("nameOnly", true).with("authorizedCollections", true);
        for collection in Cursor::all(connection, &database, command)? {
            let namespace = format!("{database}.{}", collection.text("name").unwrap_or_default());
            if settings.captures(&namespace) {
                all.push(Listed { namespace, is_view: collection.text("type") != Some("collection") });
            }
        }
    }
    all.sort_by_cached_key(|listed| (settings.collections.rank(&listed.namespace), listed.namespace.clone()));
    Ok(all)
}

fn databases(settings: &CaptureSettings, connection: &mut Connection) -> MongoResult<Vec<String>> {
    if let Some((database, _)) = &settings.scope {
        return Ok(vec![database.clone()]);
    }
    let command = Document::of("listDatabases", 1).with("nameOnly", true).with("authorizedDatabases", true);
    let reply = connection.run("admin", command)?;
    let names = reply.body().nested("databases").values().filter_map(|database| database.nested()?.text("name"));
    Ok(names.filter(|name| settings.may_capture_in(name)).map(Into::into).collect())
}

/// Lists the captured collections for which the server keeps no pre-images and post-images.
pub fn without_images(settings: &CaptureSettings, connection: &mut Connection) -> MongoResult<Vec<String>> {
    let filter = Document::of("type", "collection")
        .with("options.changeStreamPreAndPostImages.enabled", Document::of("$ne", true));
    let mut all = Vec::new();
    for database in databases(settings, connection)? {
        let found =
            Cursor::all(connection, &database, Document::of("listCollections", 1).with("filter", filter.clone()))?;
        all.extend(found.iter().filter_map(|collection| Some(format!("{database}.{}", collection.text("name")?))));
    }
    all.retain(|namespace| settings.captures(namespace));
    Ok(all)
}

/// The count comes from the collection's statistics. It is `None` if the user may not ask.
pub fn estimated_count(connection: &mut Connection, namespace: &str) -> MongoResult<Option<u64>> {
    let (database, collection) = namespace.split_once('.').unwrap_or_default();
    match connection.run(database, Document::of("count", collection)) {
        Ok(reply) => Ok(reply.body().get("n").and_then(Item::integer).map(|count| count as u64)),
        Err(error) if error.code == 0 => Err(error),
        Err(_) => Ok(None),
    }
}

/// A `find` that sees all that was written up to `time`, and nothing that an election could undo.
pub fn find(collection: &str, filter: Document, time: u64) -> Document {
    let read_concern = Document::of("level", "majority").with("afterClusterTime", Bson::timestamp(time));
    Document::of("find", collection).with("filter", filter).with("readConcern", read_concern)
}

/// Orders a `find` by `_id`, from this one on. A bound on the index passes from one type of `_id` to the next, as `$gt` does not.
pub fn in_order(find: Document, first_id: Option<Bson>) -> Document {
    let mut find = find.with("sort", Document::of("_id", 1)).with("hint", Document::of("_id", 1));
    find.extend(first_id.map(|id| ("min".into(), Document::of("_id", id).into())));
    find
}

/// Returns the newest time that the deployment knows of.
pub fn cluster_time(connection: &mut Connection) -> Result<u64> {
    let alone = "the server is not a member of a replica set, and so has no change streams. Start it with --replSet";
    connection.hello()?.cluster_time().ok_or_else(|| Error::bad_config(alone))
}
