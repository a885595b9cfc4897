//! Every RPC under every kind of credentials.

use std::process::Command;

use arrow::array::{AsArray, RecordBatch};
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandGetPrimaryKeys, CommandGetTables};
use arrow_flight::{FlightInfo, Ticket};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic::{Code, Request};

use super::{assert_holds, basic, bearer, failure, guarded_tables, wrong_credentials};
use crate::support::{Cluster, Server, run};

/// Reflection does not describe Flight.
const FLIGHT_METHODS: [&str; 10] = [
    "Handshake",
    "ListFlights",
    "GetFlightInfo",
    "PollFlightInfo",
    "GetSchema",
    "DoGet",
    "DoPut",
    "DoExchange",
    "DoAction",
    "ListActions",
];
const SUBMIT: &str = "org.apache.pinot.common.proto.PinotQueryBroker/Submit";

fn grpcurl(header: &str, user: &str) -> Command {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", header, &format!("authorization: {}", bearer(user))]);
    command
}

fn paths(server: &Server) -> Vec<String> {
    let list = |service: Option<&str>| run(grpcurl("-H", "root").args([server.grpc_address(), "list"]).args(service));
    let reflected: String = list(None).lines().map(|service| list(Some(service))).collect();
    let reflected = reflected.lines().map(|name| name.rsplit_once('.').unwrap());
    let flight = FLIGHT_METHODS.map(|method| ("arrow.flight.protocol.FlightService", method));
    let older_reflection = ("grpc.reflection.v1alpha.ServerReflection", "ServerReflectionInfo");
    reflected.chain(flight).chain([older_reflection]).map(|(service, method)| format!("/{service}/{method}")).collect()
}

async fn connect(server: &Server) -> Channel {
    Channel::from_shared(format!("http://{}", server.grpc_address())).unwrap().connect().await.unwrap()
}

