//! The requests that follow the provider and audit it. None changes anything.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use homeward_placement::OrderId;
use homeward_proto::{
    peer::{self, Intents, Listing, Movements, ReadIntents},
    v1::{DisputeState, Order},
};

use super::{
    Account,
    objects::{Dispute, EVENT_TYPES, Event, Expandable, Intent, MISSING, OfIntent, Page, Refund},
    steps::WITH_CHARGE,
    transport::Request,
};
use crate::{
    domain::{
        lifecycle::news::News,
        payment::{self, IntentState, Maker, ProviderError, RefundState},
    },
    store::provider_events::Hint,
};

const FULL_PAGE: (&str, &str) = ("limit", "100");
const READS_AT_ONCE: usize = 4;

type Answer<T> = Result<T, ProviderError>;

impl Account {
    pub(crate) async fn news_of(&self, order: &Order, with_disputes: bool) -> Answer<News> {
        let intent = self.get(&order.provider_reference).await?;
        let mut news = News::default();
        if intent.state() == IntentState::Charged {
            let captured = intent.amount_received.or(Some(order.captured_minor).filter(|&known| known > 0));
            news.refunds = self.list_refunds("", &intent.id, intent.amount - captured.unwrap_or(intent.amount)).await?;
            if with_disputes || intent.charge().is_some_and(|charge| charge.disputed) {
                news.dispute = self.dispute_of(&intent.id).await?;
            }
        }
        Ok(News { intent: intent.into(), ..news })
    }

    /// `None` if Homeward did not make the intent.
    pub(crate) async fn order_of(&self, intent_id: &str) -> Answer<Option<OrderId>> {
        Ok(self.find(intent_id).await?.and_then(|intent| intent.metadata.order_id()))
    }

    /// Newest first. With the cursor of the next page, which is empty after the last.
    pub(crate) async fn list_events(&self, since: u64, cursor: &str) -> Answer<(Vec<Hint>, String)> {
        let since = since.to_string();
        let mut fields = vec![FULL_PAGE, ("created[gte]", &since)];
        fields.extend(EVENT_TYPES.map(|kind| ("types[]", kind)));
        let page: Page<Event> = match self.page(("", "list_events"), "events", fields.clone(), cursor).await {
            // The cursor's own event has expired.
            Err(ProviderError::Refused(_)) if !cursor.is_empty() => {
                self.page(("", "list_events"), "events", fields, "").await
            }
            page => page,
        }?;
        let cursor = page.data.last().filter(|_| page.has_more).map(|last| last.id.clone()).unwrap_or_default();
        Ok((page.data.into_iter().filter_map(Event::into_hint).collect(), cursor))
    }

    /// All of an intent's, oldest first. `uncaptured_minor` is the part of its hold that was released.
    pub(super) async fn list_refunds(
        &self,
        tenant: &str,
        intent_id: &str,
        uncaptured_minor: i64,
    ) -> Answer<Vec<payment::Refund>> {
        let fields = vec![("payment_intent", intent_id), FULL_PAGE];
        let page: Page<Refund> = self.page((tenant, "list_refunds"), "refunds", fields, "").await?;
        if page.has_more {
            return Err(ProviderError::InDoubt("the intent has over 100 refunds".into()));
        }
        let mut refunds: Vec<payment::Refund> = page.data.into_iter().rev().map(Into::into).collect();
        // At this API version, a partial capture shows the part that it released as a refund.
        let is_release = |it: &payment::Refund| it.maker == Maker::Other && it.amount_minor == uncaptured_minor;
        if let Some(release) = refunds.iter().position(is_release) {
            refunds.remove(release);
        }
        Ok(refunds)
    }

    /// A page of intents for a report.
    pub(crate) async fn list(&self, read: &ReadIntents) -> Answer<Intents> {
        let [since, before] = [read.created_since, read.created_before].map(|time| time.to_string());
        let mut range = vec![FULL_PAGE, ("created[gte]", &since)];
        range.extend((read.created_before > 0).then_some(("created[lt]", &*before)));
        let (step, path) = match read.listing() {
            Listing::Unspecified => {
                let Page { data, has_more } = self.list_intents(range, &read.starting_after).await?;
                let cursor = data.last().map(|last| last.id.clone()).unwrap_or_default();
                return Ok(Intents { cursor, more: has_more, ..self.describe(data, false).await? });
            }
            Listing::Refunds => ("list_refunds", "refunds"),
            Listing::Disputes => ("list_disputes", "disputes"),
        };
        range.push(("expand[]", "data.payment_intent.latest_charge"));
        let Page::<OfIntent> { data, has_more } = self.page(("", step), path, range, &read.starting_after).await?;
        let (cursor, mut intents) = (data.last().map(|last| last.id.clone()).unwrap_or_default(), Vec::new());
        for intent in data.into_iter().filter_map(|object| object.payment_intent) {
            intents.extend(match intent {
                Expandable::Object(intent) => Some(intent),
                Expandable::Id(id) => self.find(&id).await?,
            });
        }
        // The list of intents has shown the others' refunds. Their charges need not show an inquiry.
        let (mut seen, with_disputes) = (HashSet::new(), read.listing() == Listing::Disputes);
        intents
            .retain(|intent| (with_disputes || intent.created < read.created_since) && seen.insert(intent.id.clone()));
        Ok(Intents { cursor, more: has_more, ..self.describe(intents, with_disputes).await? })
    }

