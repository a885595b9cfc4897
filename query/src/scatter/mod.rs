//! Queries over tables whose key groups are on several nodes.
//!
//! Each scan becomes a [`ScatterExec`], which takes in the operators above it ([`fragment`]) and has every holder run
//! them ([`holder`]) in one round trip ([`service`]). The node that was asked does the rest, unless the query moves
//! many rows: then datafusion-distributed spreads it over the holders ([`shuffle`]).
//!
//! # Invariants
//! - An [`Attempt`] reads each group on one node, and at one instant.
//! - A scan gives no row until all of its holders have answered. An attempt that fails before its first row is made
//!   again from the start ([`retry`]), and any later failure is an error. So no row is missed or seen twice.

mod attempt;
mod codec;
mod exec;
mod failure;
mod fragment;
mod functions;
mod holder;
mod query;
mod retry;
mod service;
mod shuffle;
#[cfg(test)]
pub(crate) mod tests;

mod proto {
    tonic::include_proto!("gamay.scatter");
}

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
/// The way to another node's services.
pub use datafusion_distributed::grpc::BoxCloneSyncChannel as Channel;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::exec::ScatterExec;
pub(crate) use self::fragment::Scan;
pub(crate) use self::holder::Holder;
pub use self::proto::{KeyGroup, Role};
pub(crate) use self::query::Terms;
pub(crate) use self::retry::Scattered;
use crate::scan::TableData;

type Plan = Arc<dyn ExecutionPlan>;

/// The cluster, as one node knows it now. Nodes go by their names, and errors are causes for a message.
pub trait Nodes: Send + Sync {
    /// This node's.
    fn name(&self) -> &str;

    /// The nodes that can answer for a group, the owner first.
    fn holders(&self, group: &KeyGroup) -> Vec<String>;

    /// This node's copy of a group's rows or rejects, if it may answer for them.
    fn serving(&self, group: &KeyGroup) -> Result<Arc<dyn TableData>, String>;

    /// Called on threads that do no I/O.
    fn channel(&self, node: &str) -> Result<Channel, String>;
}
