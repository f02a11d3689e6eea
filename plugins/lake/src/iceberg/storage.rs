//! Reads and writes a table's files, on S3 or in a granted folder.

use std::ops::Range;
use std::rc::Rc;

use ferrule_lib_http::check_url;
use ferrule_sdk::aws::{AccessKey, Login, Role};
use ferrule_sdk::prelude::*;

use super::Properties;
use super::format::manifest::ContentFile;
use crate::io::aws_login::s3_endpoint;
use crate::io::bucket::{Bucket, Encryption, Signer, aws_signer};
use crate::io::folder;
use crate::io::spool::Spool;
use crate::parquet_file::RangeSource;

const PART_BYTES: u64 = 32 << 20;
/// This is the most that a response may have.
const MAX_WHOLE_FILE_BYTES: u64 = 64 << 20;

pub struct Storage {
    pub properties: Properties,
    /// The catalog's credentials, each with the start of the locations that it is for.
    pub vended: Vec<(String, Properties)>,
    /// This is set if the catalog signs each request.
    pub remote_signer: Option<Signer>,
}

enum Place<'a> {
    Object(Box<Bucket>, &'a str),
    File(&'a str),
}

/// Gives the path of a location on the worker's own disk.
pub fn local_path(location: &str) -> Option<&str> {
    let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:")).unwrap_or(location);
    path.starts_with('/').then_some(path)
}

/// `prefix` is `s3` or `rest`, and starts the names of the key's properties.
pub fn aws_login<'a>(get: impl Fn(&str) -> Option<&'a str>, prefix: &str, service: &str, region: &str) -> Login {
    let own = |name: &str| get(&format!("{prefix}.{name}")).map(String::from);
    let key = |(id, secret)| AccessKey { id, secret, session_token: own("session-token") };
    let role = |arn: &str| Role {
        arn: arn.into(),
        session_name: get("client.assume-role.session-name").unwrap_or("ferrule").into(),
        external_id: get("client.assume-role.external-id").map(Into::into),
    };
    let key = own("access-key-id").zip(own("secret-access-key")).map(key);
    // A session's key, such as a vended one, already has its role.
    let role = get("client.assume-role.arn").filter(|_| own("session-token").is_none()).map(role);
    Login { key, profile: None, role, region: region.into(), service: service.into() }
}

pub fn region<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
    ["client.region", "s3.region", "client.assume-role.region"].into_iter().find_map(get)
}

fn encryption(kind: &str, key: Option<&str>) -> Option<Encryption> {
    match &*kind.to_ascii_lowercase() {
        "none" => Some(Encryption::default()),
        "s3" => Some(Encryption::by_the_store("AES256", None)),
        "kms" => Some(Encryption::by_the_store("aws:kms", key)),
        "dsse-kms" => Some(Encryption::by_the_store("aws:kms:dsse", key)),
        "custom" => Encryption::with_customers_key(key?),
        _ => None,
    }
}

impl Storage {
    fn bucket(&self, location: &str, name: &str) -> Result<Bucket> {
        let vended = self
            .vended
            .iter()
            .filter(|(prefix, _)| location.starts_with(prefix))
            .max_by_key(|(prefix, _)| prefix.len());
        let get =
            |name: &str| vended.and_then(|(_, own)| own.get(name)).or(self.properties.get(name)).map(String::as_str);
        let (endpoint, region) = match (get("s3.endpoint"), region(get)) {
            (Some(endpoint), region) => (endpoint.into(), region.unwrap_or("us-east-1")),
            (None, Some(region)) => (s3_endpoint(region), region),
            (None, None) => {
                return Err(Error::bad_config("set iceberg.catalog.client.region, or iceberg.catalog.s3.endpoint"));
            }
        };
        check_url("iceberg.catalog.s3.endpoint", &endpoint)?;
        let is_path_style =
            get("s3.path-style-access").map_or(get("s3.endpoint").is_some(), |flag| flag.eq_ignore_ascii_case("true"));
        let unusable =
            || Error::bad_config("s3.sse.type must be none, s3, kms, dsse-kms, or custom with s3.sse.key in Base64");
        let header = |header: &str, property| Some((header.into(), get(property)?.into()));
        Ok(Bucket {
            name: name.into(),
            url: Bucket::url_at(&endpoint, name, is_path_style),
            signer: self.remote_signer.clone().unwrap_or_else(|| aws_signer(aws_login(get, "s3", "s3", region))),
            encryption: encryption(get("s3.sse.type").unwrap_or("none"), get("s3.sse.key")).ok_or_else(unusable)?,
            creation_headers: header("x-amz-acl", "s3.acl")
                .into_iter()
                .chain(header("x-amz-storage-class", "s3.write.storage-class"))
                .collect(),
            part_bytes: PART_BYTES,
        })
    }

    fn place<'a>(&self, location: &'a str) -> Result<Place<'a>> {
        let object =
            ["s3://", "s3a://", "s3n://"].iter().find_map(|scheme| location.strip_prefix(scheme)?.split_once('/'));
        match (object, local_path(location)) {
            (Some((bucket, key)), _) => Ok(Place::Object(self.bucket(location, bucket)?.into(), key)),
            (_, Some(path)) => Ok(Place::File(path)),
            _ => Err(Error::bad_config(format!(
                "{location} is neither on S3 nor in a folder, and no other storage is supported"
            ))),
        }
    }

    /// Without a range, it reads the whole file.
    pub async fn read(&self, location: &str, range: Option<Range<u64>>) -> Result<Vec<u8>> {
        let len = range.as_ref().map(|range| range.end - range.start);
        let content = match (self.place(location)?, range) {
            (Place::File(path), range) => {
                folder::read(path, range.map_or(0, |range| range.start), len.unwrap_or(MAX_WHOLE_FILE_BYTES))?
            }
            (Place::Object(bucket, key), range) => {
                let mut call = bucket.get(key);
                if let Some(range) = range {
                    call = call.header("range", format!("bytes={}-{}", range.start, range.end.saturating_sub(1)));
                }
                Some(call.send(&[404]).await?).filter(|response| response.status != 404).map(|response| response.body)
            }
        };
        // Another writer may just have expired the snapshot that it was in.
        let content = content.ok_or_else(|| Error::retriable(format!("{location} is not there")))?;
        if len.is_some_and(|len| len != content.len() as u64) {
            return Err(Error::fatal(format!("{location} does not have the size that its table gives")));
        }
        Ok(content)
    }

    /// The location must be new, and the spool sealed.
    pub async fn write(&self, location: &str, content: &Spool) -> Result<()> {
        match self.place(location)? {
            Place::Object(bucket, key) => bucket.write(key, content).await,
            Place::File(path) => folder::write(path, content, true).map(drop),
        }
    }

    pub async fn delete(&self, location: &str) -> Result<()> {
        match self.place(location)? {
            Place::Object(bucket, key) => bucket.delete(key).await,
            Place::File(path) => folder::delete(path),
        }
    }
}

pub struct StoredFile {
    pub storage: Rc<Storage>,
    pub file: Rc<ContentFile>,
}

impl RangeSource for StoredFile {
    fn name(&self) -> &str {
        &self.file.path
    }

    fn size(&self) -> u64 {
        self.file.size
    }

    async fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.storage.read(&self.file.path, Some(range)).await
    }
}
