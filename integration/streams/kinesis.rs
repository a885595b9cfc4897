//! Kinesis, on an emulator: upserts across resharding, and roles.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::support::{service, stand_in, unique_name};

/// The emulator reads the region from this, and checks no signature.
const AUTHORIZATION: &str =
    "AWS4-HMAC-SHA256 Credential=gamay/20240101/us-east-1/kinesis/aws4_request, SignedHeaders=host, Signature=0";

/// Deleted on drop.
pub struct Shards(String);

impl Shards {
    pub fn new() -> Self {
        service("kinesis");
        let shards = Self(unique_name("gamay_test"));
        shards.change("CreateStream", json!({"ShardCount": 1}));
        shards
    }

    fn call(&self, action: &str, request: Value) -> Result<Value, String> {
        let reply = ureq::post(format!("http://127.0.0.1:{}", Self::PORT))
            .header("x-amz-target", format!("Kinesis_20131202.{action}"))
            .header("x-amz-date", "20240101T000000Z")
            .header("authorization", AUTHORIZATION)
            .content_type("application/x-amz-json-1.1")
            .send(with(request, "StreamName", &*self.0).to_string());
        reply.map(|mut reply| reply.body_mut().read_json().unwrap_or_default()).map_err(|error| error.to_string())
    }

    fn change(&self, action: &str, request: Value) {
        eventually(|| self.call(action, request.clone()));
        let state =
            || Ok(self.call("DescribeStreamSummary", json!({}))?["StreamDescriptionSummary"]["StreamStatus"].take());
        eventually_eq(state, Ok::<_, String>(json!("ACTIVE")));
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        _ = self.call("DeleteStream", json!({}));
    }
}

impl Stream for Shards {
    const PORT: u16 = 14568;

    fn config(&self, port: u16) -> Value {
        json!({
            "streamType": "kinesis",
            "stream.kinesis.topic.name": self.0,
            "stream.kinesis.decoder.class.name": "json",
            "shardIteratorType": "TRIM_HORIZON",
            "region": "us-east-1",
            "endpoint": format!("http://127.0.0.1:{port}"),
            "accessKey": "gamay",
            "secretKey": "${STREAM_SECRET}",
        })
    }

    /// Shard 2 is the upper half of the split. The others hold hash key 0 in their time.
    fn write(&self, shard: u32, rows: &[Value]) {
        let hash = if shard == 2 { "100" } else { "0" };
        let record = |row: &Value| json!({"PartitionKey": "k", "ExplicitHashKey": hash, "Data": BASE64_STANDARD.encode(row.to_string())});
        let reply = self.call("PutRecords", json!({"Records": Value::from_iter(rows.iter().map(record))})).unwrap();
        assert_eq!(reply["FailedRecordCount"], 0);
    }

    fn grow(&mut self) -> u32 {
        self.change("SplitShard", json!({"ShardToSplit": "shardId-000000000000", "NewStartingHashKey": "100"}));
        2
    }
}

#[test]
fn conforms() {
    conformance(Shards::new());
}

#[test]
fn upserts_stay_right_across_a_split_and_a_merge_while_the_reader_is_down() {
    let (mut server, mut shards) = (start_server(&[]), Shards::new());
    create_table(&server, "t", json!({"mode": "FULL"}), &[shards.config(Shards::PORT)]);
    server.kill();
    let rows = |ids: Range<u32>, n: u32| Vec::from_iter(ids.map(|id| json!({"id": id, "n": n})));
    shards.write(0, &rows(0..4, 0));
    shards.grow();
    // Shard 1 stays empty.
    shards.write(2, &rows(1..4, 1));
    let halves = json!({"ShardToMerge": "shardId-000000000001", "AdjacentShardToMerge": "shardId-000000000002"});
    shards.change("MergeShards", halves);
    shards.write(3, &rows(3..5, 2));

    let check = |server: &Server| {
        server.await_rows("SELECT id, n FROM t ORDER BY id", json!([[0, 0], [1, 1], [2, 1], [3, 2], [4, 2]]));
        let shards = json!([["finished", 4], ["finished", 0], ["finished", 3], ["consuming", 2]]);
        server.await_rows("SELECT state, records FROM system.partitions ORDER BY \"partition\"", shards);
        server.commit("t");
        assert_eq!(server.rows("SELECT COUNT(*), MIN(live_rows) FROM system.segments"), json!([[1, 5]]));
    };
    server.restart();
    check(&server);
    // While it is paused nothing is read, so what it then shows was saved.
    gamay_table(&server, &["pause", "t"]);
    server.restart();
    assert_eq!(server.rows("SELECT COUNT(*) FROM system.partitions WHERE state = 'finished'"), json!([[3]]));
    gamay_table(&server, &["resume", "t", "--from", "earliest"]);
    server.await_rows("SELECT SUM(records) FROM system.partitions", json!([[18]]));
    server.await_rows("SELECT id, n FROM t ORDER BY id", json!([[0, 0], [1, 1], [2, 1], [3, 2], [4, 2]]));
}

/// Lends the role `reader` to the holder of the table's keys, who must also know the external id.
fn token_service(request: &str) -> (u16, String) {
    let needed = ["Credential=gamay/", "Action=AssumeRole", "role%2Freader", "RoleSessionName=gamay", "Seconds=900"];
    if !needed.iter().all(|text| request.contains(text)) || !request.contains(&format!("ExternalId={SECRET}")) {
        let error = "<Error><Code>AccessDenied</Code><Message>not authorized to assume it</Message></Error>";
        return (403, format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    let keys = "<AccessKeyId>LENT</AccessKeyId><SecretAccessKey>key</SecretAccessKey><SessionToken>t</SessionToken>";
    let credentials = format!("<Credentials>{keys}<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>");
    (200, format!("<AssumeRoleResponse><AssumeRoleResult>{credentials}</AssumeRoleResult></AssumeRoleResponse>"))
}

#[test]
fn a_role_is_assumed_and_its_refusal_explained() {
    let (shards, proxy, endpoint) = (Shards::new(), Proxy::start(Shards::PORT), stand_in(token_service));
    let environment =
        [("AWS_ENDPOINT_URL_STS", &*endpoint), ("AWS_EC2_METADATA_DISABLED", "true"), ("STREAM_SECRET", SECRET)];
    let server = Server::start_with(&[], &environment);
    let assuming = |role: &str| {
        let settings = [
            ("iamRoleBasedAccessEnabled", "true"),
            ("roleArn", &format!("arn:aws:iam::123456789012:role/{role}")),
            ("externalId", "${STREAM_SECRET}"),
            ("sessionDurationSeconds", "900"),
        ];
        settings.into_iter().fold(shards.config(proxy.port), |config, (key, value)| with(config, key, value))
    };
    create_log(&server, "t", &[assuming("reader")]);
    shards.write(0, &numbered(0..3));
    await_numbers(&server, "t", 0..3);

    let refused = server.request(
        "PUT",
        "/tables/t",
        &[],
        table_config("t", json!({"mode": "NONE"}), &[assuming("other")]).to_string(),
    );
    assert!(refused.status == 400 && refused.text.contains("not authorized to assume it"), "{}", refused.text);
    assert!(!refused.text.contains(SECRET) && !server.log().contains(SECRET));

    // The emulator checks no signature, so this is what shows that the lent key is the one in use.
    proxy.refuse("Credential=LENT/");
    await_error(&server, "t", "cannot reach");
}
