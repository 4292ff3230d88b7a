//! Creating or importing many orders. Each has its own key, so the cluster is the only record of progress that a second run needs.

use std::{
    hash::{BuildHasher, RandomState},
    pin::pin,
    time::Duration,
};

use anyhow::{bail, ensure};
use futures::{StreamExt, stream};
use homeward_proto::{
    Refusal, json,
    v1::{CreateOrderRequest, CreateOrderResponse, ImportOrderRequest, order_service_client::OrderServiceClient},
};
use homeward_runtime::Authorized;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::{sync::Mutex, time::sleep};
use tonic::Status;

use crate::{
    output::{print, printable},
    remote::{Remote, details_in_words, error_as_json},
};

const AT_ONCE: usize = 64;
const ATTEMPTS: u32 = 5;
const REST_AFTER_NO_ANSWER: Duration = Duration::from_millis(500);
/// Many more than are in flight, so that different keys seldom share one.
const KEY_LOCKS: usize = 4096;

/// A line's number, and its order or why it has none.
pub(super) type Line<T> = (usize, Result<T, Refusal>);

type Client = OrderServiceClient<Authorized>;

/// A request that makes an order. The answers to both kinds have the same fields.
pub(super) trait NewOrder: prost::Name + Clone {
    fn key(&self) -> &str;
    async fn send(self, client: &mut Client) -> Result<CreateOrderResponse, Status>;
}

impl NewOrder for CreateOrderRequest {
    fn key(&self) -> &str {
        &self.idempotency_key
    }

    async fn send(self, client: &mut Client) -> Result<CreateOrderResponse, Status> {
        Ok(client.create_order(self).await?.into_inner())
    }
}

impl NewOrder for ImportOrderRequest {
    fn key(&self) -> &str {
        &self.idempotency_key
    }

    async fn send(self, client: &mut Client) -> Result<CreateOrderResponse, Status> {
        let answer = client.import_order(self).await?.into_inner();
        Ok(CreateOrderResponse { order: answer.order, replayed: answer.replayed, home_region: answer.home_region })
    }
}

#[derive(Default)]
struct Totals {
    created: usize,
    replayed: usize,
    refused: usize,
    unsettled: usize,
}

/// `made` is what to call a line that is no replay.
pub(super) async fn send_all<T: NewOrder>(
    lines: impl Iterator<Item = Line<T>>,
    made: &str,
    remote: &Remote,
) -> anyhow::Result<()> {
    let lines = Vec::from_iter(lines);
    remote.check_understood(lines.iter().flat_map(|(_, request)| request)).await?;
    let client = remote.orders().await?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} orders, {per_sec:0}, {eta} left")?;
    let (bar, mut totals) = (ProgressBar::new(lines.len() as u64).with_style(style), Totals::default());
    // If two lines have one key, the earlier must get there first.
    let (locks, hasher): (Vec<Mutex<()>>, _) = ((0..KEY_LOCKS).map(|_| Mutex::default()).collect(), RandomState::new());
    let create = async |(line, request): Line<T>| match request {
        Err(unreadable) => (line, String::new(), Err(unreadable.into())),
        Ok(request) => {
            let _turn = locks[hasher.hash_one(request.key()) as usize % KEY_LOCKS].lock().await;
            (line, request.key().to_owned(), send_with_retries(client.clone(), request).await)
        }
    };
    let mut outcomes = pin!(stream::iter(lines).map(&create).buffered(AT_ONCE));
    while let Some((line, key, outcome)) = outcomes.next().await {
        let outcome = match outcome.map_err(|status| Refusal::from_status(&status).ok_or(status)) {
            Ok(response) => Ok(response),
            Err(Ok(refusal)) => Err(refusal),
            Err(Err(status)) => {
                bail!("stopped at line {line}, which got no answer: {}; it is safe to run this again", status.message())
            }
        };
        *match &outcome {
            Ok(response) if response.replayed => &mut totals.replayed,
            Ok(_) => &mut totals.created,
            Err(refusal) if refusal.reason().retry_after().is_some() => &mut totals.unsettled,
            Err(_) => &mut totals.refused,
        } += 1;
        let result = if remote.json { as_json(line, &key, &outcome)? } else { in_words(line, &key, made, &outcome) };
        bar.suspend(|| print(result))?;
        bar.inc(1);
    }
    bar.finish_and_clear();
    let Totals { created, replayed, refused, unsettled } = totals;
    eprintln!("{created} {made}, {replayed} replayed, {refused} refused, {unsettled} not settled yet.");
    ensure!(refused + unsettled == 0, "not every line has its order; it is safe to run this again, with the same keys");
    Ok(())
}

async fn send_with_retries(mut client: Client, request: impl NewOrder) -> Result<CreateOrderResponse, Status> {
    let mut attempt = 1;
    loop {
        let status = match request.clone().send(&mut client).await {
            Ok(response) => return Ok(response),
            Err(status) => status,
        };
        match Refusal::from_status(&status).map_or(Some(REST_AFTER_NO_ANSWER), |refusal| refusal.reason().retry_after())
        {
            Some(rest) if attempt < ATTEMPTS => sleep(rest).await,
            _ => return Err(status),
        }
        attempt += 1;
    }
}

fn in_words(line: usize, key: &str, made: &str, outcome: &Result<CreateOrderResponse, Refusal>) -> String {
    let what = match outcome {
        Ok(CreateOrderResponse { order, replayed, home_region }) => {
            // A dry run makes no id.
            let id = order.iter().filter(|order| !order.id.is_empty()).map(|order| format!(" {}", order.id));
            format!("{}{} in {home_region}", if *replayed { "replayed" } else { made }, String::from_iter(id))
        }
        Err(refusal) => refusal.to_string() + &details_in_words(refusal, "; "),
    };
    format!("{line}\t{}\t{}", printable(key), printable(&what))
}

fn as_json(line: usize, key: &str, outcome: &Result<CreateOrderResponse, Refusal>) -> anyhow::Result<String> {
    let mut result = match outcome {
        Ok(response) => json::to_value(response)?,
        Err(refusal) => error_as_json(refusal.reason().name(), refusal),
    };
    (result["line"], result["idempotency_key"]) = (json!(line), json!(key));
    Ok(result.to_string())
}
