//! Making claims.

use std::time::Duration;

use homeward_proto::v1::{
    ClaimRequest, ClaimResponse, ClaimState, CompleteRequest, GetClaimRequest, GetClaimResponse,
    claim_service_client::ClaimServiceClient,
};
use homeward_testbed::cluster::Member;
use tonic::{Response, Status, transport::Channel};

use super::{ENTRANCE, TENANT, TestCluster, channel, eventually, fresh_key, text, with_retries};

const SCOPE: &str = "payout";

/// Of a new attempt, with a lease that no test outlasts.
pub(crate) fn claim_request(key: &str) -> ClaimRequest {
    ClaimRequest {
        tenant_id: TENANT.into(),
        scope: SCOPE.into(),
        idempotency_key: key.into(),
        fingerprint: b"pay 5".into(),
        attempt_id: fresh_key(),
        lease: Duration::from_hours(1).try_into().ok(),
        ..ClaimRequest::default()
    }
}

pub(crate) fn complete_request(key: &str, token: i64, result: &[u8]) -> CompleteRequest {
    CompleteRequest {
        tenant_id: TENANT.into(),
        scope: SCOPE.into(),
        idempotency_key: key.into(),
        token,
        result: result.into(),
    }
}

impl TestCluster {
    pub(crate) fn claims(&self, server: Member) -> ClaimServiceClient<Channel> {
        ClaimServiceClient::new(channel(self.address(server)))
    }

    /// One attempt.
    pub(crate) async fn claim(&self, request: ClaimRequest) -> Result<ClaimResponse, Status> {
        self.claims(ENTRANCE).claim(request).await.map(Response::into_inner)
    }

    pub(crate) async fn get_claim(&self, key: &str, fingerprint: &[u8]) -> GetClaimResponse {
        let request = GetClaimRequest {
            tenant_id: TENANT.into(),
            scope: SCOPE.into(),
            idempotency_key: key.into(),
            fingerprint: fingerprint.into(),
        };
        with_retries(|| async { self.claims(ENTRANCE).get_claim(request.clone()).await }).await.unwrap().into_inner()
    }

    /// Makes the claim, and waits until its lease has ended. Returns its token.
    pub(crate) async fn fall_silent(&self, request: ClaimRequest) -> i64 {
        let (key, lease) = (request.idempotency_key.clone(), Duration::from_millis(100).try_into().ok());
        let token = self.claim(ClaimRequest { lease, ..request }).await.unwrap().token;
        eventually("it is unknown", async || self.get_claim(&key, b"").await.state() == ClaimState::Unknown).await;
        token
    }

    /// Waits until operators see the key, and returns its id.
    pub(crate) async fn unknown_claim(&self, key: &str) -> String {
        let mut id = None;
        eventually("the claim is listed", async || {
            let page = self.operate("claim list").await;
            let claim = page["claims"].as_array().unwrap().iter().find(|claim| claim["idempotency_key"] == key);
            id = claim.map(|claim| text(&claim["id"]).to_owned());
            id.is_some()
        })
        .await;
        id.unwrap()
    }
}
