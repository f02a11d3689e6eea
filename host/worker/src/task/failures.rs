//! What becomes of bad records: `errors.tolerance`, the error log, and a sink's dead letters.

use ferrule_data::{Failure, Mapped};
use ferrule_model::{Batch, Datum};
use ferrule_topics::{Fetched, OnRejection, Producer, Role};

use super::{Context, Ending};

const HEADER_PREFIX: &str = "__connect.errors.";
/// Programs that sort dead letters by this header know Connect's name for a bad record.
const EXCEPTION: &str = "org.apache.kafka.connect.errors.DataException";

pub struct FailurePolicy {
    context: Context,
    pub tolerant: bool,
    dead_letters: Option<(String, Box<dyn Producer>)>,
}

impl FailurePolicy {
    pub async fn new(context: &Context) -> Result<Self, Ending> {
        let deployment = context.deployment();
        let mut policy = Self {
            context: context.clone(),
            tolerant: deployment.get("errors.tolerance") == Some("all"),
            dead_letters: None,
        };
        if let Some(topic) = deployment.dead_letter_topic() {
            let replicas =
                deployment.get("errors.deadletterqueue.topic.replication.factor").and_then(|n| n.parse().ok());
            let (client, admin) =
                (context.client(Role::Producer, "dlq-producer"), context.client(Role::Admin, "dlq-adminclient"));
            let producer =
                context.worker.topics.dead_letter_producer(client, admin, topic, replicas.unwrap_or(3)).await;
            policy.dead_letters = Some((topic.into(), producer.map_err(|error| Ending::Retry(error.to_string()))?));
        }
        Ok(policy)
    }

    /// Unless failures are tolerated, drops all that comes from the first failed record on.
    pub fn limit(&self, flow: &mut Mapped) {
        flow.failures.sort_by_key(|failure| failure.input);
        flow.failures.dedup_by_key(|failure| failure.input);
        if let Some(first) = flow.failures.first().filter(|_| !self.tolerant) {
            flow.cut_before(first.input);
            flow.failures.truncate(1);
        }
    }

    /// Counts and logs the failures, and returns once their dead letters are acknowledged. A sink gives what it `fetched`.
    pub async fn report(&mut self, failures: &[Failure], fetched: Option<&Fetched>) -> Result<(), Ending> {
        let (Some(first), deployment) = (failures.first(), self.context.deployment()) else { return Ok(()) };
        if let (Some((topic, producer)), Some(fetched)) = (&mut self.dead_letters, fetched) {
            let mut letters = Batch::default();
            failures.iter().for_each(|failure| add_letter(&self.context, topic, failure, fetched, &mut letters));
            let (receipt, rejections) = producer.send(&letters, OnRejection::Stop).await?;
            if let Some(rejection) = rejections.first() {
                return Err(Ending::Fail(format!("a dead letter cannot be written to {topic}: {}", rejection.message)));
            }
            receipt.await?;
            self.context.task.usage.count("dead_letters", failures.len() as u64);
        }
        self.context.task.usage.count("bad_records", failures.len() as u64);
        let describe = |failure, fetched| deployment.redact(&describe(failure, fetched));
        if deployment.is_set("errors.log.enable") {
            let shown = fetched.filter(|_| deployment.is_set("errors.log.include.messages"));
            failures.iter().for_each(|failure| tracing::error!("{}", describe(failure, shown)));
        } else if self.tolerant {
            tracing::warn!("passed over {} bad records. The first: {}", failures.len(), describe(first, fetched));
        }
        Ok(())
    }

    /// The failure that ends the task, if any.
    pub fn fatal<'a>(&self, failures: &'a [Failure]) -> Option<&'a Failure> {
        failures.first().filter(|_| !self.tolerant)
    }
}

fn describe(Failure { input, stage, class, message }: &Failure, fetched: Option<&Fetched>) -> String {
    let record = fetched.map_or("a record".into(), |Fetched { batch, offsets }| {
        let record = batch.record(*input as usize);
        format!(
            "the record at offset {} of {}-{}",
            offsets[*input as usize],
            record.topic(),
            record.descriptor.partition
        )
    });
    format!("{record} failed at the stage {} ({class}): {message}", stage.name())
}

pub fn ending(failure: &Failure, fetched: Option<&Fetched>) -> Ending {
    let remedy = "No offset has passed it. Mend the cause, or set errors.tolerance=all, and restart the task";
    Ending::Fail(format!("{}\n{remedy}", describe(failure, fetched)))
}

fn add_letter(context: &Context, topic: &str, failure: &Failure, fetched: &Fetched, letters: &mut Batch) {
    let (record, topic) = (fetched.batch.record(failure.input as usize), letters.topic_index(topic));
    let letter = letters.push_copy(record);
    (letter.topic, letter.partition) = (topic, -1);
    let deployment = context.deployment();
    if !deployment.is_set("errors.deadletterqueue.context.headers.enable") {
        return;
    }
    let message = deployment.redact(&failure.message);
    let headers: [(&str, &str); 10] = [
        ("topic", record.topic()),
        ("partition", &record.descriptor.partition.to_string()),
        ("offset", &fetched.offsets[failure.input as usize].to_string()),
        ("connector.name", &deployment.name),
        ("task.id", &context.task.id.to_string()),
        ("stage", failure.stage.name()),
        ("class.name", &failure.class),
        ("exception.class.name", EXCEPTION),
        ("exception.message", &message),
        ("exception.stacktrace", &format!("{EXCEPTION}: {message}")),
    ];
    for (name, value) in headers {
        let value = letters.add_datum(Datum::bytes(value.as_bytes()));
        letters.push_header(format!("{HEADER_PREFIX}{name}").as_bytes(), value);
    }
}
