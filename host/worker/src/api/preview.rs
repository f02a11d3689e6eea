//! Runs sample records through a config's converters and transforms, touching no topic.

use ferrule_config::keys::TOPICS;
use ferrule_config::{Result, Secrets, SentConfig, WorkerConfig, WorkerError};
use ferrule_data::StageOutput;
use ferrule_data::converters::{Direction, RecordPart};
use ferrule_deploy::Pipeline;
use ferrule_model::batch::Record;
use ferrule_model::config::split_list;
use ferrule_model::plugin::PluginKind;
use ferrule_task::samples::{self, Sample};
use ferrule_task::{Conversion, ConvertError, TaskError, TransformChain};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tracing::Instrument;

use crate::worker::Worker;

const MAX_SAMPLES: usize = 1000;
const MAX_SHOWN_BYTES: usize = 16 << 20;

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewRequest {
    config: SentConfig,
    records: Vec<Sample>,
}

/// What one step has made of one sample. With neither records nor an error, it has filtered the sample out.
#[derive(Clone, Serialize, utoipa::ToSchema)]
pub struct PreviewStep {
    /// One of `input`, `converters`, `decoded` and `transforms.<alias>`.
    step: String,
    #[schema(value_type = Vec<Object>)]
    records: Vec<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Records what each step has made of the samples.
struct StepLog<'a> {
    pipeline: &'a Pipeline,
    /// The index is that of the sample.
    steps: Vec<Vec<PreviewStep>>,
    bytes: usize,
}

impl StepLog<'_> {
    /// Takes the step's failures out of `flow`.
    fn add(&mut self, step: &str, flow: &mut StageOutput, show: fn(Record<'_>) -> Json) -> Result<()> {
        let schemas = flow.batch.iter().flat_map(|record| [record.key().schema, record.value().schema]).flatten();
        self.bytes += flow.batch.weight() + schemas.map(|schema| schema.json().len()).sum::<usize>();
        if self.bytes > MAX_SHOWN_BYTES {
            return Err(WorkerError::Invalid(format!(
                "A preview shows at most {MAX_SHOWN_BYTES} bytes. Send fewer records"
            )));
        }
        for steps in self.steps.iter_mut().filter(|steps| steps.last().is_none_or(|last| !last.records.is_empty())) {
            steps.push(PreviewStep { step: step.into(), records: Vec::new(), error: None });
        }
        for (&input, record) in flow.inputs.iter().zip(flow.batch.iter()) {
            let mut shown = show(record);
            shown["topic"] = record.topic().into();
            redact(&mut shown, &self.pipeline.resolved.secrets);
            if let Some(step) = self.steps[input as usize].last_mut() {
                step.records.push(shown);
            }
        }
        for failure in flow.failures.drain(..) {
            let error = format!("{} ({}): {}", failure.stage.name(), failure.class, failure.message);
            if let Some(step) = self.steps[failure.input as usize].last_mut() {
                step.error = Some(self.pipeline.redact(&error));
            }
        }
        Ok(())
    }
}

fn redact(json: &mut Json, secrets: &Secrets) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| redact(item, secrets)),
        Json::Object(members) => {
            members.values_mut().for_each(|member| redact(member, secrets));
            *members =
                std::mem::take(members).into_iter().map(|(name, member)| (secrets.redact(&name), member)).collect();
        }
        scalar => {
            let text = scalar.as_str().map_or_else(|| scalar.to_string(), Into::into);
            let shown = secrets.redact(&text);
            if shown != text {
                *scalar = shown.into();
            }
        }
    }
}

/// Returns the steps of each sample.
pub async fn preview(
    worker: &Worker,
    PreviewRequest { config, records }: PreviewRequest,
) -> Result<Vec<Vec<PreviewStep>>> {
    if records.len() > MAX_SAMPLES {
        return Err(WorkerError::Invalid(format!("A preview takes at most {MAX_SAMPLES} records")));
    }
    let (pipeline, kind) = worker.services.deployer.pipeline_for_preview(&config, &*worker.control).await?;
    let steps = run(&worker.services.config, &pipeline, kind, &records).instrument(pipeline.span()).await;
    steps.map_err(|error| error.map_message(|text| pipeline.redact(text)))
}

async fn run(
    worker: &WorkerConfig,
    pipeline: &Pipeline,
    kind: PluginKind,
    samples: &[Sample],
) -> Result<Vec<Vec<PreviewStep>>> {
    let is_sink = kind == PluginKind::Sink;
    let mut conversion = Conversion::for_preview(worker, pipeline).await.map_err(invalid)?;
    let topics = pipeline.get(if is_sink { TOPICS } else { "topic" });
    let topic = topics.and_then(|list| split_list(list).next()).unwrap_or("preview");
    let mut log = StepLog { pipeline, steps: vec![Vec::new(); samples.len()], bytes: 0 };
    let offsets = if is_sink { samples::offsets(samples) } else { Vec::new() };
    let mut flow;
    if is_sink {
        flow = samples::on_topic(samples, topic).map_err(WorkerError::Invalid)?.into();
        convert(&mut conversion, Direction::FromTopic, &mut flow).await?;
        log.add("converters", &mut flow, samples::show_typed)?;
    } else {
        flow = samples::typed(samples, topic).map_err(WorkerError::Invalid)?;
        log.add("input", &mut flow, samples::show_typed)?;
    }
    for transform in pipeline.transforms.chunks(1) {
        let mut chain = TransformChain::outside_task(pipeline, transform).await.map_err(invalid)?;
        chain.apply(&mut flow, &offsets).await.map_err(invalid)?;
        log.add(transform[0].spec.prefix.trim_end_matches('.'), &mut flow, samples::show_typed)?;
    }
    if !is_sink {
        convert(&mut conversion, Direction::ToTopic, &mut flow).await?;
        log.add("converters", &mut flow, |record| serde_json::json!(samples::show_bytes(record)))?;
        // Such bytes tell a person nothing, so they are shown again as a consumer would read them.
        if conversion.uses_registry(RecordPart::Key) || conversion.uses_registry(RecordPart::Value) {
            convert(&mut conversion, Direction::FromTopic, &mut flow).await?;
            log.add("decoded", &mut flow, samples::show_typed)?;
        }
    }
    Ok(log.steps)
}

async fn convert(conversion: &mut Conversion, direction: Direction, flow: &mut StageOutput) -> Result<()> {
    let converted = conversion.apply(direction, &flow.batch).await.map_err(|error| match error {
        ConvertError::Outage(message) => WorkerError::Unavailable(message),
        ConvertError::Task(error) => invalid(error),
    })?;
    flow.follow_with(converted);
    Ok(())
}

fn invalid(error: TaskError) -> WorkerError {
    WorkerError::Invalid(error.into_trace())
}
