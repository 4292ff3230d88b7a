//! A rate for each tenant, so that one tenant's flood is refused before it takes the others' share.

use std::{collections::HashMap, num::NonZeroU32, str::FromStr, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use homeward_proto::{Reason, Refusal, validation::MAX_NAME_BYTES};
use homeward_runtime::{Pass, Stage, Worker};

use crate::GatewaySettings;

/// A quiet tenant is forgotten, so memory follows the tenants that are active.
const FORGET_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct TenantRate(String, NonZeroU32);

impl FromStr for TenantRate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (tenant, rate) = text.rsplit_once('=').ok_or("must be TENANT=CALLS")?;
        Ok(Self(tenant.trim().to_owned(), rate.trim().parse().map_err(|_| "the rate must be a whole number above 0")?))
    }
}

#[derive(Clone)]
pub(crate) struct RateLimits {
    usual: Arc<DefaultKeyedRateLimiter<String>>,
    special: Arc<HashMap<String, DefaultDirectRateLimiter>>,
}

impl RateLimits {
    /// A tenant may spend one second's calls at once.
    pub(crate) fn start(settings: &GatewaySettings, stage: &Stage) -> Self {
        let own_limiter =
            |TenantRate(tenant, rate): &TenantRate| (tenant.clone(), RateLimiter::direct(Quota::per_second(*rate)));
        let limits = Self {
            usual: Arc::new(RateLimiter::keyed(Quota::per_second(settings.tenant_rate))),
            special: Arc::new(settings.tenant_rate_for.iter().map(own_limiter).collect()),
        };
        stage.drive(limits.clone());
        limits
    }

    pub(crate) fn spend(&self, tenant: &String) -> Result<(), Refusal> {
        let allowed = match self.special.get(tenant) {
            Some(limiter) => limiter.check().is_ok(),
            // An id that is too long is refused just after this, and must not be kept.
            None => tenant.len() > MAX_NAME_BYTES || self.usual.check_key(tenant).is_ok(),
        };
        allowed
            .then_some(())
            .ok_or_else(|| Refusal::new(Reason::RateLimited, "this tenant is over its rate at this server"))
    }
}

impl Worker for RateLimits {
    const NAME: &str = "rate limit pruner";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        self.usual.retain_recent();
        self.usual.shrink_to_fit();
        Ok(Pass::IdleFor(FORGET_EVERY))
    }
}
