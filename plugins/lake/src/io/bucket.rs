//! A client for one bucket of S3, or of a store that is compatible with it.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_http::is_retriable;
use ferrule_sdk::aws::{self, Login};
use ferrule_sdk::http::{Request, Response};
use ferrule_sdk::prelude::*;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::spool::{Region, Spool};
use super::{escaped, jobs};

/// S3 takes no more parts for one object.
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// A busy store often fails one request, which should not end a whole job.
const ATTEMPTS: usize = 3;
/// Uploads past this many pages of 1,000 are left for a later clean-up.
const MAX_UPLOAD_PAGES: usize = 20;

pub type Headers = Vec<(String, String)>;
/// Adds a signature to a request.
pub type Signer = Rc<dyn Fn(&mut Request) -> Result<()>>;

pub fn aws_signer(login: Login) -> Signer {
    Rc::new(move |request| Ok(aws::sign(&login, request)?))
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

/// Gives the text of each element that has this name.
fn xml_texts(response: &Response, name: &str) -> Vec<String> {
    let text = String::from_utf8_lossy(&response.body);
    let Ok(document) = roxmltree::Document::parse(text.trim_start()) else { return Vec::new() };
    let elements = document.descendants().filter(|node| node.tag_name().name() == name);
    elements.map(|node| node.text().unwrap_or_default().into()).collect()
}

fn xml_text(response: &Response, name: &str) -> String {
    xml_texts(response, name).into_iter().next().unwrap_or_default()
}

/// The headers that a write and a read of an object need for its encryption.
#[derive(Clone, Default)]
pub struct Encryption {
    pub on_creation: Headers,
    /// These hold the customer's key.
    pub on_every_access: Headers,
}

impl Encryption {
    pub fn by_the_store(algorithm: &str, kms_key: Option<&str>) -> Self {
        let mut on_creation = vec![("x-amz-server-side-encryption".into(), algorithm.into())];
        on_creation.extend(kms_key.map(|key| ("x-amz-server-side-encryption-aws-kms-key-id".into(), key.into())));
        Self { on_creation, on_every_access: Headers::new() }
    }

    /// Returns `None` unless the key is in Base64.
    pub fn with_customers_key(key: &str) -> Option<Self> {
        let digest = BASE64_STANDARD.encode(Md5::digest(BASE64_STANDARD.decode(key).ok()?));
        let headers = [("algorithm", "AES256"), ("key", key), ("key-md5", &digest)];
        let named =
            headers.map(|(name, value)| (format!("x-amz-server-side-encryption-customer-{name}"), value.into()));
        Some(Self { on_creation: Headers::new(), on_every_access: named.into() })
    }
}

/// An object whose parts are uploaded, but which is not visible until it is completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub key: String,
    pub id: String,
    pub etags: Vec<String>,
    pub size: u64,
}

#[derive(Clone)]
pub struct Bucket {
    pub name: String,
    /// The bucket's URL, with no slash at its end.
    pub url: String,
    pub signer: Signer,
    pub encryption: Encryption,
    /// Further headers for each new object, such as its ACL.
    pub creation_headers: Headers,
    pub part_bytes: u64,
}

/// One request to a bucket.
pub struct Call<'a> {
    bucket: &'a Bucket,
    key: &'a str,
    request: Request,
    stored: Option<Region<'a>>,
}

impl<'a> Call<'a> {
    fn query(mut self, name: &str, value: &str) -> Self {
        let separator = if self.request.url.contains('?') { '&' } else { '?' };
        self.request.url += &format!("{separator}{name}={}", escaped(value));
        self
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.request.headers.push((name.into(), value.into()));
        self
    }

    fn headers(mut self, headers: &[(String, String)]) -> Self {
        self.request.headers.extend_from_slice(headers);
        self
    }

    fn creating(self) -> Self {
        let Bucket { encryption, creation_headers, .. } = self.bucket;
        self.headers(&encryption.on_creation).headers(creation_headers)
    }

