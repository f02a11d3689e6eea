//! `/metrics`, for Prometheus.

use std::fmt;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use ferrule_task::Counter;
use ferrule_worker::Worker;
use ferrule_worker::api::progress::{TaskProgress, of_local_tasks};
use ferrule_worker::verification::{Summary, last_summaries};
use futures_util::future::join_all;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use utoipa_axum::routes;

use super::Routes;
use super::progress::name_of;
use crate::error::{ApiError, Result};
use crate::extract::WorkerState;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_metrics))
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family {
    name: String,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, f64)>,
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut family = encoder.encode_descriptor(&self.name, self.help, None, self.kind)?;
        self.series.iter().try_for_each(|(labels, value)| match self.kind {
            MetricType::Counter => ConstCounter::new(*value).encode(family.encode_family(labels)?),
            _ => ConstGauge::new(*value).encode(family.encode_family(labels)?),
        })
    }
}

fn help(counter: Counter) -> &'static str {
    match counter {
        Counter::RecordsRead => "Records from the source, or from the sink's topics.",
        Counter::RecordsWritten => "Records that their topic acknowledged, or that the sink took.",
        Counter::RecordsFiltered => "Records that a transform dropped.",
        Counter::BadRecords => "Records that could not be converted, transformed or written.",
        Counter::DeadLetters => "Records written to the dead-letter topic.",
        Counter::RecordsReplayed => "Dead letters fed to the sink again.",
        Counter::ValuesAltered => "Values that were changed to fit their type.",
        Counter::Retries => "Errors that were waited out.",
    }
}

fn task_families(tasks: &[(Labels, TaskProgress)]) -> Vec<Family> {
    use MetricType::{Counter as Total, Gauge};
    let labelled = |name: &str, kind, help, series: &dyn Fn(&TaskProgress) -> Vec<(Labels, f64)>| {
        let all = tasks.iter().flat_map(|(own, task)| {
            series(task).into_iter().map(|(more, value)| ([own.clone(), more].concat(), value))
        });
        Family { name: format!("ferrule_task_{name}"), help, kind, series: all.collect() }
    };
    let plain = |name: &str, kind, help, value: &dyn Fn(&TaskProgress) -> Option<f64>| {
        labelled(name, kind, help, &|task| value(task).map(|value| (Labels::new(), value)).into_iter().collect())
    };
    let mut families = vec![
        labelled("waiting", Gauge, "1 for what the task waits on.", &|task| {
            task.waiting_on.iter().map(|(wait, _)| (vec![("on", name_of(wait))], 1.0)).collect()
        }),
        plain("has_error", Gauge, "1 while an error holds the task up.", &|task| {
            Some(u8::from(task.waiting_on.as_ref().is_some_and(|(_, cause)| cause.is_some())).into())
        }),
        labelled("plugin_events", Total, "What the task's plugins count.", &|task| {
            task.plugin_counters.iter().map(|(name, total)| (vec![("name", name.clone())], *total as f64)).collect()
        }),
        labelled("plugin_gauge", Gauge, "What the task's plugins measure.", &|task| {
            let labels = |name: &String, subject: &String| vec![("name", name.clone()), ("subject", subject.clone())];
            task.gauges.iter().map(|(name, subject, value)| (labels(name, subject), *value)).collect()
        }),
        plain("cpu_seconds", Total, "CPU time of the task, its plugins' included.", &|task| {
            Some(task.cpu.as_secs_f64())
        }),
        plain("plugin_cpu_seconds", Total, "CPU time inside the task's plugins.", &|task| {
            Some(task.plugin_cpu.as_secs_f64())
        }),
        plain("plugin_memory_bytes", Gauge, "Memory of the task's plugins.", &|task| {
            Some(task.plugin_memory_bytes as f64)
        }),
        plain("lag_records", Gauge, "The records yet to be delivered, if that is known.", &|task| {
            Some(task.lag_records? as f64)
        }),
        plain("unacknowledged_records", Gauge, "A source's records that their topic has not acknowledged.", &|task| {
            Some(task.unacknowledged? as f64)
        }),
        plain("lag_seconds", Gauge, "How far the task is behind.", &|task| Some(task.lag_ms? as f64 / 1000.0)),
        plain("last_progress_timestamp_seconds", Gauge, "When a batch last went through.", &|task| {
            Some(task.last_progress?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64())
        }),
    ];
    families.extend(Counter::ALL.map(|counter| {
        plain(&name_of(counter), Total, help(counter), &|task| Some(task.counters[counter as usize].1 as f64))
    }));
    families
}

