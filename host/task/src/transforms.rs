//! A task's transforms, standard ones and plugins, in their order.

use std::sync::Arc;
use std::time::Duration;

use ferrule_data::transforms::{Condition, StandardTransforms};
use ferrule_data::{Failure, Stage, StageOutput};
use ferrule_deploy::{Pipeline, Transform, TransformKind};
use ferrule_model::{Alterations, Batch};
use ferrule_sandbox::{Plugin, TransformGuest, Transformed};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::context::Context;
use crate::error::{TaskError, retry_reason};
use crate::monitor::{Counter, Monitor, Wait};
use crate::side_input::SideInput;

enum Step {
    /// Standard transforms that follow one another run as one step.
    Standard(StandardTransforms),
    Plugin(Box<PluginStep>),
}

pub struct TransformChain {
    steps: Vec<Step>,
    is_strict: bool,
    monitor: Arc<Monitor>,
}

impl TransformChain {
    /// Returns once every side input is ready.
    pub(crate) async fn for_task(context: &Arc<Context>) -> Result<Self, TaskError> {
        let chain = Self::start(&context.pipeline, &context.pipeline.transforms, Some(context)).await?;
        for side_input in Vec::from_iter(chain.side_inputs()) {
            side_input.until_ready().await?;
        }
        Ok(chain)
    }

    /// `transforms` are some of the pipeline's. None of them may have a side input.
    pub async fn outside_task(pipeline: &Pipeline, transforms: &[Transform]) -> Result<Self, TaskError> {
        Self::start(pipeline, transforms, None).await
    }

    async fn start(
        pipeline: &Pipeline,
        transforms: &[Transform],
        task: Option<&Arc<Context>>,
    ) -> Result<Self, TaskError> {
        let monitor = task.map(|task| task.monitor.clone()).unwrap_or_default();
        let mut steps = Vec::new();
        for transform in transforms {
            let spec = &transform.spec;
            match &spec.kind {
                TransformKind::Standard(class) => {
                    let configured = class.configure(spec.settings.clone(), spec.condition()?)?;
                    if let Some(Step::Standard(series)) = steps.last_mut() {
                        series.push(configured);
                    } else {
                        let mut series = StandardTransforms::default();
                        series.push(configured);
                        steps.push(Step::Standard(series));
                    }
                }
                TransformKind::Plugin(plugin) => {
                    let step = PluginStep::start(pipeline, transform, plugin, monitor.clone(), task).await?;
                    steps.push(Step::Plugin(step.into()));
                }
            }
        }
        Ok(Self { steps, is_strict: Alterations::of(pipeline.config()).is_strict(), monitor })
    }

    fn side_inputs(&self) -> impl Iterator<Item = &SideInput> {
        self.steps.iter().filter_map(|step| match step {
            Step::Plugin(step) if let Guest::WithSideInput(side_input) = &step.guest => Some(side_input),
            _ => None,
        })
    }

    /// Resolves if a side input fails, which it may do while no records flow.
    pub(crate) fn side_input_error(&self) -> impl Future<Output = TaskError> + use<> {
        let mut errors = FuturesUnordered::from_iter(self.side_inputs().map(SideInput::error));
        async move {
            match errors.next().await {
                Some(error) => error,
                None => std::future::pending().await,
            }
        }
    }

    /// `offsets` has the offset of each record that a sink has read. A source has none.
    pub async fn apply(&mut self, flow: &mut StageOutput, offsets: &[i64]) -> Result<(), TaskError> {
        self.apply_keeping_input(flow, offsets).await.map(drop)
    }

    /// Also returns the batch that `flow` held at first, unless no transform has run and it still holds that.
    pub(crate) async fn apply_keeping_input(
        &mut self,
        flow: &mut StageOutput,
        offsets: &[i64],
    ) -> Result<Option<Batch>, TaskError> {
        let mut first_input = None;
        for step in &mut self.steps {
            if flow.batch.is_empty() {
                break;
            }
            let offset = |index: u32| offsets.get(flow.inputs[index as usize] as usize).copied();
            let output = match step {
                Step::Standard(series) => series.apply(&flow.batch, self.is_strict, offset),
                Step::Plugin(step) => step.apply(&mut flow.batch, offset).await?,
            };
            let filtered = output.filtered(flow.inputs.len());
            if filtered > 0 {
                self.monitor.count(Counter::RecordsFiltered, filtered);
                tracing::debug!("transforms filtered out {filtered} records");
            }
            first_input.get_or_insert_with(|| std::mem::take(&mut flow.batch));
            flow.follow_with(output);
        }
        Ok(first_input)
    }
}

enum Guest {
    Plain(Box<TransformGuest>),
    WithSideInput(SideInput),
}

struct PluginStep {
    guest: Guest,
    class: String,
    condition: Option<Condition>,
    retry_timeout: Duration,
    backoff: Backoff,
    monitor: Arc<Monitor>,
}