    pub fn body(mut self, body: Vec<u8>) -> Self {
        let digest = BASE64_STANDARD.encode(Md5::digest(&body));
        self.request.body = body;
        self.header("content-md5", digest)
    }

    pub fn stored(mut self, region: Region<'a>) -> Self {
        self.stored = Some(region);
        self
    }

    fn refusal(&self, response: &Response) -> Error {
        let code = xml_text(response, "Code");
        let place = format!("s3://{}/{}", self.bucket.name, self.key.rsplit('/').next().unwrap_or_default());
        let what = format!("{} of {place} gets {} {code:.100}", self.request.method, response.status);
        let remedy = match (response.status, code.as_str()) {
            (_, "RequestTimeout" | "ExpiredToken" | "ConditionalRequestConflict" | "OperationAborted") => None,
            (_, "NoSuchBucket") => Some("Create the bucket, or correct its name"),
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed") => {
                Some("Correct the region, which is not the bucket's")
            }
            (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch") => Some("Correct the access key and its secret"),
            (401 | 403, _) => Some("Check the credentials, and what they are allowed to do in the bucket"),
            (501, _) => Some("The store lacks a feature that this request needs"),
            (status, _) if status == 200 || is_retriable(status) => None,
            _ => Some("Check the endpoint, and the settings for encryption and access"),
        };
        match remedy {
            Some(remedy) => Error::bad_config(format!("{}. {remedy}", what.trim_end())),
            None => Error::retriable(what.trim_end()),
        }
    }

    /// Succeeds for the statuses of success, and for those in `expected`.
    pub async fn send(self, expected: &[u16]) -> Result<Response> {
        let mut attempt = 1;
        loop {
            let signed = || {
                let mut request = self.request.clone();
                (self.bucket.signer)(&mut request)?;
                Ok(request)
            };
            let response = jobs::send(signed, self.stored.clone()).await?;
            // The completion of an upload can fail after its status is sent.
            let has_error = || !xml_texts(&response, "Error").is_empty();
            let is_success = (200..300).contains(&response.status) && !(self.request.method == "POST" && has_error());
            if is_success || expected.contains(&response.status) && xml_text(&response, "Code") != "NoSuchBucket" {
                return Ok(response);
            }
            if attempt == ATTEMPTS || !matches!(response.status, 500 | 502 | 503 | 504) {
                return Err(self.refusal(&response));
            }
            attempt += 1;
        }
    }
}

impl Bucket {
    pub const MIN_PART_BYTES: u64 = 5 << 20;

    /// A name with a dot would not match AWS's certificate as a part of the host's name.
    pub fn url_at(endpoint: &str, name: &str, is_path_style: bool) -> String {
        let endpoint = endpoint.trim_end_matches('/');
        match endpoint.split_once("://") {
            Some((scheme, host)) if !is_path_style && !name.contains('.') => format!("{scheme}://{name}.{host}"),
            _ => format!("{endpoint}/{}", escaped(name)),
        }
    }

    fn call<'a>(&'a self, method: &str, key: &'a str) -> Call<'a> {
        let path = Vec::from_iter(key.split('/').map(escaped)).join("/");
        let headers = vec![("x-amz-content-sha256".into(), "UNSIGNED-PAYLOAD".into())];
        let request = Request { method: method.into(), url: format!("{}/{path}", self.url), headers, body: Vec::new() };
        Call { bucket: self, key, request, stored: None }
    }

    fn access<'a>(&'a self, method: &str, key: &'a str) -> Call<'a> {
        self.call(method, key).headers(&self.encryption.on_every_access)
    }

    pub fn get<'a>(&'a self, key: &'a str) -> Call<'a> {
        self.access("GET", key)
    }

    pub fn put<'a>(&'a self, key: &'a str) -> Call<'a> {
        self.access("PUT", key).creating()
    }