    /// `ids` are of orders that were placed close together, newest first, so one page of the list has many of them.
    pub(crate) async fn get_all(&self, mut ids: Vec<String>, with_disputes: bool) -> Answer<Intents> {
        let (mut found, mut is_list_worth_it) = (Vec::new(), true);
        ids.reverse();
        while let Some(id) = ids.pop_if(|_| is_list_worth_it) {
            let Some(intent) = self.find(&id).await? else { continue };
            found.push(intent);
            if ids.len() > READS_AT_ONCE {
                let mut older = self.list_intents(vec![FULL_PAGE], &id).await?.data;
                older.retain(|intent| ids.contains(&intent.id));
                ids.retain(|id| older.iter().all(|intent| intent.id != *id));
                is_list_worth_it = older.len() > 1;
                found.extend(older);
            }
        }
        let rest = stream::iter(ids).map(|id| async move { self.find(&id).await }).buffered(READS_AT_ONCE);
        found.extend(rest.try_collect::<Vec<_>>().await?.into_iter().flatten());
        self.describe(found, with_disputes).await
    }

    async fn describe(&self, intents: Vec<Intent>, with_disputes: bool) -> Answer<Intents> {
        let describe = |intent: Intent| async move {
            let movements = Some(self.movements_of(&intent, with_disputes).await?);
            Ok(peer::Intent { movements, ..intent.into() })
        };
        let intents = stream::iter(intents).map(describe).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(Intents { intents, ..Intents::default() })
    }

    async fn movements_of(&self, intent: &Intent, with_disputes: bool) -> Answer<Movements> {
        let mut movements = Movements { is_held: intent.state() == IntentState::Authorised, ..Movements::default() };
        if intent.state() != IntentState::Charged || intent.metadata.order_id().is_none() {
            return Ok(movements);
        }
        movements.captured_minor = intent.amount_received.unwrap_or(intent.amount);
        let uncaptured = intent.amount - movements.captured_minor;
        movements.refunded_minor = match intent.charge() {
            Some(charge) => (charge.amount_refunded - uncaptured).max(0),
            None => {
                let refunds = self.list_refunds("", &intent.id, uncaptured).await?;
                refunds.iter().filter(|it| it.state != RefundState::Failed).map(|it| it.amount_minor).sum()
            }
        };
        if with_disputes || intent.charge().is_some_and(|charge| charge.disputed) {
            movements.set_dispute_state(self.dispute_of(&intent.id).await?);
        }
        Ok(movements)
    }

    async fn dispute_of(&self, intent_id: &str) -> Answer<DisputeState> {
        let page: Page<Dispute> =
            self.page(("", "list_disputes"), "disputes", vec![("payment_intent", intent_id)], "").await?;
        Ok(page.data.first().map(Dispute::state).unwrap_or_default())
    }

    async fn list_intents(&self, mut fields: Vec<(&str, &str)>, cursor: &str) -> Answer<Page<Intent>> {
        fields.push(("expand[]", "data.latest_charge"));
        self.page(("", "list"), "payment_intents", fields, cursor).await
    }

    async fn page<'a, T: serde::de::DeserializeOwned>(
        &self,
        (tenant, step): (&str, &'static str),
        path: &str,
        mut fields: Vec<(&'a str, &'a str)>,
        cursor: &'a str,
    ) -> Answer<Page<T>> {
        fields.extend((!cursor.is_empty()).then_some(("starting_after", cursor)));
        self.send(Request { tenant, step, path: &[path], fields: &fields, ..Request::default() }).await
    }

    async fn get(&self, id: &str) -> Answer<Intent> {
        self.send(Request { step: "get", path: &["payment_intents", id], fields: &[WITH_CHARGE], ..Request::default() })
            .await
    }

    async fn find(&self, id: &str) -> Answer<Option<Intent>> {
        match self.get(id).await {
            Err(ProviderError::Refused(code)) if code == MISSING => Ok(None),
            found => found.map(Some),
        }
    }
}