impl PluginStep {
    async fn start(
        pipeline: &Pipeline,
        Transform { spec, grants }: &Transform,
        plugin: &Arc<Plugin>,
        monitor: Arc<Monitor>,
        task: Option<&Arc<Context>>,
    ) -> Result<Self, TaskError> {
        let class = plugin.class.clone();
        let condition = spec.condition()?;
        let environment = pipeline.environment(plugin, grants, monitor.usage.clone(), tracing::Span::current());
        let mut guest = TransformGuest::new(plugin.instantiate(environment).await?)?;
        let mut settings = spec.guest_settings();
        if let Some(strict) = pipeline.get(Alterations::KEY) {
            settings.entry(Alterations::KEY.into()).or_insert_with(|| strict.into());
        }
        guest.start(&settings).await?;
        let guest = match (guest.side_request().await?, task) {
            (None, _) => Guest::Plain(guest.into()),
            (Some(request), Some(task)) => Guest::WithSideInput(SideInput::start(task, spec, &class, guest, request)?),
            (Some(_), None) => {
                let reason = format!(
                    "{class} reads a topic, which a preview never does, nor a verification. Leave it out of 'transforms'"
                );
                return Err(TaskError::Fatal(reason));
            }
        };
        // A negative time does not parse, and means for ever.
        let millis = |key, default| match pipeline.get(key) {
            Some(text) => text.parse().map_or(Duration::MAX, Duration::from_millis),
            None => Duration::from_millis(default),
        };
        let retry_timeout = millis("errors.retry.timeout", 0);
        let backoff = Backoff::new(Duration::from_millis(300), millis("errors.retry.delay.max.ms", 60_000));
        Ok(Self { guest, class, condition, retry_timeout, backoff, monitor })
    }

    /// The plugin sees only the records that its predicate matches. The others keep their places among its outputs.
    async fn apply(
        &mut self,
        batch: &mut Batch,
        offset: impl Fn(u32) -> Option<i64>,
    ) -> Result<StageOutput, TaskError> {
        let Some(condition) = &self.condition else { return self.call(batch).await };
        let mut matched = StageOutput::default();
        let mut passes_by = vec![false; batch.len()];
        for (input, record) in (0..).zip(batch.iter()) {
            match condition.holds(record, offset(input)) {
                Ok(true) => {
                    matched.batch.push_copy(record);
                    matched.inputs.push(input);
                }
                Ok(false) => passes_by[input as usize] = true,
                Err(error) => {
                    let class = self.class.clone();
                    matched.failures.push(Failure {
                        input,
                        stage: Stage::Transformation,
                        class,
                        message: error.to_string(),
                    });
                }
            }
        }
        let transformed = self.call(&mut matched.batch).await?;
        matched.follow_with(transformed);

        let mut merged = StageOutput { failures: matched.failures, ..StageOutput::default() };
        let mut outputs = matched.inputs.iter().zip(matched.batch.iter()).peekable();
        for (input, record) in (0..).zip(batch.iter()) {
            if passes_by[input as usize] {
                merged.batch.push_copy(record);
            }
            while let Some((_, output)) = outputs.next_if(|(from, _)| **from == input) {
                merged.batch.push_copy(output);
            }
            merged.inputs.resize(merged.batch.len(), input);
        }
        Ok(merged)
    }

    /// An outage says nothing about the records. So one that outlasts the retries fails the task, whatever
    /// `errors.tolerance` is.
    async fn call(&mut self, batch: &mut Batch) -> Result<StageOutput, TaskError> {
        let started = Instant::now();
        let mut backoff = self.backoff;
        loop {
            let may_retry = started.elapsed() < self.retry_timeout;
            let result = match &mut self.guest {
                Guest::Plain(guest) => self.monitor.during(Wait::Transform, guest.apply(batch)).await,
                Guest::WithSideInput(side_input) => {
                    let response = side_input.apply(std::mem::take(batch)).await?;
                    *batch = response.input;
                    response.result
                }
            };
            let reason = match result {
                Ok(transformed) => return Ok(self.to_stage_output(transformed)),
                Err(fault) => format!("{}: {}", self.class, retry_reason(fault)?),
            };
            if !may_retry {
                return Err(TaskError::Fatal(format!("{reason}\nRaise errors.retry.timeout to retry for longer")));
            }
            let delay = self.monitor.retry_delay(&mut backoff);
            let _waiting = self.monitor.retrying(Wait::Transform, delay, &reason);
            tokio::time::sleep(delay).await;
        }
    }

    fn to_stage_output(&self, Transformed { batch, inputs, rejections }: Transformed) -> StageOutput {
        let failures = rejections.into_iter().map(|rejection| Failure {
            input: rejection.index,
            stage: Stage::Transformation,
            class: self.class.clone(),
            message: rejection.message,
        });
        StageOutput { batch, inputs, failures: failures.collect(), altered: 0 }
    }
}
