//! A catalog behind Iceberg's REST API.

use std::rc::Rc;

use ferrule_sdk::http::Request;
use ferrule_sdk::prelude::*;

use super::session::Session;
use super::{MAX_LISTED, NewTable, Table, TableName};
use crate::iceberg::Properties;
use crate::iceberg::storage::{Storage, region};
use crate::io::bucket::Signer;
use crate::io::{escaped, jobs};

pub struct RestCatalog {
    session: Rc<Session>,
    /// The URL that the API's paths follow.
    base: String,
}

fn properties_of(object: &Json) -> Properties {
    let members = object.as_object().into_iter().flatten();
    members.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect()
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Has the catalog sign each request to the store.
fn remote_signer(session: Rc<Session>, properties: &Properties) -> Signer {
    let get = |name: &str| properties.get(name).map(String::as_str);
    let own = |name: &str| get(&format!("signer.{name}")).or(get(&format!("s3.signer.{name}")));
    let url = match own("endpoint").unwrap_or("v1/aws/s3/sign") {
        whole if whole.contains("://") => whole.into(),
        path => {
            format!("{}/{}", own("uri").unwrap_or(session.uri()).trim_end_matches('/'), path.trim_start_matches('/'))
        }
    };
    let region = region(get).unwrap_or("us-east-1").to_owned();
    Rc::new(move |request: &mut Request| {
        let headers = Json::from_iter(request.headers.iter().map(|(name, value)| (name, json!([value]))));
        let body = json!({ "method": request.method, "region": region, "uri": request.url, "headers": headers });
        let signed = session.ask("sign a request", "POST", &url, &body)?;
        request.url = signed["uri"].as_str().unwrap_or(&request.url).into();
        for (name, values) in signed["headers"].as_object().into_iter().flatten() {
            request.headers.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
            request
                .headers
                .extend(items(values).iter().filter_map(Json::as_str).map(|value| (name.clone(), value.into())));
        }
        Ok(())
    })
}

impl RestCatalog {
    pub fn connect(own: Properties) -> Result<Self> {
        let mut session = Session::new(own);
        let query =
            session.get("warehouse").map(|warehouse| format!("?warehouse={}", escaped(warehouse))).unwrap_or_default();
        let config =
            session.ask("give its config", "GET", &format!("{}/v1/config{query}", session.uri()), &Json::Null)?;
        let mut properties = properties_of(&config["defaults"]);
        properties.append(&mut session.properties);
        properties.extend(properties_of(&config["overrides"]));
        session.properties = properties;
        let prefix = session.get("prefix").map(|prefix| format!("/{prefix}")).unwrap_or_default();
        Ok(Self { base: format!("{}/v1{prefix}", session.uri()), session: session.into() })
    }

    /// Returns `None` for a status in `expected`.
    async fn call(&self, action: &str, path: &str, body: &Json, expected: &[u16]) -> Result<Option<Json>> {
        let method = if body.is_null() { "GET" } else { "POST" };
        let send = || jobs::send(|| self.session.request(method, format!("{}/{path}", self.base), body), None);
        let mut response = send().await?;
        if matches!(response.status, 401 | 419) && self.session.forget_token() {
            response = send().await?;
        }
        match serde_json::from_slice(&response.body) {
            _ if expected.contains(&response.status) => Ok(None),
            Ok(answer) if response.status < 300 => Ok(Some(answer)),
            _ => Err(self.session.refusal(action, &response)),
        }
    }

    fn namespace(&self, parts: &[String]) -> String {
        Vec::from_iter(parts.iter().map(|part| escaped(part)))
            .join(self.session.get("namespace-separator").unwrap_or("%1F"))
    }

    fn path(&self, name: &TableName) -> String {
        format!("namespaces/{}/tables/{}", self.namespace(&name.namespace), escaped(&name.name))
    }

    /// Each load brings fresh credentials, if the catalog vends them.
    pub async fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let Some(loaded) = self.call(&format!("load {name}"), &self.path(name), &Json::Null, &[404]).await? else {
            return Ok(None);
        };
        let mut properties = self.session.properties.clone();
        properties.extend(properties_of(&loaded["config"]));
        let credential =
            |credential: &Json| Some((credential["prefix"].as_str()?.into(), properties_of(&credential["config"])));
        let vended = items(&loaded["storage-credentials"]).iter().filter_map(credential).collect();
        let signs = properties.get("s3.remote-signing-enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let remote_signer = signs.then(|| remote_signer(self.session.clone(), &properties));
        Table::new(name, &loaded["metadata"], Storage { properties, vended, remote_signer }).map(Some)
    }

    pub async fn create(&self, name: &TableName, table: NewTable) -> Result<()> {
        for depth in 1..=name.namespace.len() {
            // The sink may be allowed to create tables, but not the namespaces that are there already.
            let namespace = json!({ "namespace": name.namespace[..depth], "properties": {} });
            self.call(&format!("create the namespace of {name}"), "namespaces", &namespace, &[403, 409]).await?;
        }
        let body = json!({ "name": name.name, "schema": table.schema.json(), "partition-spec": table.spec, "properties": table.properties });
        let path = format!("namespaces/{}/tables", self.namespace(&name.namespace));
        self.call(&format!("create {name}"), &path, &body, &[409]).await.map(drop)
    }

    pub async fn commit(&self, name: &TableName, requirements: Vec<Json>, updates: Vec<Json>) -> Result<bool> {
        let identifier = json!({ "namespace": name.namespace, "name": name.name });
        let body = json!({ "identifier": identifier, "requirements": requirements, "updates": updates });
        Ok(self.call(&format!("commit to {name}"), &self.path(name), &body, &[409]).await?.is_some())
    }

    async fn all_pages(&self, path: String, member: &str) -> Result<Vec<Json>> {
        let mut found = Vec::new();
        let mut token = String::new();
        for _ in 0..MAX_LISTED {
            let separator = if path.contains('?') { '&' } else { '?' };
            let query =
                if token.is_empty() { String::new() } else { format!("{separator}pageToken={}", escaped(&token)) };
            let page = self
                .call("list its tables", &format!("{path}{query}"), &Json::Null, &[403, 404])
                .await?
                .unwrap_or_default();
            found.extend_from_slice(items(&page[member]));
            token = page["next-page-token"].as_str().unwrap_or_default().into();
            if token.is_empty() || found.len() > MAX_LISTED {
                break;
            }
        }
        Ok(found)
    }

    /// Gives the names of the namespaces and of the tables in a namespace.
    pub async fn list(&self, parent: &[String]) -> Result<(Vec<String>, Vec<String>)> {
        let own = self.namespace(parent);
        let (query, tables) = match parent {
            [] => (String::new(), Vec::new()),
            _ => (format!("?parent={own}"), self.all_pages(format!("namespaces/{own}/tables"), "identifiers").await?),
        };
        let namespaces = self.all_pages(format!("namespaces{query}"), "namespaces").await?;
        let inner = namespaces.iter().filter_map(|parts| parts[parent.len()].as_str().map(Into::into));
        Ok((inner.collect(), tables.iter().filter_map(|table| table["name"].as_str().map(Into::into)).collect()))
    }
}
