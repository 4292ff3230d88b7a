//! Tools to run Homeward and doubt it: a local cluster, fault proxies, a payment provider, a consumer,
//! a load generator and its auditor.
//!
//! They use no server's logic, only the wire contract and the stored tables, so a fault cannot hide in both.

pub mod chaos;
pub mod cluster;
mod cluster_file;
pub mod consumer;
mod database;
mod http;
pub mod issuers;
pub mod load;
mod proxies;
pub mod proxy;
pub mod simulator;

pub use cluster_file::{ClusterFile, ControlEntry, PaymentsEntry, Pids, RegionEntry};
pub use http::serve_http;
pub use proxies::Proxies;
