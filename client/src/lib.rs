//! Calling a slot's home: links to every node, their health, redirects and fan-out.
//!
//! Nothing here decides ownership. A wrong map costs a redirect, and a dead region's keys go nowhere else.

mod connection;
mod homes;
mod link;
mod metrics;
mod overlap;
mod routing;
mod settings;
mod tally;
mod witness;

pub use connection::Connection;
pub use homes::{Homes, RegionView};
pub use link::{NodeView, Versions};
pub use routing::Parts;
pub use settings::{ClusterSettings, PeerAddress, by_region, check_address, check_region_name};
pub use tally::Tally;
pub use witness::Witness;
