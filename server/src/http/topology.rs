//! Routes that say which brokers and servers hold a table. Any node answers for all, so the answer is this one.

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::web::{Json, ReqData, ThinData};
use gamay_actors::Right::Read;
use gamay_actors::{Caller, Node};
use serde_json::{Value, json};

use super::error::ApiError;
use super::route::{Need, Route};
use super::tables::{AllNamed, Named, segment_names};
use super::{ONLY_DATABASE, Reply};

pub fn routes() -> Vec<Route> {
    let reads = Need::Table(Read);
    vec![
        Route::get("/tables/{table}/instances", reads, "Lists the table's brokers and servers", instances),
        Route::get("/v2/brokers/tables", Need::SignedIn, "Lists each table's brokers", brokers_of_all),
        Route::get("/v2/brokers/tables/{table}", reads, "Lists the table's brokers", async |_: Named, request| {
            Json(brokers(&request))
        }),
        Route::get("/debug/routingTable/{table}", reads, "Lists the segments of each server", routing_table),
        Route::get("/debug/timeBoundary/{table}", reads, "Gives a hybrid table's time boundary", time_boundary),
        Route::get("/databases", Need::SignedIn, "Names the one database", async || Json([ONLY_DATABASE])),
    ]
}

/// This node at the address by which the client reached it, which is one that works from where the client is.
pub struct Instance {
    host: String,
    port: u16,
}

impl Instance {
    pub fn reached_by(request: &HttpRequest) -> Self {
        let (connection, local) = (request.connection_info(), request.app_config().local_addr());
        let usual_port = if connection.scheme() == "https" { 443 } else { 80 };
        match connection.host().parse::<Authority>() {
            Ok(address) => Self { host: address.host().to_owned(), port: address.port_u16().unwrap_or(usual_port) },
            Err(_) => Self { host: local.ip().to_string(), port: local.port() },
        }
    }

    /// Clients read the address out of this.
    pub fn id(&self, role: &str) -> String {
        format!("{role}_{}_{}", self.host, self.port)
    }
}

fn brokers(request: &HttpRequest) -> Value {
    let instance = Instance::reached_by(request);
    json!([{"instanceName": instance.id("Broker"), "host": instance.host, "port": instance.port}])
}

async fn brokers_of_all(node: ThinData<Node>, caller: ReqData<Caller>, request: HttpRequest) -> Json<Value> {
    Json(node.tables_read_by(&caller).iter().map(|table| (table.spec().name.clone(), brokers(&request))).collect())
}

async fn instances(AllNamed(tables): AllNamed, request: HttpRequest) -> Json<Value> {
    let instance = Instance::reached_by(&request);
    let with_role = |role| {
        let types = tables.iter().map(|table| table.spec().table_type.to_string().to_lowercase());
        Value::from_iter(types.map(|table_type| json!({"tableType": table_type, "instances": [instance.id(role)]})))
    };
    Json(json!({"tableName": tables[0].spec().name, "brokers": with_role("Broker"), "server": with_role("Server")}))
}

async fn routing_table(AllNamed(tables): AllNamed, request: HttpRequest) -> Reply {
    let (server, mut routes) = (Instance::reached_by(&request).id("Server"), json!({}));
    for table in tables {
        routes[table.spec().name_with_type()] = json!({&server: segment_names(&table).await?});
    }
    Ok(Json(routes))
}

async fn time_boundary(node: ThinData<Node>, Named(table): Named) -> Reply {
    let name = &table.spec().name;
    let none = || {
        ApiError::not_found(format!(
            "table `{name}` has no time boundary: only a hybrid table with OFFLINE rows has one"
        ))
    };
    Ok(Json(json!(node.time_boundary(name).await?.ok_or_else(none)?)))
}
