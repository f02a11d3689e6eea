//! Opens change streams.

use ferrule_lib_bson::{Bson, Document};
use ferrule_sdk::prelude::*;

use super::offset::Offset;
use super::settings::{CaptureSettings, Oversize};
use crate::client::{Connection, Cursor, MongoError, MongoResult};

const UNKNOWN_STAGE: i64 = 40324;
/// The codes for a resume point that is not in the oplog.
pub const HISTORY_LOST: [i64; 2] = [286, 280];

/// Opens the stream at the offset. Its first batch is empty.
pub fn open(settings: &CaptureSettings, connection: &mut Connection, offset: &Offset) -> MongoResult<Cursor> {
    refuse_newer_replica_set(settings, connection, offset)?;
    let mut options = Document::from_iter([offset.start_option()?]);
    options.extend(settings.full_document.map(|mode| ("fullDocument".into(), mode.into())));
    options.extend(settings.has_pre_images.then(|| ("fullDocumentBeforeChange".into(), "whenAvailable".into())));
    let mut run = |splits: bool| {
        let split = splits.then(|| Document::of("$changeStreamSplitLargeEvent", Document::default()).into());
        let (database, command) = aggregate(settings, options.clone(), stages(settings).into_iter().chain(split));
        connection.run(database, command)
    };
    let reply = match run(matches!(settings.oversize, Oversize::Split | Oversize::SplitIfPossible)) {
        Err(MongoError { code: UNKNOWN_STAGE, .. }) if settings.oversize == Oversize::SplitIfPossible => run(false),
        reply => reply,
    }?;
    Cursor::new(connection, reply, Some(settings.await_ms))
}

/// A replica set that still has its whole oplog starts a stream at any earlier time, even at the offset of another set.
fn refuse_newer_replica_set(
    settings: &CaptureSettings,
    connection: &mut Connection,
    offset: &Offset,
) -> MongoResult<()> {
    let first_entry = Document::of("find", "oplog.rs").with("limit", 1).with("projection", Document::of("ts", 1));
    let reply = match connection.run("local", first_entry) {
        Err(error) if error.code == 0 || error.is_retriable() => return Err(error),
        // The user may lack the role, and a `mongos` has no oplog.
        Err(_) => return Ok(()),
        Ok(reply) => reply,
    };
    let entry = reply.body().nested("cursor").nested("firstBatch").values().next();
    let begins = entry.and_then(|entry| entry.nested()?.get("ts")?.timestamp());
    if begins > Some(offset.time) && settings.start_time != Some(offset.time) {
        let cause = "The oplog begins later: it was cut, or the replica set was created again";
        return Err(MongoError { code: HISTORY_LOST[0], error: Error::fatal(cause) });
    }
    Ok(())
}

/// Returns the position after all that has been written. This also shows whether the user may open the stream.
pub fn end_of_stream(settings: &CaptureSettings, connection: &mut Connection) -> Result<Offset> {
    let (database, command) = aggregate(settings, Document::default(), stages(settings));
    let reply = connection.run(database, command)?;
    let cursor = reply.body().nested("cursor");
    let collection = cursor.text("ns").and_then(|namespace| namespace.split_once('.')).unwrap_or_default().1;
    connection.run(
        database,
        Document::of("killCursors", collection).with("cursors", Bson::from_iter(cursor.integer("id"))),
    )?;
    let mut offset = Offset::default();
    offset.move_to(cursor.nested("postBatchResumeToken"));
    if offset.time == 0 { Err(MongoError::protocol("a change stream has no resume token").into()) } else { Ok(offset) }
}

fn aggregate(
    settings: &CaptureSettings,
    options: Document,
    stages: impl IntoIterator<Item = Bson>,
) -> (&str, Document) {
    let (database, target, options) = match &settings.scope {
        None => ("admin", 1.into(), options.with("allChangesForCluster", true)),
        Some((database, None)) => (database.as_str(), 1.into(), options),
        Some((database, Some(collection))) => (database.as_str(), Bson::from(collection.as_str()), options),
    };
    let pipeline = Bson::from_iter([Document::of("$changeStream", options).into()].into_iter().chain(stages));
    (
        database,
        Document::of("aggregate", target).with("pipeline", pipeline).with("cursor", Document::of("batchSize", 0)),
    )
}

fn stages(settings: &CaptureSettings) -> Vec<Bson> {
    let own = Vec::from_iter(own_filter(settings).map(|filter| Document::of("$match", filter).into()));
    let mut stages = match settings.pipeline_order.as_str() {
        "user_only" => settings.pipeline.clone(),
        "user_first" => [settings.pipeline.clone(), own].concat(),
        _ => [own, settings.pipeline.clone()].concat(),
    };
    if let Oversize::Skip(threshold) = settings.oversize {
        let is_small =
            |field| Document::of("$lte", Bson::Array(vec![Document::of("$bsonSize", field).into(), threshold.into()]));
        let both = Document::of("$and", Bson::from_iter(["$fullDocument", "$fullDocumentBeforeChange"].map(is_small)));
        stages.insert(0, Document::of("$match", Document::of("$expr", both)).into());
    }
    stages
}

/// Spares the server the events of other collections. The connector filters again, so this may let too much through.
fn own_filter(settings: &CaptureSettings) -> Option<Document> {
    let namespace = || Bson::from(Document::of("$concat", Bson::from_iter(["$ns.db", ".", "$ns.coll"])));
    let inputs = ["$ns.db".into(), "$ns.db".into(), namespace(), namespace()];
    let mut conditions = Vec::new();
    for (index, (patterns, input)) in
        settings.lists.iter().zip(inputs).enumerate().filter(|(_, (patterns, _))| !patterns.is_empty())
    {
        let regex = format!("^(?:(?:{}))$", patterns.join(")|(?:"));
        let matches = Document::of(
            "$regexMatch",
            Document::of("input", input).with("regex", regex.as_str()).with("options", "i"),
        );
        let is_include_list = index % 2 == 0;
        conditions.push(if is_include_list { matches } else { Document::of("$not", Bson::from_iter([matches])) });
    }
    if conditions.is_empty() {
        return None;
    }
    let mut wanted = vec![
        Document::of("$expr", Document::of("$and", Bson::from_iter(conditions))),
        Document::of("operationType", Document::of("$in", Bson::from_iter(["rename", "invalidate"]))),
    ];
    let signals = settings.signal_collection.as_ref().and_then(|namespace| namespace.split_once('.'));
    wanted.extend(signals.map(|(database, collection)| Document::of("ns.db", database).with("ns.coll", collection)));
    Some(Document::of("$or", Bson::from_iter(wanted)))
}
