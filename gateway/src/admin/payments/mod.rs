//! Looking into orders and their payments.

mod compare;
mod differences;

use homeward_client::{Homes, Parts};
use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{
        Command, FindCommandsRequest, FindCommandsResponse, GetTimelineRequest, GetTimelineResponse,
        ListOpenCommandsRequest, ListOpenCommandsResponse, ReconcileRequest, ReconcileResponse, RefreshPaymentResponse,
        Seen,
    },
    peer::{CommandFilter, ReadTimeline, RefreshOrder, Refreshed, ScanCommandKeys, ScanCommands},
    v1::{KeyState, LookupKeyRequest},
    validation::Faults,
};
use tokio::time::Instant;

pub use self::compare::Comparer;
use super::paging::{gaps_in_words, newest_page};
use crate::orders::holder_of;

const COMMANDS_PER_PAGE: u32 = 100;
const MAX_ORDERS_FOUND: u32 = 20;

pub(super) async fn timeline(
    homes: &Homes,
    request: GetTimelineRequest,
    deadline: Instant,
) -> Result<GetTimelineResponse, Refusal> {
    let GetTimelineRequest { tenant_id, idempotency_key, order_id, client_reference } = request;
    let mut faults = Faults::default();
    let given = [&idempotency_key, &order_id, &client_reference].iter().filter(|name| !name.is_empty()).count();
    faults.unless(given == 1, "order_id", "or idempotency_key or client_reference is required, and only one of them");
    for (field, value) in [("idempotency_key", &idempotency_key), ("client_reference", &client_reference)] {
        if !value.is_empty() {
            faults.identifier("tenant_id", &tenant_id);
            faults.identifier(field, value);
        }
    }
    let id = if order_id.is_empty() { None } else { faults.order_id("order_id", &order_id) };
    faults.finish()?;

    let id = match id {
        Some(id) => id,
        None if idempotency_key.is_empty() => holder_of(homes, &tenant_id, client_reference, deadline).await?,
        None => {
            let slot = Slot::of_key(&tenant_id, &idempotency_key);
            let key = homes
                .call(
                    slot,
                    LookupKeyRequest { tenant_id: tenant_id.clone(), idempotency_key, ..Default::default() },
                    deadline,
                )
                .await?;
            let why = match key.state() {
                KeyState::NotSeen => "no order was created with that key".to_owned(),
                state => format!("that key is {}, and has no order", state.name()),
            };
            key.order_id.parse().map_err(|_| Refusal::new(Reason::OrderNotFound, why))?
        }
    };
    homes.call(id.slot(), ReadTimeline { tenant_id, order_id: id.to_string() }, deadline).await
}

pub(super) async fn find_commands(
    homes: &Homes,
    FindCommandsRequest { tenant_id, idempotency_key }: FindCommandsRequest,
    deadline: Instant,
) -> Result<FindCommandsResponse, Refusal> {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", &tenant_id);
    faults.identifier("idempotency_key", &idempotency_key);
    faults.finish()?;
    let scan = ScanCommandKeys { slots: Vec::new(), tenant_id, idempotency_key, max_orders: MAX_ORDERS_FOUND };
    let scan = |slots| ScanCommandKeys { slots, ..scan.clone() };
    let Parts { answers, gaps } = homes.fan_out(scan, |part| &part.missing, deadline).await?;
    let (order_ids, _) = newest_page(answers.into_iter().flat_map(|part| part.order_ids), MAX_ORDERS_FOUND, |id| id);
    Ok(FindCommandsResponse { order_ids, gaps: gaps_in_words(gaps) })
}

pub(super) async fn list_open(
    homes: &Homes,
    request: &ListOpenCommandsRequest,
    deadline: Instant,
) -> Result<ListOpenCommandsResponse, Refusal> {
    let filter = if request.include_processing { CommandFilter::Open } else { CommandFilter::Unknown };
    let (Parts { answers: commands, gaps }, next_page_token) =
        page(homes, filter, &request.page_token, deadline).await?;
    Ok(ListOpenCommandsResponse { commands, next_page_token, gaps: gaps_in_words(gaps) })
}

/// Commands of the newest orders first, and the token of the next page. No filter matches two commands of one order.
async fn page(
    homes: &Homes,
    filter: CommandFilter,
    token: &str,
    deadline: Instant,
) -> Result<(Parts<Command>, String), Refusal> {
    let mut faults = Faults::default();
    faults.page_token(token);
    faults.finish()?;
    // One more than a page, to learn whether another follows.
    let max_commands = COMMANDS_PER_PAGE + 1;
    let scan = |slots| ScanCommands { slots, before_order_id: token.to_owned(), filter: filter.into(), max_commands };
    let Parts { answers, gaps } = homes.fan_out(scan, |part| &part.missing, deadline).await?;
    let (commands, next) =
        newest_page(answers.into_iter().flat_map(|part| part.commands), COMMANDS_PER_PAGE, order_id_of);
    Ok((Parts { answers: commands, gaps }, next))
}

fn order_id_of(command: &Command) -> &str {
    command.order.as_ref().map_or("", |order| &order.id)
}

/// The audit log's name for the request, and what it asks for.
pub(super) fn in_words(request: &ReconcileRequest) -> (&'static str, String) {
    match &request.sighting {
        None => ("reconcile.check", format!("order {}", request.order_id)),
        Some(sighting) => {
            let unchecked = if sighting.without_provider { ", without the provider" } else { "" };
            let seen = sighting.seen().name().to_lowercase();
            (
                "reconcile.resolve",
                format!(
                    "order {}: intent {} is {seen}{unchecked}: {}",
                    request.order_id, sighting.intent_id, sighting.evidence
                ),
            )
        }
    }
}

pub(super) fn outcome_in_words(done: &ReconcileResponse, asked: String) -> String {
    if done.was_checked == Some(false) { asked + " (unchecked: the provider gave no answer)" } else { asked }
}

pub(super) async fn reconcile(
    homes: &Homes,
    actor: &str,
    request: ReconcileRequest,
    deadline: Instant,
) -> Result<ReconcileResponse, Refusal> {
    let mut faults = Faults::default();
    if let Some(sighting) = &request.sighting {
        faults.identifier("sighting.intent_id", &sighting.intent_id);
        faults.unless(sighting.seen() != Seen::Unspecified, "sighting.seen", "is required");
        faults.unless(!sighting.evidence.trim().is_empty(), "sighting.evidence", "is required");
        faults.remark("sighting.evidence", &sighting.evidence);
    }
    let id = faults.order_id("order_id", &request.order_id);
    homes.call_as(actor, faults.finish_with::<OrderId>(id)?.slot(), request, deadline).await
}

pub(super) async fn refresh(
    homes: &Homes,
    actor: &str,
    order_id: String,
    deadline: Instant,
) -> Result<RefreshPaymentResponse, Refusal> {
    let mut faults = Faults::default();
    let id = faults.order_id("order_id", &order_id);
    let (id, refresh) = (faults.finish_with::<OrderId>(id)?, RefreshOrder { order_id, with_disputes: true });
    match homes.call_as(actor, id.slot(), refresh, deadline).await? {
        Refreshed { order: None, .. } => Err(Refusal::new(Reason::OrderNotFound, format!("there is no order {id}"))),
        Refreshed { order: Some(order), .. } if order.is_busy() => Err(Refusal::new(
            Reason::Processing,
            "a command is open on this order; it is among the payments that are processing or unknown",
        )),
        Refreshed { order, changed } => Ok(RefreshPaymentResponse { order, changed }),
    }
}
