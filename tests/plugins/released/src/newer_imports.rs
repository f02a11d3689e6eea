//! Each function calls all of one interface that 0.2 added, and says what came of it.

use ferrule_sdk::kafka::{Cluster, NewTopic};
use ferrule_sdk::model::Batch;
use ferrule_sdk::prelude::*;
use ferrule_sdk::requests::StoredBody;
use ferrule_sdk::scratch::ScratchFile;
use ferrule_sdk::tcp::TlsOptions;
use ferrule_sdk::{aws, deliveries, dns, http, requests, zstd};

const LONG: Duration = Duration::from_secs(60);

pub fn all(config: &Config) -> Result<Vec<String>> {
    runtime::set_gauge("level", "tank", 1.5);
    let url = config.get::<String>("url")?;
    Ok(vec![
        requests(&url)?,
        aws(&url)?,
        format!("zstd {}", zstd::decompress(&zstd::compress(b"same", 3)?)? == b"same"),
        dns(),
        kafka(config)?,
        format!("deliveries {}", deliveries::take()?.len()),
    ])
}

fn request(url: &str, headers: Vec<(String, String)>) -> http::Request {
    http::Request { method: "PUT".into(), url: url.into(), headers, body: Vec::new() }
}

fn requests(url: &str) -> Result<String> {
    let file = ScratchFile::create()?;
    file.write(0, b"stored")?;
    requests::set_tls(TlsOptions::default());
    requests::cancel(requests::start(request(url, Vec::new()), None, LONG)?);
    let body = StoredBody { file: &file, pieces: vec![(0, 5)] };
    let started = requests::start(request(url, Vec::new()), Some(body), LONG)?;
    let (ended, response) = requests::take(LONG).ok_or_else(|| Error::fatal("no request has ended"))?;
    let [answer, read] = [response?.body, file.read(1, 2)?].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(format!("requests {} {answer} {read}", started == ended))
}

fn aws(url: &str) -> Result<String> {
    let key = aws::AccessKey { id: "id".into(), secret: "secret".into(), session_token: None };
    let login = aws::Login { key: Some(key), profile: None, role: None, region: "here".into(), service: "s3".into() };
    let mut request = request(url, vec![("x-amz-content-sha256".into(), "UNSIGNED-PAYLOAD".into())]);
    aws::sign(&login, &mut request)?;
    Ok(format!("aws {}", request.headers.iter().any(|(_, value)| value.contains("/here/s3/aws4_request"))))
}

fn dns() -> String {
    let errors = [dns::services("ungranted.test", LONG).err(), dns::texts("ungranted.test", LONG).err()];
    format!("dns {:?}", errors.map(|error| error.map(|error| error.kind)))
}

/// The config's topic and a group of its name must not exist in the cluster yet.
fn kafka(config: &Config) -> Result<String> {
    let cluster = Cluster::open(&[("bootstrap.servers".into(), config.get("brokers")?)].into())?;
    let name = config.get::<String>("topic")?;
    let names = [name.clone()];
    let topic = NewTopic { name: &name, partitions: 1, replicas: 1, cap_replicas: false, settings: Vec::new() };
    cluster.create_topic(&topic)?;
    let mut batch = Batch::default();
    let value = batch.add_datum(Datum::bytes(b"written"));
    batch.push(&name, Default::default(), value).partition = 0;
    cluster.write(batch, LONG)?;
    let start = Offsets::from([(TopicPartition { topic: name.clone(), partition: 0 }, 0)]);
    cluster.assign(&start)?;
    let offsets = loop {
        match cluster.read(LONG)? {
            Some(fetched) if !fetched.offsets.is_empty() => break fetched.offsets,
            _ => {}
        }
    };
    let ends = Vec::from_iter(cluster.ends()?.into_values());
    let bounds = cluster.bounds(&name)?;
    let is_listed = cluster.topics()?.contains_key(&name) && cluster.topic_ids(&names)?.contains_key(&name);
    let is_described = cluster.topic_settings(&names)?.contains_key(&name);
    cluster.alter_topic(&name, &[("retention.ms".into(), None)])?;
    cluster.add_partitions(&name, 1)?;
    let is_committed = cluster.set_group_offsets(&name, &start)? && cluster.group_offsets(&name)? == start;
    let has_group = cluster.groups()?.contains(&name);
    Ok(format!("kafka {offsets:?} {ends:?} {bounds:?} {is_listed} {is_described} {is_committed} {has_group}"))
}
