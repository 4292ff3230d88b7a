//! Compares orders with the provider's own records, a page at a time.
//!
//! For each account it reads the intents of the range, and then the earlier ones that had a refund or a dispute in it. Last
//! come the range's orders, for any whose intent those lists did not show as paid.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{StreamExt, TryStreamExt, stream};
use homeward_client::Homes;
use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{ComparePaymentsRequest, ComparePaymentsResponse, Difference},
    levels,
    peer::{CommandFilter, Intent, Intents, Listing, ReadIntents},
    v1::{GetOrderRequest, ListOrdersRequest, Order, OrderStatus},
    validation::Faults,
};
use homeward_runtime::telemetry::counter;
use opentelemetry::metrics::Counter;
use tokio::time::Instant;

use super::{differences, page};
use crate::orders::list::list_orders;

const READS_AT_ONCE: usize = 16;
/// Starts a page token once the provider's lists have been read. Until then, a token is `LISTING:ACCOUNT:CURSOR`.
const ORDERS_NEXT: &str = "orders:";

pub struct Comparer {
    homes: Homes,
    differences: Counter<u64>,
}

#[derive(Clone, Copy)]
struct Range {
    since: SystemTime,
    until: Option<SystemTime>,
}

impl Comparer {
    pub fn new(homes: Homes) -> Self {
        Self {
            homes,
            differences: counter("homeward.reconciliation_differences", "Differences that reports have found"),
        }
    }

    /// For the metric.
    pub fn count(&self, differences: usize) {
        self.differences.add(differences as u64, &[]);
    }

    pub async fn compare(
        &self,
        request: &ComparePaymentsRequest,
        deadline: Instant,
    ) -> Result<ComparePaymentsResponse, Refusal> {
        let mut faults = Faults::default();
        let (since, until) = (faults.time("since", request.since), faults.time("until", request.until));
        faults.unless(request.since.is_some(), "since", "is required");
        faults.unless(since.zip(until).is_none_or(|(since, until)| until > since), "until", "must be after since");
        let since = faults.finish_with(since)?;
        match request.page_token.strip_prefix(ORDERS_NEXT) {
            None => self.check_charges(Range { since, until }, &request.page_token, deadline).await,
            Some(token) => self.check_orders(Range { since, until }, token, deadline).await,
        }
    }

    async fn check_charges(
        &self,
        range: Range,
        token: &str,
        deadline: Instant,
    ) -> Result<ComparePaymentsResponse, Refusal> {
        let read = read_for(range, token)?;
        let mut page = self.ask_provider(read.clone(), deadline).await?;
        let next_page_token = self.token_after(&read, &page);
        page.intents.retain(|intent| intent.is_charged);
        let (ours, others): (Vec<_>, Vec<_>) = page.intents.into_iter().partition(|intent| !intent.order_id.is_empty());
        let count = |intents: &[Intent]| if read.listing() == Listing::Unspecified { intents.len() as u32 } else { 0 };
        let (charges_checked, other_charges) = (count(&ours), count(&others));

        // A command may have moved money between the two reads, so what differs is read once more.
        let suspects = self.differences_of(ours, deadline).await?;
        let mut ids: Vec<_> = suspects.into_iter().map(|difference| difference.intent_id).collect();
        ids.dedup();
        let differences =
            self.differences_of(self.get_intents(ReadIntents { ids, ..read }, deadline).await?, deadline).await?;
        Ok(ComparePaymentsResponse { differences, next_page_token, charges_checked, other_charges, orders_checked: 0 })
    }

    async fn differences_of(&self, charges: Vec<Intent>, deadline: Instant) -> Result<Vec<Difference>, Refusal> {
        let knows_sums = self.homes.level() > levels::FIRST;
        let check = |mut charge: Intent| async move {
            charge.movements.take_if(|_| !knows_sums);
            match self.get_order(&charge.tenant_id, &charge.order_id, deadline).await {
                Err(why) if why.status_of_deleted_order().is_some() => Ok(Vec::new()),
                Ok(None) if knows_sums => {
                    Ok(differences::of_charge(&charge, self.imported_order(&charge, deadline).await?.as_ref()))
                }
                order => order.map(|order| differences::of_charge(&charge, order.as_ref())),
            }
        };
        stream::iter(charges).map(check).buffered(READS_AT_ONCE).try_concat().await
    }

    fn token_after(&self, read: &ReadIntents, page: &Intents) -> String {
        let (listing, account) = (read.listing, &read.account);
        match page.intents.last() {
            // Release 1 knows one account, one list, and the provider's cursor as the token.
            Some(last) if page.more && self.homes.level() == levels::FIRST => last.id.clone(),
            _ if self.homes.level() == levels::FIRST => ORDERS_NEXT.to_owned(),
            _ if page.more => format!("{listing}:{account}:{}", page.cursor),
            _ if read.listing() != Listing::Disputes => format!("{}:{account}:", listing + 1),
            _ if !page.next_account.is_empty() => format!("0:{}:", page.next_account),
            _ => ORDERS_NEXT.to_owned(),
        }
    }