/// Sends an empty message, which is valid for every method.
async fn code(channel: &Channel, path: &str, headers: &[(&'static str, &str)]) -> Code {
    let (mut client, mut request) = (tonic::client::Grpc::new(channel.clone()), Request::new(()));
    headers.iter().for_each(|&(name, value)| _ = request.metadata_mut().insert(name, value.parse().unwrap()));
    client.ready().await.unwrap();
    let reply = client.server_streaming(request, path.parse().unwrap(), tonic_prost::ProstCodec::<(), ()>::default());
    reply.await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_rpc_but_health_refuses_missing_and_wrong_credentials() {
    let server = guarded_tables();
    let (channel, paths) = (connect(&server).await, paths(&server));
    assert!(paths.contains(&format!("/{SUBMIT}")), "{paths:?}");
    for path in &paths {
        let refusal = if path.starts_with("/grpc.health.") { Code::Ok } else { Code::Unauthenticated };
        assert_eq!(code(&channel, path, &[]).await, refusal, "{path}");
        for wrong in wrong_credentials() {
            assert_eq!(code(&channel, path, &[("authorization", &wrong)]).await, refusal, "{path} with {wrong}");
        }
        for right in [bearer("reader"), basic("reader", "pass:wörd")] {
            let code = code(&channel, path, &[("authorization", &right)]).await;
            assert!(matches!(code, Code::Ok | Code::InvalidArgument | Code::Unimplemented), "{path}: {code}");
        }
        let from_page = [("authorization", &*bearer("root")), ("origin", "https://example.com")];
        assert_eq!(code(&channel, path, &from_page).await, Code::PermissionDenied, "{path}");
    }
}

#[tokio::test]
async fn rpcs_between_nodes_take_nothing_but_the_clusters_token() {
    let cluster = Cluster::start(1);
    let (channel, root) = (connect(&cluster[0]).await, bearer("root"));
    let methods = include_str!("../../actors/proto/peer.proto").lines();
    let methods: Vec<_> = methods.filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next()).collect();
    assert!(methods.contains(&"Ask"), "{methods:?}");
    for path in methods.iter().map(|method| format!("/gamay.peer.Peer/{method}")) {
        for headers in [&[][..], &[("authorization", &*root)], &[("gamay-cluster-token", "")]] {
            assert_eq!(code(&channel, &path, headers).await, Code::Unauthenticated, "{path} with {headers:?}");
        }
    }
}

#[test]
fn query_services_refuse_weak_credentials() {
    let server = guarded_tables();
    let sql = "SELECT item FROM shop";
    let call = |mut command: Command, method, request: Value| {
        command.args(["-d", &request.to_string(), server.grpc_address(), method]);
        command
    };
    for method in ["gamay.v1.QueryService/Query", SUBMIT] {
        let as_user = |user| call(grpcurl("-H", user), method, json!({"sql": sql}));
        run(&mut as_user("reader"));
        for user in ["nobody", "writer", "neighbour"] {
            assert_holds(&failure(&mut as_user(user)), "Code: PermissionDenied");
        }
    }

    // Pinot's clients put credentials into the message.
    let in_message = |user| {
        let request = json!({"sql": sql, "metadata": {"Authorization": bearer(user)}});
        call(grpcurl("-reflect-header", "nobody"), SUBMIT, request)
    };
    assert_holds(&run(&mut in_message("reader")), r#""rowSize": "1""#);
    assert_holds(&failure(&mut in_message("writer")), "Code: PermissionDenied");
    assert_holds(&failure(&mut in_message("unknown")), "Code: Unauthenticated");
}

type Flight = FlightSqlServiceClient<Channel>;

fn ticket(info: &FlightInfo) -> Ticket {
    info.endpoint[0].ticket.clone().unwrap()
}

async fn texts(client: &mut Flight, info: &FlightInfo, column: &str) -> Vec<String> {
    let batches: Vec<RecordBatch> = client.do_get(ticket(info)).await.unwrap().try_collect().await.unwrap();
    batches.iter().flat_map(|batch| batch[column].as_string::<i32>()).flatten().map(str::to_owned).collect()
}

#[tokio::test]
async fn flight_sql_checks_every_step_for_the_user_who_takes_it() {
    let server = guarded_tables();
    let (mut reader, mut root) = (Flight::new(connect(&server).await), Flight::new(connect(&server).await));
    assert_holds(&reader.handshake("reader", "wrong").await.unwrap_err().to_string(), "credentials are wrong");
    reader.handshake("reader", "pass:wörd").await.unwrap();
    root.set_token("root-token".to_owned());

    let info = reader.prepare("SELECT item FROM shop".into(), None).await.unwrap().execute().await.unwrap();
    assert_eq!(texts(&mut reader, &info, "item").await, ["in the shop"]);

    let secret = || "SELECT item FROM vault".to_owned();
    let roots_info = root.execute(secret(), None).await.unwrap();
    let roots_prepared_info = root.prepare(secret(), None).await.unwrap().execute().await.unwrap();
    let roots_statement = || roots_prepared_info.flight_descriptor.clone().unwrap();
    let as_reader = || {
        let mut request = Request::new(roots_statement());
        request.metadata_mut().insert("authorization", bearer("reader").parse().unwrap());
        request
    };
    let refusals = [
        reader.execute(secret(), None).await.err().map(|error| error.to_string()),
        reader.prepare(secret(), None).await.err().map(|error| error.to_string()),
        reader.do_get(ticket(&roots_info)).await.err().map(|error| error.to_string()),
        reader.inner_mut().get_flight_info(as_reader()).await.err().map(|error| error.to_string()),
        reader.inner_mut().get_schema(as_reader()).await.err().map(|error| error.to_string()),
    ];
    for refusal in refusals {
        assert_holds(&refusal.unwrap(), "`reader` lacks the read right on `vault`");
    }

    let own_tables = CommandGetTables { table_types: vec!["TABLE".into()], ..Default::default() };
    let tables = root.get_tables(own_tables).await.unwrap();
    assert_eq!(texts(&mut root, &tables, "table_name").await, ["shop", "vault"]);
    assert_eq!(texts(&mut reader, &tables, "table_name").await, ["shop"]);
    let keys = root.get_primary_keys(CommandGetPrimaryKeys { table: "vault".into(), ..Default::default() }).await;
    let keys = keys.unwrap();
    assert_eq!(texts(&mut root, &keys, "column_name").await, ["id"]);
    assert!(texts(&mut reader, &keys, "column_name").await.is_empty());
}
