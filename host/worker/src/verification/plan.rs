//! Finds out from samples which table each collection is copied to, and what of it can be verified.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_data::StageOutput;
use ferrule_model::Batch;
use ferrule_model::plugin::Origins;
use ferrule_model::verification::{Destination, Finding, Verdict};
use ferrule_sandbox::RowSample;
use ferrule_topics::Selection;

use super::catch_up::client;
use super::route::{Placement, Route, describe, keys_of};
use super::run::{Outcome, Run, Stop};

pub const NOT_VERIFIED: &str = "It is not verified";
pub const NO_EXTRAS: &str = "Extra rows are not looked for";

pub struct Collection {
    pub name: String,
    pub has_secret_cursors: bool,
}

/// One of the sink's tables, with all that is copied to it.
#[derive(Default)]
pub struct CopiedTable {
    pub name: String,
    pub collections: Vec<Collection>,
    pub topics: BTreeSet<String>,
    /// Why the source cannot say which of the table's rows are extra, if it cannot.
    pub extras_obstacle: Option<String>,
}

/// The sampled records of one collection, as their topics would hold them.
struct Sampled {
    as_read: StageOutput,
    as_changed: StageOutput,
}

/// Returns the tables in the order of their names.
pub async fn plan(run: &Run, route: &mut Route) -> Outcome<Vec<CopiedTable>> {
    let mut names = route.source.reader.collections.clone();
    let wanted = run.report().tables.clone();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        let example = names.first().map(|name| format!(" Write it as in {name}")).unwrap_or_default();
        return Err(Stop::Fail(format!("{} captures no table {unknown}.{example}", run.source.name)));
    }
    names.retain(|name| wanted.is_empty() || wanted.contains(name));
    names.sort();
    let mut tables = BTreeMap::new();
    run.report().estimated_rows = 0;
    for name in &names {
        run.report().current_table = Some(name.clone());
        run.or_note(name, NOT_VERIFIED, add_collection(run, route, name, &mut tables).await)?;
    }
    if tables.is_empty() && run.report().counts.unverified == 0 {
        let reason = format!("{} writes no row of {}. Check its topics", run.sink.name, run.source.name);
        return Err(Stop::Fail(reason));
    }
    note_other_topics(run, route, &mut tables).await?;
    Ok(tables.into_values().collect())
}

async fn add_collection(
    run: &Run,
    route: &mut Route,
    name: &str,
    tables: &mut BTreeMap<String, CopiedTable>,
) -> Outcome<()> {
    let RowSample { as_read, as_changed, is_empty, estimated_rows, has_secret_cursors } =
        route.source.reader.sample(name).await?;
    let mut sampled =
        Sampled { as_read: route.source.convert(as_read).await?, as_changed: route.source.convert(as_changed).await? };
    let mut topics = BTreeSet::from_iter(sampled.as_read.topics_in_use());
    let has_records = !topics.is_empty();
    topics.retain(|topic| route.sink.subscription.matches(topic));
    if has_records && topics.is_empty() {
        return Ok(());
    }
    let Some(destination) = learn(route, &mut sampled, is_empty).await? else { return Ok(()) };
    if !destination.unrepeatable_columns.is_empty() {
        let columns = destination.unrepeatable_columns.join(", ");
        let note =
            format!("These columns are not compared, since they depend on when and how a row was sent: {columns}");
        run.report().add_note(name, &note);
    }
    let extras_obstacle = match check_keys_lead_back(route, name, &mut sampled.as_read.batch).await {
        Err(Stop::Table(reason)) => Some(reason),
        checked => checked.map(|()| None)?,
    };
    run.report().estimated_rows += estimated_rows.unwrap_or(0);
    let table = tables.entry(destination.table.clone()).or_default();
    table.name = destination.table;
    table.collections.push(Collection { name: name.into(), has_secret_cursors });
    table.topics.extend(topics);
    table.extras_obstacle = table.extras_obstacle.take().or(extras_obstacle);
    Ok(())
}

