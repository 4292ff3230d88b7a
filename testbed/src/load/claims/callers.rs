//! What a caller does with one key.

use std::time::Duration;

use axum::http::StatusCode;
use futures::future::join_all;
use homeward_proto::{
    Reason,
    v1::{ClaimRequest, CompleteRequest, ReleaseRequest},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    ClaimLoad, LEASE,
    ledger::{History, Way},
};
use crate::load::{
    answer::Failure,
    entrances::{ANSWER_WITHIN, Entrance, answer_within},
};

/// Shorter than a proxy may take, so that some callers leave while their request goes on.
const WAIT_FOR_PROXY: Duration = Duration::from_secs(2);

/// What a holder does with its token.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conduct {
    Completes,
    Releases,
    FallsSilent { after_work: bool },
}

/// Whether a caller got a result. Otherwise the outcome is unknown, or the attempt did not finish on purpose.
type Heard = Result<bool, Failure>;

impl ClaimLoad {
    /// Returns how many keys got a result.
    pub(super) async fn make_claims(&self, way: Way, mut turn: usize, stop: &CancellationToken) -> u64 {
        let (mut done, retries) = (0, self.options.retries);
        while !stop.is_cancelled() {
            let (key, start) = (Uuid::new_v4(), Instant::now());
            let is_refused_once = retries && rand::random_ratio(1, 10);
            // So that faults meet requests at the service, and some of those outlast a lease.
            let service_takes = match if retries { rand::random_range(0..100) } else { 99 } {
                0 => LEASE * 5 / 4,
                1..30 => LEASE / 40,
                _ => Duration::ZERO,
            };
            self.ledger.0.lock().insert(key, History { way, is_refused_once, service_takes, ..History::default() });
            let racers = (0..if retries { rand::random_range(1..=3) } else { 1 }).map(|racer| {
                let conduct = match if retries { rand::random_range(0..200) } else { 199 } {
                    0..20 => Conduct::Releases,
                    20 => Conduct::FallsSilent { after_work: rand::random() },
                    _ => Conduct::Completes,
                };
                self.ask(key, way, conduct, self.entrances.router(turn + racer))
            });
            if join_all(racers).await.contains(&Ok(true)) {
                self.latency_micros.lock().record(start.elapsed().as_micros() as u64).expect("it grows");
                done += 1;
            }
            turn += 1;
        }
        done
    }

    pub(super) async fn ask(&self, key: Uuid, way: Way, conduct: Conduct, first: Entrance) -> Heard {
        let heard = match self.proxies.as_ref().filter(|_| way == Way::Proxy) {
            Some(proxies) => {
                let through = async |region| self.post(&format!("http://{}", proxies.address(region)), key).await;
                self.entrances.retrying(first, through).await
            }
            None => self.attempt(key, conduct, first).await,
        };
        // No fault excuses these, so they count as a different answer.
        if let Err(Failure::Refused(reason @ (Reason::ParameterMismatch | Reason::ResponseNotStored))) = heard {
            self.ledger.hear(key, reason.name().as_bytes());
        }
        heard
    }

    pub(super) async fn post(&self, url: &str, key: Uuid) -> Heard {
        match self.http.post(url, &key.to_string(), key.to_string(), WAIT_FOR_PROXY).await.map_err(Failure::from) {
            Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::Refused(Reason::RateLimited))
            }
            Ok(response) => {
                let status = response.status().as_str().as_bytes().to_vec();
                self.ledger.hear(key, if response.status() == StatusCode::CREATED { response.body() } else { &status });
                Ok(true)
            }
            Err(Failure::Refused(Reason::OutcomeUnknown)) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    async fn attempt(&self, key: Uuid, conduct: Conduct, first: Entrance) -> Heard {
        let (tenant_id, scope, idempotency_key) = (self.options.tenant.clone(), self.scope.clone(), key.to_string());
        let request = ClaimRequest {
            tenant_id: tenant_id.clone(),
            scope: scope.clone(),
            idempotency_key: idempotency_key.clone(),
            fingerprint: [key.as_bytes().as_slice(); 2].concat(),
            attempt_id: Uuid::new_v4().to_string(),
            lease: LEASE.try_into().ok(),
            ..ClaimRequest::default()
        };
        let claim = async |at| match answer_within(ANSWER_WITHIN, self.entrances.claims(at).claim(request.clone()))
            .await
            .map_err(Failure::from)
        {
            Err(Failure::Refused(Reason::OutcomeUnknown)) => Ok(None),
            answer => answer.map(Some),
        };
        let Some(claimed) = self.entrances.retrying(first, claim).await? else { return Ok(false) };
        let result = match conduct {
            _ if claimed.replayed => claimed.result,
            Conduct::FallsSilent { after_work } => {
                after_work.then(|| self.ledger.work(key));
                return Ok(false);
            }
            Conduct::Releases => {
                let request =
                    ReleaseRequest { tenant_id, scope, idempotency_key, token: claimed.token, ..Default::default() };
                let release = async |at| {
                    Ok(answer_within(ANSWER_WITHIN, self.entrances.claims(at).release(request.clone())).await?)
                };
                return self.entrances.retrying(first, release).await.map(|_| false);
            }
            Conduct::Completes => {
                let result = self.ledger.work(key).into_bytes();
                let request = CompleteRequest { tenant_id, scope, idempotency_key, token: claimed.token, result };
                let complete = async |at| {
                    Ok(answer_within(ANSWER_WITHIN, self.entrances.claims(at).complete(request.clone())).await?)
                };
                self.entrances.retrying(first, complete).await?.result
            }
        };
        self.ledger.hear(key, &result);
        Ok(true)
    }
}
