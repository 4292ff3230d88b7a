//! gRPC health. The server as a whole ("") is serving while it runs; the order and claim services, while it can reach some home.

use std::time::Duration;

use homeward_client::Homes;
use homeward_proto::v1::{claim_service_server, order_service_server};
use homeward_runtime::{Stage, until_next_tick};
use tokio::time::sleep;
use tonic_health::{
    ServingStatus,
    pb::health_server::{Health, HealthServer},
    server::health_reporter,
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const SERVICES: [&str; 2] = [order_service_server::SERVICE_NAME, claim_service_server::SERVICE_NAME];

pub(crate) async fn service(homes: Homes, stage: &Stage) -> HealthServer<impl Health + use<>> {
    let (mut reporter, service) = health_reporter();
    let mut reported = ServingStatus::NotServing;
    for name in SERVICES {
        reporter.set_service_status(name, reported).await;
    }
    let stop = stage.child_token();
    stage.spawn_essential("health", async move {
        while stop.run_until_cancelled(sleep(until_next_tick(CHECK_INTERVAL))).await.is_some() {
            let status =
                if homes.check_reaches_any().is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
            if status != reported {
                for name in SERVICES {
                    reporter.set_service_status(name, status).await;
                }
                reported = status;
            }
        }
        for name in [""].into_iter().chain(SERVICES) {
            reporter.set_service_status(name, ServingStatus::NotServing).await;
            // Ends the `Watch` streams, which would hold up the drain.
            reporter.clear_service_status(name).await;
        }
    });
    service
}