/// Adds the first record that the sink is given for a row of the sample. Returns false if there is none.
fn add_output(row: u32, on_topic: &StageOutput, given: &(StageOutput, Origins), pair: &mut (Batch, Origins)) -> bool {
    let (flow, origins) = given;
    let Some(at) = flow.inputs.iter().position(|input| on_topic.inputs[*input as usize] == row) else { return false };
    pair.0.push_copy(flow.batch.record(at));
    let topic = pair.0.topic_index(&flow.batch.topics[origins.topics[at] as usize]);
    pair.1.push(topic, origins.partitions[at], origins.offsets[at]);
    true
}

/// Shows the sink one row under both circumstances. Returns `None` for an empty collection whose deletes it ignores.
async fn learn(route: &mut Route, sampled: &mut Sampled, is_empty: bool) -> Outcome<Option<Destination>> {
    let Sampled { as_read, as_changed } = sampled;
    let given_as_read = route.sink.convert(&mut as_read.batch, Placement::now()).await?;
    let given_as_changed = route.sink.convert(&mut as_changed.batch, Placement::ELSEWHERE).await?;
    let mut obstacle = [&*as_read, &given_as_read.0].into_iter().find_map(|flow| flow.failures.first()).map(describe);
    for &row in &as_read.inputs {
        let mut pair = (Batch::default(), Origins::default());
        if !add_output(row, as_read, &given_as_read, &mut pair)
            || !add_output(row, as_changed, &given_as_changed, &mut pair)
        {
            continue;
        }
        if pair.0.record(0).topic() != pair.0.record(1).topic() {
            return Err(Stop::Table("its topic depends on when a row was sent".into()));
        }
        match route.sink.checker.learn(pair.0, pair.1).await.map_err(Stop::from) {
            Ok(None) => {}
            Err(Stop::Table(reason)) => obstacle = Some(reason),
            learnt => return learnt,
        }
    }
    match obstacle {
        None if is_empty => Ok(None),
        obstacle => Err(Stop::Table(obstacle.unwrap_or_else(|| "the pipeline drops its first rows".into()))),
    }
}

/// Fails unless the key that a row has in the copy finds that row in the source.
async fn check_keys_lead_back(route: &mut Route, collection: &str, records: &mut Batch) -> Outcome<()> {
    let is_row = |finding: &Finding| matches!(finding.verdict, Verdict::Same | Verdict::Missing | Verdict::Different);
    let findings = route.sink.compare(records, true).await?;
    let Some(first) = findings.iter().find(|finding| is_row(finding)) else { return Ok(()) };
    let (_, found) = route.look_up(collection, &keys_of([first])).await?;
    if found.iter().any(|finding| finding.key == first.key) {
        return Ok(());
    }
    Err(Stop::Table("the pipeline changes its keys".into()))
}

/// Rows that another topic brings to a table are not extra. Each topic's last records show where it goes.
async fn note_other_topics(run: &Run, route: &mut Route, tables: &mut BTreeMap<String, CopiedTable>) -> Outcome<()> {
    let topics = &run.worker.services.topics;
    let own = BTreeSet::from_iter(tables.values().flat_map(|table| table.topics.clone()));
    for (topic, _) in topics.list().await? {
        if own.contains(&topic) || !route.sink.subscription.matches(&topic) {
            continue;
        }
        let last = Selection { partition: None, offset: -4, limit: 16 };
        let mut records = topics.browse(client(run), &topic, last).await?.records.batch;
        let findings = match route.sink.compare(&mut records, true).await {
            Err(Stop::Table(_)) => continue,
            compared => compared?,
        };
        for finding in findings {
            if let Some(table) = tables.get_mut(&finding.table) {
                table.extras_obstacle = Some(format!("the topic {topic} brings rows to {} too", table.name));
            }
        }
    }
    Ok(())
}