/// `sinks` are those that run on this worker.
fn verification_families(worker: &Worker, sinks: &[&String]) -> [Family; 3] {
    let summaries = last_summaries(worker);
    let family = |name: &str, help, value: fn(&Summary) -> f64| {
        let series = |sink: &&String| Some((vec![("connector", String::clone(sink))], value(summaries.get(*sink)?)));
        let series = sinks.iter().filter_map(series).collect();
        Family { name: format!("ferrule_verification_{name}"), help, kind: MetricType::Gauge, series }
    };
    [
        family("differences", "The differences that the last finished verification left.", |last| {
            last.differences as f64
        }),
        family("unverified", "The tables that it could not verify in full.", |last| last.unverified as f64),
        family("finished_timestamp_seconds", "When it finished.", |last| last.ended_at as f64 / 1000.0),
    ]
}

fn worker_families(worker: &Worker) -> Vec<Family> {
    let family = |name: &str, kind, help, labels, value| Family {
        name: format!("ferrule_{name}"),
        help,
        kind,
        series: vec![(labels, value)],
    };
    let gauge = |name, help, value| family(name, MetricType::Gauge, help, Labels::new(), value);
    let control = &worker.control;
    let identity = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("mode", control.mode().into()),
        ("worker_id", worker.services.worker_id.clone()),
    ];
    let is_healthy = worker.services.ready.initialized() && control.health_problem().is_none();
    let mut families = vec![
        family("worker_info", MetricType::Gauge, "Always 1.", identity, 1.0),
        gauge("worker_healthy", "1 while /health answers 200.", u8::from(is_healthy).into()),
    ];
    if let Some(group) = control.group_summary() {
        families.extend([
            gauge("worker_leader", "1 on the cluster's leader.", u8::from(group.is_leader).into()),
            gauge("cluster_workers", "The workers in the group, or 0 outside it.", group.members as f64),
            family(
                "cluster_rebalances",
                MetricType::Counter,
                "Changes of the group's members.",
                Labels::new(),
                group.rebalances as f64,
            ),
        ]);
    }
    families
}

/// The metrics of this worker and its tasks, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(State(worker): WorkerState) -> Result<impl IntoResponse> {
    let names = worker.control.names();
    let mut tasks = Vec::new();
    let mut states = Vec::new();
    let mut task_states = Vec::new();
    let mut local_connectors = Vec::new();
    let progress = join_all(names.iter().map(|name| of_local_tasks(&*worker.control, name))).await;
    for (name, progress) in names.iter().zip(progress) {
        // A connector that is deleted meanwhile is left out.
        let (Ok(progress), Some(status)) = (progress, worker.control.status(name)) else { continue };
        if status.connector.worker_id.is_none_or(|id| id == worker.services.worker_id) {
            local_connectors.push(name);
            states.push((vec![("connector", name.clone()), ("state", name_of(status.connector.state))], 1.0));
        }
        // A task keeps its series while this worker was the last to have it, so that an alert sees it stop.
        for (id, task) in status.tasks.iter().enumerate() {
            let local = progress.iter().find(|local| local.id == id);
            if local.is_some() || task.worker_id.as_ref().is_none_or(|owner| *owner == worker.services.worker_id) {
                let state = name_of(local.map_or(task.state, |local| local.state));
                task_states.push((vec![("connector", name.clone()), ("task", id.to_string()), ("state", state)], 1.0));
            }
        }
        tasks.extend(
            progress.into_iter().map(|task| (vec![("connector", name.clone()), ("task", task.id.to_string())], task)),
        );
    }
    let states = Family {
        name: "ferrule_connector_state".into(),
        help: "1 for the connector's state.",
        kind: MetricType::Gauge,
        series: states,
    };
    let task_states = Family {
        name: "ferrule_task_state".into(),
        help: "1 for the task's state.",
        kind: MetricType::Gauge,
        series: task_states,
    };
    let mut registry = Registry::default();
    let mut text = String::new();
    let mut families = task_families(&tasks);
    families.extend([task_states, states]);
    families.extend(verification_families(&worker, &local_connectors));
    families.extend(worker_families(&worker));
    for family in families {
        registry.register_collector(Box::new(family));
    }
    let encoded = prometheus_client::encoding::text::encode(&mut text, &registry);
    encoded.map_err(|_| ApiError::from_status(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
