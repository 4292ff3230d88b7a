//! Stripe's PaymentIntents API. It carries requests, and translates the answers into the words of `domain::payment`.

mod objects;

use std::time::Duration;

use anyhow::{Context, ensure};
use homeward_proto::v1::{Order, Payment};
use homeward_runtime::{is_loopback, telemetry::child};
use opentelemetry::KeyValue;
use reqwest::{
    Client, Method, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    redirect::Policy,
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tracing::Instrument;

use self::objects::{CANCEL_TAG, ErrorBody, Intent, ORDER_TAG, Page, Refund, TENANT_TAG};
use crate::{
    domain::payment::{self, ProviderError},
    metrics::METRICS,
    settings::PaymentSettings,
};

const API_VERSION: &str = "2024-06-20";
const MAX_ANSWER_BYTES: usize = 4 << 20;

pub(crate) struct Stripe {
    client: Client,
    base: Url,
    calls: Semaphore,
    timeout: Duration,
    off_session: bool,
}

/// One request. A change carries its idempotency key.
struct Request<'a> {
    step: &'static str,
    path: &'a [&'a str],
    key: Option<String>,
    fields: &'a [(&'a str, &'a str)],
}

impl Stripe {
    /// `None` if no secret is set, and so no payments are made.
    pub(crate) fn new(settings: &PaymentSettings) -> anyhow::Result<Option<Self>> {
        let Some(secret) = &settings.payments_secret else { return Ok(None) };
        let base = Url::parse(&settings.payments_url).context("`payments_url` is not a URL")?;
        let is_local = base.host_str().is_some_and(is_loopback);
        ensure!(
            base.scheme() == "https" || (base.scheme() == "http" && is_local),
            "`payments_url` must be https, or on loopback"
        );
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", secret.trim()))
            .context("`payments_secret` is not one line of text")?;
        bearer.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, bearer)]);
        headers.insert("stripe-version", HeaderValue::from_static(API_VERSION));
        let client = Client::builder().default_headers(headers).redirect(Policy::none());
        Ok(Some(Self {
            client: if is_local { client.no_proxy() } else { client }.build()?,
            base,
            calls: Semaphore::new(settings.payments_max_calls.get().into()),
            timeout: settings.payments_timeout,
            off_session: settings.payments_off_session,
        }))
    }

    /// Unconfirmed, so one too many is harmless.
    pub(crate) async fn create_intent(
        &self,
        order: &Order,
        payment: &Payment,
        attempt: u32,
    ) -> Result<Intent, ProviderError> {
        let (amount, currency) = (order.total_minor.to_string(), order.currency.to_lowercase());
        let (order_tag, tenant_tag) = (format!("metadata[{ORDER_TAG}]"), format!("metadata[{TENANT_TAG}]"));
        let mut fields = vec![
            ("amount", &*amount),
            ("currency", &currency),
            ("payment_method", &payment.payment_method),
            // Other types may redirect the customer, who is not here.
            ("payment_method_types[]", "card"),
            (&order_tag, &order.id),
            (&tenant_tag, &order.tenant_id),
        ];
        fields.extend((!payment.provider_customer.is_empty()).then_some(("customer", &*payment.provider_customer)));
        self.send(Request {
            step: "create",
            path: &["payment_intents"],
            key: key(order, "create", attempt),
            fields: &fields,
        })
        .await
    }

    pub(crate) async fn confirm_intent(&self, order: &Order, attempt: u32) -> Result<Intent, ProviderError> {
        let path = &["payment_intents", &order.provider_reference, "confirm"];
        let fields: &[_] = if self.off_session { &[("off_session", "true")] } else { &[] };
        self.send(Request { step: "confirm", path, key: key(order, "confirm", attempt), fields }).await
    }

    pub(crate) async fn cancel_intent(&self, order: &Order, attempt: u32) -> Result<Intent, ProviderError> {
        let path = &["payment_intents", &order.provider_reference, "cancel"];
        self.send(Request { step: "cancel", path, key: key(order, "cancel", attempt), fields: &[] }).await
    }

    pub(crate) async fn get_intent(&self, id: &str) -> Result<Intent, ProviderError> {
        self.send(Request { step: "get", path: &["payment_intents", id], key: None, fields: &[] }).await
    }

    /// Newest first.
    pub(crate) async fn list_intents(
        &self,
        created_since: i64,
        starting_after: &str,
    ) -> Result<Page<Intent>, ProviderError> {
        let since = created_since.to_string();
        let mut fields = vec![("limit", "100"), ("created[gte]", &since)];
        fields.extend((!starting_after.is_empty()).then_some(("starting_after", starting_after)));
        self.send(Request { step: "list", path: &["payment_intents"], key: None, fields: &fields }).await
    }

    /// Refunds all that is left, so that a second one finds nothing to refund.
    pub(crate) async fn refund(
        &self,
        order: &Order,
        cancel_version: i64,
        attempt: u32,
    ) -> Result<Refund, ProviderError> {
        let (tag, version) = (format!("metadata[{CANCEL_TAG}]"), cancel_version.to_string());
        let fields = &[("payment_intent", &*order.provider_reference), (&tag, &version)];
        self.send(Request {
            step: "refund",
            path: &["refunds"],
            key: key(order, &format!("refund-{version}"), attempt),
            fields,
        })
        .await
    }

    pub(crate) async fn list_refunds(
        &self,
        order: &Order,
        cancel_version: i64,
    ) -> Result<Vec<payment::Refund>, ProviderError> {
        let fields = &[("payment_intent", &*order.provider_reference), ("limit", "100")];
        let page: Page<Refund> =
            self.send(Request { step: "list_refunds", path: &["refunds"], key: None, fields }).await?;
        if page.has_more {
            Err(ProviderError::InDoubt("the intent has over 100 refunds".into()))
        } else {
            Ok(page.data.into_iter().map(|refund| refund.seen_by_cancel(cancel_version)).collect())
        }
    }

    async fn send<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T, ProviderError> {
        let (start, step) = (Instant::now(), request.step);
        let exchange =
            self.exchange(request).instrument(child(|| tracing::info_span!("provider", otel.kind = "client", step)));
        let result = timeout(self.timeout, exchange)
            .await
            .unwrap_or_else(|_| Err(ProviderError::InDoubt("no answer in time".into())));
        let outcome = match &result {
            Ok(_) => "ok",
            Err(ProviderError::Refused(_)) => "refused",
            Err(ProviderError::InDoubt(_) | ProviderError::NotRun(_)) => "in_doubt",
        };
        METRICS
            .provider_duration
            .record(start.elapsed().as_secs_f64(), &[KeyValue::new("outcome", outcome), KeyValue::new("step", step)]);
        result
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        Request { path, key, fields, .. }: Request<'_>,
    ) -> Result<T, ProviderError> {
        let broken = |error: reqwest::Error| {
            let kind = if error.is_connect() { ProviderError::NotRun } else { ProviderError::InDoubt };
            kind(anyhow::Error::new(error.without_url()).root_cause().to_string())
        };
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an http URL").pop_if_empty().push("v1").extend(path);
        let request = match key {
            Some(key) => self.client.request(Method::POST, url).header("idempotency-key", key).form(fields),
            None => self.client.request(Method::GET, url).query(fields),
        };
        let _turn = self.calls.acquire().await;
        let mut response = request.send().await.map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)?.filter(|_| body.len() < MAX_ANSWER_BYTES) {
            body.extend(chunk);
        }

        let status = response.status();
        let is_passing = response.headers().get("stripe-should-retry").is_some_and(|advice| advice == "true");
        let in_doubt = || ProviderError::InDoubt(format!("HTTP {}", status.as_u16()));
        match status {
            StatusCode::OK => {
                serde_json::from_slice(&body).map_err(|_| ProviderError::InDoubt("an unreadable answer".into()))
            }
            // Only the provider's own kind of error is a refusal: a proxy's 404 is not.
            StatusCode::BAD_REQUEST | StatusCode::PAYMENT_REQUIRED | StatusCode::NOT_FOUND if !is_passing => {
                let code = serde_json::from_slice::<ErrorBody>(&body).ok().and_then(ErrorBody::refusal_code);
                Err(code.map_or_else(in_doubt, ProviderError::Refused))
            }
            StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => {
                Err(ProviderError::NotRun(format!("HTTP {}", status.as_u16())))
            }
            // A conflict says nothing of the card, and a 500 may yet take effect.
            _ => Err(in_doubt()),
        }
    }
}

/// The attempt is part of the key, because the provider replays a 500 for a day.
fn key(order: &Order, step: &str, attempt: u32) -> Option<String> {
    Some(format!("{}:{step}:{attempt}", order.id))
}