    pub async fn size_of(&self, key: &str) -> Result<Option<u64>> {
        let response = self.access("HEAD", key).send(&[404]).await?;
        Ok(header(&response, "content-length").and_then(|len| len.parse().ok()).filter(|_| response.status != 404))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.call("DELETE", key).send(&[404]).await.map(drop)
    }

    /// Returns the upload's id.
    pub async fn create_upload(&self, key: &str, headers: &[(String, String)]) -> Result<String> {
        let call = self.access("POST", key).query("uploads", "").creating().headers(headers);
        let id = xml_text(&call.header("content-length", "0").send(&[]).await?, "UploadId");
        if id.is_empty() { Err(Error::bad_config("the endpoint does not answer as S3 does")) } else { Ok(id) }
    }

    /// Returns `None` if the upload was aborted.
    pub async fn upload_parts(&self, key: &str, id: &str, content: &Spool) -> Result<Option<Upload>> {
        let size = content.len();
        let part_bytes = self.part_bytes.max(size.div_ceil(MAX_PARTS));
        let upload_part = |index: u64| async move {
            let part = content.region(index * part_bytes..size.min((index + 1) * part_bytes));
            let call = self.access("PUT", key).query("partNumber", &(index + 1).to_string()).query("uploadId", id);
            let response = call.stored(part).send(&[404]).await?;
            Ok(header(&response, "etag").filter(|_| response.status != 404).map(String::from))
        };
        let etags = jobs::all(PARTS_AT_ONCE, (0..size.div_ceil(part_bytes).max(1)).map(upload_part)).await?;
        Ok(Option::from_iter(etags).map(|etags| Upload { key: key.into(), id: id.into(), etags, size }))
    }

    /// Returns whether the object is there. It may have been completed before.
    pub async fn complete(&self, upload: &Upload) -> Result<bool> {
        let part = |(number, etag): (u32, &String)| {
            let etag = etag.replace('&', "&amp;").replace('<', "&lt;");
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")
        };
        let parts = String::from_iter((1..).zip(&upload.etags).map(part));
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let call = self.access("POST", &upload.key).query("uploadId", &upload.id).body(body.into());
        // While another task completes the upload, its parts vanish, which some stores report with 400.
        let is_completed = call.send(&[400, 404]).await?.status < 300;
        Ok(is_completed || self.size_of(&upload.key).await? == Some(upload.size))
    }

    pub async fn abort(&self, key: &str, id: &str) -> Result<()> {
        self.call("DELETE", key).query("uploadId", id).send(&[404]).await.map(drop)
    }

    /// Lists the key and the id of each unfinished upload. It gives no prefix, since MinIO takes only a whole key.
    pub async fn uploads(&self) -> Result<Vec<(String, String)>> {
        let mut uploads = Vec::<(String, String)>::new();
        for _ in 0..MAX_UPLOAD_PAGES {
            let mut call = self.call("GET", "").query("uploads", "");
            if let Some((key, id)) = uploads.last() {
                call = call.query("key-marker", key).query("upload-id-marker", id);
            }
            let page = call.send(&[]).await?;
            uploads.extend(xml_texts(&page, "Key").into_iter().zip(xml_texts(&page, "UploadId")));
            if xml_text(&page, "IsTruncated") != "true" {
                break;
            }
        }
        Ok(uploads)
    }

    /// Writes an object whose key is new. The spool must be sealed.
    pub async fn write(&self, key: &str, content: &Spool) -> Result<()> {
        if content.len() <= self.part_bytes {
            return self.put(key).stored(content.region(0..content.len())).send(&[]).await.map(drop);
        }
        let id = self.create_upload(key, &[]).await?;
        let upload = async {
            match self.upload_parts(key, &id, content).await? {
                Some(upload) if self.complete(&upload).await? => Ok(()),
                _ => Err(Error::retriable(format!("an upload to the bucket {} was aborted", self.name))),
            }
        };
        let outcome = upload.await;
        if outcome.is_err() {
            let _ = self.abort(key, &id).await;
        }
        outcome
    }
}
