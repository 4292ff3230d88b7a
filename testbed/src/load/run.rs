//! What the callers of one run share: the schedule, the connections and the record. Every call is made here.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use homeward_proto::{
    Refusal,
    v1::{
        CancelOrderRequest, CapturePaymentRequest, CreateOrderRequest, GetOrderRequest, LineItem, MintKeysRequest,
        OrderStatus, RefundOrderRequest, UpdateOrderStatusRequest,
    },
};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};
use uuid::Uuid;

use super::{
    LoadOptions, Record,
    answer::{Answer, Failure, Intent, Success},
    entrances::{ANSWER_WITHIN, Entrance, Entrances, answer_within},
    http_client::HttpClient,
    http_orders::HttpOrders,
    record::KeyNumber,
    stamp::Stamp,
    terms::{Change, Terms},
};

const KEYS_PER_MINT: i32 = 50;

pub(super) struct Run {
    pub(super) options: LoadOptions,
    pub(super) entrances: Entrances,
    pub(super) stop: CancellationToken,
    pub(super) record: Mutex<Record>,
    pub(super) start: Instant,
    stamp: Stamp,
    /// If orders are created by HTTP.
    http: Option<HttpOrders>,
    /// The customers' browser.
    browser: reqwest::Client,
    turns_taken: AtomicU64,
}

pub(super) struct Key {
    pub(super) number: KeyNumber,
    pub(super) text: String,
}

/// The right to start one order.
pub(super) struct Turn {
    pub(super) router: Entrance,
    /// At a fixed rate this may be long past. Latency counts from it, so that a stall cannot hide.
    pub(super) due: Instant,
}

impl Run {
    pub(super) fn new(
        options: LoadOptions,
        entrances: Entrances,
        http: Option<HttpClient>,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        let browser = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(ANSWER_WITHIN).build()?;
        let http = http.map(|client| HttpOrders::new(client, &entrances, &options.tenant)).transpose()?;
        let stamp = Stamp::for_new_run();
        let record = Mutex::new(Record::new(
            options.tenant.clone(),
            stamp.clone(),
            Terms::of(&options),
            entrances.names.clone(),
        ));
        Ok(Self {
            options,
            entrances,
            stop,
            record,
            start: Instant::now(),
            stamp,
            http,
            browser,
            turns_taken: AtomicU64::new(0),
        })
    }

    /// `None` once the load has stopped.
    pub(super) async fn next_turn(&self) -> Option<Turn> {
        let number = self.turns_taken.fetch_add(1, Ordering::Relaxed);
        let router = self.entrances.router(number as usize);
        let Some(rate) = self.options.rate else {
            return (!self.stop.is_cancelled()).then(|| Turn { router, due: Instant::now() });
        };
        let due = self.start + Duration::from_secs(number) / rate.get();
        self.stop.run_until_cancelled(sleep_until(due)).await?;
        self.options.duration.is_none_or(|duration| due - self.start < duration).then_some(Turn { router, due })
    }

    pub(super) async fn create(
        &self,
        key: &Key,
        intent: Intent,
        entrance: Entrance,
        deadline: Option<Duration>,
    ) -> Result<Success, Failure> {
        let terms = Terms::of(&self.options);
        let quantity = if intent == Intent::ChangedPayload { 3 } else { 2 };
        let request = CreateOrderRequest {
            tenant_id: self.options.tenant.clone(),
            idempotency_key: key.text.clone(),
            customer_id: self.stamp.customer_id(key.number),
            currency: "USD".into(),
            items: vec![LineItem { sku: "tea".into(), quantity, unit_price_minor: 450 }],
            payment: terms.payment(key.number),
            client_reference: terms
                .reference(key.number)
                .map(|number| self.stamp.customer_id(number))
                .unwrap_or_default(),
            ..CreateOrderRequest::default()
        };
        let sent = Instant::now();
        let answer = match &self.http {
            Some(http) => Box::pin(http.create(request, entrance, deadline.unwrap_or(ANSWER_WITHIN))).await,
            None => self.create_by_grpc(request, entrance, deadline).await,
        };
        let refusal = answer.as_ref().err().and_then(Refusal::from_status);
        let outcome = self.write_down(key.number, intent, entrance, sent, Success::of_create(answer));
        if let Some(url) = refusal.as_ref().and_then(|refusal| refusal.details.get("redirect_url")) {
            let choice = [("outcome", if terms.passes_challenge(key.number) { "passed" } else { "failed" })];
            // If this fails, or a racing call came first, the next answer tells.
            let _ = self.browser.post(url).form(&choice).send().await;
        }
        outcome
    }

