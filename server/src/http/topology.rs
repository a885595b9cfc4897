//! Routes that say which brokers and servers hold a table. The answer is always this node.

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::web::{Json, ServiceConfig, ThinData};
use gamay_actors::Node;
use serde_json::{Value, json};

use super::error::ApiError;
use super::tables::{AllNamed, Named, segment_names};
use super::{Reply, resource};

pub fn routes(config: &mut ServiceConfig) {
    config
        .service(resource("/tables/{table}/instances").get(instances))
        .service(resource("/v2/brokers/tables").get(brokers_of_all))
        .service(resource("/v2/brokers/tables/{table}").get(async |_: Named, request| Json(brokers(&request))))
        .service(resource("/debug/routingTable/{table}").get(routing_table))
        .service(resource("/debug/timeBoundary/{table}").get(time_boundary));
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

async fn brokers_of_all(node: ThinData<Node>, request: HttpRequest) -> Json<Value> {
    Json(node.tables().iter().map(|table| (table.spec().name.clone(), brokers(&request))).collect())
}

async fn instances(AllNamed(tables): AllNamed, request: HttpRequest) -> Json<Value> {
    let instance = Instance::reached_by(&request);
    let with_role = |role| {
        let types = tables.iter().map(|table| table.spec().table_type.to_string().to_lowercase());
        Value::from_iter(types.map(|table_type| json!({"tableType": table_type, "instances": [instance.id(role)]})))
    };
    Json(json!({"tableName": tables[0].spec().name, "brokers": with_role("Broker"), "server": with_role("Server")}))
}

async fn routing_table(AllNamed(tables): AllNamed, request: HttpRequest) -> Json<Value> {
    let server = Instance::reached_by(&request).id("Server");
    Json(tables.iter().map(|table| (table.spec().name_with_type(), json!({&server: segment_names(table)}))).collect())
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
