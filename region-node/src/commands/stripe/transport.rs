//! One request to one account: its turn, its timeout, and what its answer's status means.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use homeward_client::Homes;
use homeward_runtime::{FairQueue, Party, is_loopback, telemetry::child};
use opentelemetry::KeyValue;
use parking_lot::Mutex;
use reqwest::{
    Client, Method, RequestBuilder, StatusCode, Url,
    header::{AUTHORIZATION, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{
    objects::{ErrorBody, MISSING},
    pacer::Pacer,
};
use crate::{domain::payment::ProviderError, metrics::METRICS, ownership::share::NodeShare, settings::PaymentSettings};

const API_VERSION: &str = "2024-06-20";
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// One unknown payment method is its caller's mistake. So many in a row point to a secret of the wrong account or mode.
const UNKNOWN_METHODS_IN_A_ROW: u32 = 3;

/// What all accounts share.
pub(super) struct Transport {
    client: Client,
    base: Url,
    calls: FairQueue,
    timeout: Duration,
    endpoint_rate: f64,
    account_rate: f64,
    share: NodeShare,
    pub(super) off_session: bool,
}

pub(crate) struct Account {
    pub(super) transport: Arc<Transport>,
    name: String,
    bearer: HeaderValue,
    /// The id of a Connect account.
    connected: Option<HeaderValue>,
    unknown_methods: AtomicU32,
    pacer: Pacer,
    /// Each step has an endpoint of its own.
    pacers_by_step: Mutex<HashMap<&'static str, Arc<Pacer>>>,
}

#[derive(Default)]
pub(super) struct Request<'a> {
    /// Whose turn it waits for. Empty for Homeward's own reading.
    pub(super) tenant: &'a str,
    pub(super) step: &'static str,
    pub(super) path: &'a [&'a str],
    /// A change carries its idempotency key.
    pub(super) key: Option<String>,
    pub(super) fields: &'a [(&'a str, &'a str)],
    /// Asked when its turn has come. If it is too late then, it is not sent.
    pub(super) is_late: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Transport {
    pub(super) fn new(settings: &PaymentSettings, homes: Homes) -> anyhow::Result<Self> {
        let base = Url::parse(&settings.payments_url).context("`payments_url` is not a URL")?;
        let is_local = base.host_str().is_some_and(is_loopback);
        ensure!(
            base.scheme() == "https" || (base.scheme() == "http" && is_local),
            "`payments_url` must be https, or on loopback"
        );
        let (client, (endpoint_rate, account_rate)) =
            (Client::builder().redirect(Policy::none()), settings.rate_limits());
        Ok(Self {
            client: if is_local { client.no_proxy() } else { client }.build()?,
            base,
            calls: FairQueue::new(settings.payments_max_calls.get().into(), 0).without_reserve(),
            timeout: settings.payments_timeout,
            endpoint_rate,
            account_rate,
            share: NodeShare::new(homes),
            off_session: settings.payments_off_session,
        })
    }
}

impl Account {
    pub(super) fn new(
        transport: Arc<Transport>,
        name: &str,
        bearer: HeaderValue,
        connected: Option<HeaderValue>,
    ) -> Self {
        let (unknown_methods, pacer, pacers_by_step) = Default::default();
        Self { transport, name: name.to_owned(), bearer, connected, unknown_methods, pacer, pacers_by_step }
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T, ProviderError> {
        let (transport, step, tenant) = (&*self.transport, request.step, Party::of(request.tenant));
        let pacer = self.pacers_by_step.lock().entry(step).or_default().clone();
        let turn = async {
            pacer.wait_for_turn(tenant, || transport.endpoint_rate * transport.share.get()).await;
            self.pacer.wait_for_turn(tenant, || transport.account_rate * transport.share.get()).await;
            transport.calls.wait(tenant, 1).await
        };
        let record = |outcome, start: Instant| {
            let labels = [KeyValue::new("outcome", outcome), KeyValue::new("step", step)];
            METRICS.provider_duration.record(start.elapsed().as_secs_f64(), &labels);
        };
        let start = Instant::now();
        let turn = timeout(transport.timeout, turn).await.ok();
        let Some(_turn) = turn.filter(|_| !request.is_late.is_some_and(|is_late| is_late())) else {
            record("shed", start);
            return Err(ProviderError::NotRun("the call could not be sent in time".into()));
        };

        let (start, span) = (Instant::now(), child(|| tracing::info_span!("provider", otel.kind = "client", step)));
        let result = timeout(transport.timeout, self.exchange(request, &pacer).instrument(span))
            .await
            .unwrap_or_else(|_| Err(ProviderError::InDoubt("no answer in time".into())));
        let outcome = match &result {
            Ok(_) => "ok",
            Err(ProviderError::Refused(_)) => "refused",
            Err(ProviderError::InDoubt(_) | ProviderError::NotRun(_)) => "in_doubt",
        };
        record(outcome, start);
        result
    }

    /// Whether there have now been too many in a row.
    fn note_unknown_method(&self) -> bool {
        self.unknown_methods.fetch_add(1, Relaxed) >= UNKNOWN_METHODS_IN_A_ROW - 1
    }

    fn build(&self, Request { path, key, fields, .. }: Request<'_>) -> RequestBuilder {
        let (client, mut url) = (&self.transport.client, self.transport.base.clone());
        url.path_segments_mut().expect("an http URL").pop_if_empty().push("v1").extend(path);
        let request = match key {
            Some(key) => client.request(Method::POST, url).header("idempotency-key", key).form(fields),
            None => client.request(Method::GET, url).query(fields),
        };
        let request = request.header(AUTHORIZATION, &self.bearer).header("stripe-version", API_VERSION);
        self.connected.iter().fold(request, |request, id| request.header("stripe-account", id))
    }

    async fn exchange<T: DeserializeOwned>(&self, request: Request<'_>, pacer: &Pacer) -> Result<T, ProviderError> {
        let broken = |error: reqwest::Error| {
            let kind = if error.is_connect() { ProviderError::NotRun } else { ProviderError::InDoubt };
            kind(anyhow::Error::new(error.without_url()).root_cause().to_string())
        };
        let step = request.step;
        let mut response = self.build(request).send().await.map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)?.filter(|_| body.len() < MAX_ANSWER_BYTES) {
            body.extend(chunk);
        }
        let status = response.status();
        if status == StatusCode::OK {
            if step == "create" {
                self.unknown_methods.store(0, Relaxed);
            }
            return serde_json::from_slice(&body).map_err(|_| ProviderError::InDoubt("an unreadable answer".into()));
        }

        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        let error = serde_json::from_slice::<ErrorBody>(&body).ok();
        let report_account_error = |code: &str| {
            METRICS.provider_account_errors.add(1, &[]);
            let (account, request_id, status) = (&*self.name, header("request-id"), status.as_u16());
            tracing::error!(
                account,
                step,
                status,
                code,
                request_id,
                "the provider refused a call, and not for its card"
            );
        };
        let in_words = format!("HTTP {}", status.as_u16());
        Err(match status {
            // Only the provider's own kind of error is a refusal: a proxy's 404 is not.
            StatusCode::BAD_REQUEST | StatusCode::PAYMENT_REQUIRED | StatusCode::NOT_FOUND => {
                match error.filter(|error| error.is_refusal() && header("stripe-should-retry") != Some("true")) {
                    Some(error) if error.is_about_the_payment() => ProviderError::Refused(error.code()),
                    Some(error) if step == "create" && error.code() == MISSING && !self.note_unknown_method() => {
                        ProviderError::Refused(error.code())
                    }
                    Some(error) => {
                        report_account_error(&error.code());
                        ProviderError::Refused(error.code())
                    }
                    None => ProviderError::InDoubt(in_words),
                }
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                report_account_error(&error.map(|error| error.code()).unwrap_or_default());
                // A 403 may also be a proxy's, about the answer.
                (if status == StatusCode::UNAUTHORIZED { ProviderError::NotRun } else { ProviderError::InDoubt })(
                    in_words,
                )
            }
            StatusCode::TOO_MANY_REQUESTS => {
                METRICS.provider_rate_limits.add(1, &[]);
                pacer.slow_down(header(RETRY_AFTER.as_str()).and_then(|it| it.parse().ok()).map(Duration::from_secs));
                ProviderError::NotRun(in_words)
            }
            // A conflict says nothing of the card, and a 500 may yet take effect.
            _ => ProviderError::InDoubt(in_words),
        })
    }
}
