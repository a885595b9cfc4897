//! Talks to a running server over HTTP.

use std::fmt::Display;

use serde_json::{Value, json};

use super::{Server, eventually, eventually_eq};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
    /// The body, or null if it is not JSON.
    pub json: Value,
}

impl Reply {
    /// The body of a reply that must be a 200.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{} {:?}", self.text, self.headers);
        self.json
    }
}

impl Server {
    /// Fails only if no reply arrives. The content type is JSON unless `headers` names another.
    pub fn try_request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Result<Reply, ureq::Error> {
        let mut request = ureq::http::Request::builder().method(method).uri(self.url() + path);
        for (name, default) in
            [("content-type", Some("application/json")), ("authorization", self.authorization.as_deref())]
        {
            if let Some(default) =
                default.filter(|_| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)))
            {
                request = request.header(name, default);
            }
        }
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let (head, mut body) = match body.as_ref() {
            [] => self.agent.run(request.body(())?),
            bytes => self.agent.run(request.body(bytes)?),
        }?
        .into_parts();
        let text = body.with_config().read_to_string()?;
        let json = serde_json::from_str(&text).unwrap_or_default();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, text, json })
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        self.try_request(method, path, headers, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &[], "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl Display) -> Reply {
        self.request("POST", path, &[], body.to_string())
    }

    #[track_caller]
    pub fn create(&self, schema: &Value, config: &Value) {
        self.post("/schemas", schema).ok();
        self.post("/tables", config).ok();
    }

    /// Pinot's whole response, be it rows or `exceptions`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Value {
        self.post("/query/sql", json!({"sql": sql})).ok()
    }

    /// The rows as an array of arrays, or the query's error message.
    #[track_caller]
    pub fn try_rows(&self, sql: &str) -> Result<Value, String> {
        let mut response = self.query(sql);
        match response["exceptions"][0]["message"].as_str() {
            Some(message) => Err(message.to_owned()),
            None => Ok(response["resultTable"]["rows"].take()),
        }
    }

    /// The rows of a query that must succeed, as an array of arrays: compare it with `json!([[..], ..])`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.try_rows(sql).unwrap_or_else(|message| panic!("{sql}: {message}"))
    }

    /// Waits until the query gives these rows.
    #[track_caller]
    pub fn await_rows(&self, sql: &str, expected: Value) {
        eventually(|| match self.try_rows(sql)? {
            rows if rows == expected => Ok(()),
            rows => Err(format!("{sql}\nexpected {expected}\n but saw {rows}")),
        })
    }

    /// Writes a JSON array of rows, or JSON lines. They are durable and visible on return.
    #[track_caller]
    pub fn push(&self, table: &str, rows: impl Display) {
        self.post(&format!("/tables/{table}/rows"), rows).ok();
    }

    /// Forces a commit and waits for it.
    #[track_caller]
    pub fn commit(&self, table: &str) {
        let job = self.post(&format!("/tables/{table}/forceCommit"), "").ok();
        let status = format!("/tables/forceCommitStatus/{}", job["forceCommitJobId"].as_str().unwrap());
        eventually_eq(|| self.get(&status).ok()["numberOfSegmentsYetToBeCommitted"].take(), json!(0));
    }

    #[track_caller]
    pub fn status(&self, table: &str) -> Value {
        self.get(&format!("/tables/{table}/status")).ok()
    }

    /// Waits until the table has read that many records over all its partitions, bad and skipped ones included.
    #[track_caller]
    pub fn await_records(&self, table: &str, records: usize) {
        let sql = format!("SELECT SUM(records) = {records} FROM system.partitions WHERE table_name = '{table}'");
        self.await_rows(&sql, json!([[true]]));
    }
}
