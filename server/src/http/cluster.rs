//! Routes that show a cluster, and that steer where its key groups go.

use actix_web::web::{Json, Path, ThinData};
use futures::future::join_all;
use gamay_actors::Node;
use gamay_actors::Right::{Admin, Read};
use serde_json::json;

use super::route::{Need, Route};
use super::{Reply, done};

pub fn routes() -> Vec<Route> {
    let (hold, drain, admin) = ("/cluster/hold", "/cluster/nodes/{node}/drain", Need::Node(Admin));
    vec![
        Route::get("/cluster", Need::Node(Read), "The cluster's nodes, and where each key group is", overview),
        Route::put(hold, admin, "Hold rebalancing off", |node| set_hold(node, true)),
        Route::delete(hold, admin, "Let rebalancing go on", |node| set_hold(node, false)),
        Route::put(drain, admin, "Move every key group off a node", |node, name| set_drain(node, name, true)),
        Route::delete(drain, admin, "Let a drained node take key groups", |node, name| set_drain(node, name, false)),
    ]
}

async fn overview(node: ThinData<Node>) -> Reply {
    let (is_held, tables) = (node.is_rebalancing_held()?, node.tables());
    let placement = join_all(tables.iter().map(|table| node.copies(table))).await.concat();
    Ok(Json(json!({"rebalancingHeld": is_held, "nodes": node.nodes(), "placement": placement})))
}

async fn set_hold(node: ThinData<Node>, hold: bool) -> Reply {
    node.hold_rebalancing(hold).await?;
    Ok(done(if hold { "Rebalancing is held off" } else { "Rebalancing goes on" }.to_owned()))
}

async fn set_drain(node: ThinData<Node>, name: Path<String>, drain: bool) -> Reply {
    node.drain(&name, drain).await?;
    Ok(done(format!("Node {name} {}", if drain { "is draining" } else { "may take key groups" })))
}