    async fn create_by_grpc(
        &self,
        request: CreateOrderRequest,
        entrance: Entrance,
        deadline: Option<Duration>,
    ) -> Result<Success, Status> {
        let (mut request, mut client) = (Request::new(request), self.entrances.client(entrance));
        if let Some(deadline) = deadline {
            request.set_timeout(deadline);
        }
        answer_within(deadline.unwrap_or(ANSWER_WITHIN), client.create_order(request)).await.map(Success::of_message)
    }

    pub(super) async fn read(&self, key: KeyNumber, order_id: Uuid, entrance: Entrance) -> Result<Success, Failure> {
        let (tenant_id, order_id) = (self.options.tenant.clone(), order_id.to_string());
        let request = GetOrderRequest { tenant_id, order_id, ..GetOrderRequest::default() };
        let (sent, mut client) = (Instant::now(), self.entrances.client(entrance));
        let answer = answer_within(ANSWER_WITHIN, client.get_order(request)).await.map_err(Failure::from);
        let found = answer.map(|found| found.order.and_then(|order| order.id.parse().ok()).unwrap_or_default());
        self.write_down(key, Intent::Read, entrance, sent, found.map(|id| Success::Found { id }))
    }

    pub(super) async fn change(
        &self,
        key: KeyNumber,
        id: Uuid,
        change: Change,
        entrance: Entrance,
    ) -> Result<Success, Failure> {
        let (tenant_id, order_id, idempotency_key) =
            (self.options.tenant.clone(), id.to_string(), format!("{change:?}"));
        let (sent, mut client, text) = (Instant::now(), self.entrances.client(entrance), String::new());
        let answer = match change {
            Change::Status(OrderStatus::Cancelled) => {
                let request = CancelOrderRequest { tenant_id, idempotency_key, order_id, reason: text };
                answer_within(ANSWER_WITHIN, client.cancel_order(request)).await.map(|answer| answer.order)
            }
            Change::Status(status) => {
                let status = status.into();
                let request = UpdateOrderStatusRequest { tenant_id, idempotency_key, order_id, status, tracking: text };
                answer_within(ANSWER_WITHIN, client.update_order_status(request)).await.map(|answer| answer.order)
            }
            Change::Capture(amount) => {
                let request =
                    CapturePaymentRequest { tenant_id, idempotency_key, order_id, amount_minor: Some(amount) };
                answer_within(ANSWER_WITHIN, client.capture_payment(request)).await.map(|answer| answer.order)
            }
            Change::Refund(amount_minor) => {
                let request = RefundOrderRequest { tenant_id, idempotency_key, order_id, amount_minor, reason: text };
                answer_within(ANSWER_WITHIN, client.refund_order(request)).await.map(|answer| answer.order)
            }
        };
        let intent = if let Change::Refund(amount) = change { Intent::Refund(amount as u16) } else { Intent::Change };
        let changed = answer.map(|order| Success::Changed { id, version: order.unwrap_or_default().version });
        self.write_down(key, intent, entrance, sent, changed.map_err(Failure::from))
    }

    /// Each key comes with the router that minted it, which is the nearest to its home.
    pub(super) async fn mint(&self, router: Entrance) -> Result<Vec<(String, Entrance)>, Failure> {
        let tenant_id = self.options.tenant.clone();
        let request = MintKeysRequest { tenant_id, count: KEYS_PER_MINT, ..MintKeysRequest::default() };
        let minted = answer_within(ANSWER_WITHIN, self.entrances.client(router).mint_keys(request)).await;
        let minted = minted.map_err(Failure::from);
        self.record.lock().tally.count_call(Intent::Mint, minted.as_ref().err().copied());
        Ok(minted?.keys.into_iter().map(|key| (key, router)).collect())
    }

    fn write_down(
        &self,
        key: KeyNumber,
        intent: Intent,
        entrance: Entrance,
        sent: Instant,
        outcome: Result<Success, Failure>,
    ) -> Result<Success, Failure> {
        let [sent_ms, answered_ms] = [sent, Instant::now()].map(|time| (time - self.start).as_millis() as u32);
        self.record.lock().add_answer(Answer { key, intent, entrance, sent_ms, answered_ms, outcome });
        outcome
    }
}