    async fn check_orders(
        &self,
        range: Range,
        token: &str,
        deadline: Instant,
    ) -> Result<ComparePaymentsResponse, Refusal> {
        // Ids sort by time, so the least id of the range's end is where its orders begin.
        let first = range.until.map(|until| OrderId::in_sequence(Slot::FIRST, until, 0).to_string());
        let token = first.as_deref().filter(|_| token.is_empty()).unwrap_or(token);
        let (parts, next) = page(&self.homes, CommandFilter::Placed, token, deadline).await?;
        let is_recent = |id: &str| id.parse::<OrderId>().is_ok_and(|id| id.create_time() >= range.since);
        let mut by_account = BTreeMap::<_, Vec<Order>>::new();
        for order in parts.whole()?.into_iter().filter_map(|command| command.order) {
            if is_recent(&order.id) && !order.provider_reference.is_empty() {
                by_account.entry(order.provider_account.clone()).or_default().push(order);
            }
        }

        let next_page_token = if is_recent(&next) { format!("{ORDERS_NEXT}{next}") } else { String::new() };
        let mut response = ComparePaymentsResponse { next_page_token, ..Default::default() };
        for (account, orders) in by_account {
            let ids = orders.iter().map(|order| order.provider_reference.clone()).collect();
            let intents = self.get_intents(ReadIntents { ids, account, ..Default::default() }, deadline).await?;
            response.orders_checked += orders.len() as u32;
            for order in orders {
                let intent = intents.iter().find(|intent| intent.id == order.provider_reference);
                if differences::of_order(&order, intent).is_some() {
                    // It may have been cancelled since it was read.
                    let order = self.get_order(&order.tenant_id, &order.id, deadline).await?.unwrap_or(order);
                    response.differences.extend(differences::of_order(&order, intent));
                }
            }
        }
        Ok(response)
    }

    async fn get_intents(&self, read: ReadIntents, deadline: Instant) -> Result<Vec<Intent>, Refusal> {
        if read.ids.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.ask_provider(read, deadline).await?.intents)
    }

    /// `None` if the order is missing, or had failed and was then deleted. Any other deleted order is an error.
    async fn get_order(&self, tenant: &str, id: &str, deadline: Instant) -> Result<Option<Order>, Refusal> {
        let Some(id) = id.parse::<OrderId>().ok().filter(|_| !tenant.contains('\0')) else { return Ok(None) };
        let get = GetOrderRequest { tenant_id: tenant.to_owned(), order_id: id.to_string(), ..Default::default() };
        match self.homes.call(id.slot(), get, deadline).await {
            Err(why) if why.status_of_deleted_order().is_some_and(|status| status != OrderStatus::Failed) => Err(why),
            Err(why) if why.reason() == Reason::OrderNotFound => Ok(None),
            found => found.map(|found| found.order),
        }
    }

    /// An order that was imported from another cluster has a new id, which its charge does not name.
    async fn imported_order(&self, charge: &Intent, deadline: Instant) -> Result<Option<Order>, Refusal> {
        let (tenant_id, provider_reference) = (charge.tenant_id.clone(), charge.id.clone());
        let request = ListOrdersRequest { tenant_id, provider_reference, ..Default::default() };
        match list_orders(&self.homes, &request, deadline).await {
            Err(why) if matches!(why.reason(), Reason::InvalidRequest | Reason::UpgradePending) => Ok(None),
            page => Ok(page?.orders.pop()),
        }
    }

    /// Through the nearest region that answers.
    async fn ask_provider(&self, read: ReadIntents, deadline: Instant) -> Result<Intents, Refusal> {
        let nearest =
            self.homes.regions().into_iter().filter_map(|region| Some((region.round_trip()?, region.name))).min();
        self.homes.call_region(&nearest.ok_or_else(|| self.homes.no_cluster())?.1, read, deadline).await
    }
}

fn read_for(range: Range, token: &str) -> Result<ReadIntents, Refusal> {
    let (listing, account, cursor) = match token.splitn(3, ':').collect::<Vec<_>>()[..] {
        [listing, account, cursor] => {
            (listing.parse().ok().filter(|&it| Listing::try_from(it).is_ok()), account, cursor)
        }
        _ => (Some(0), "", token),
    };
    let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    Ok(ReadIntents {
        ids: Vec::new(),
        created_since: seconds(range.since),
        // The provider's times are whole seconds.
        created_before: range.until.map_or(0, |until| seconds(until + Duration::from_millis(999))),
        starting_after: cursor.to_owned(),
        account: account.to_owned(),
        listing: listing
            .ok_or_else(|| Refusal::invalid("page_token", "must be the next_page_token of an earlier page"))?,
    })
}
