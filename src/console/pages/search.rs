//! One box for a key, an order id, a reference, a customer or a payment.

use homeward_placement::OrderId;
use homeward_proto::{
    admin::{FindCommandsRequest, GetTimelineRequest, GetTimelineResponse},
    v1::{ListOrdersRequest, ListOrdersResponse},
};
use maud::{Markup, html};
use tonic::{Code, Response, Status};

use super::{Page, order};
use crate::{
    console::{
        form::Form,
        html::{cells, id_link, next_page, state, table, when},
        operator::Operator,
        problem::Problem,
    },
    order::money,
};

const ID_LENGTH: usize = 36;

/// Each result is under the reading of the text that found it.
#[derive(Default)]
struct Findings {
    orders: Vec<(&'static str, GetTimelineResponse)>,
    lists: Vec<(&'static str, ListOrdersResponse)>,
    /// The orders on which the text was a command's key, if there are several.
    commanded: Vec<String>,
    /// Why something may have been missed.
    doubts: Vec<String>,
}

pub(super) async fn show(operator: Operator, form: Form) -> Page {
    let (text, tenant) = (form.text("q"), operator.tenant_or_own(form.text("tenant")));
    let form = form.with("tenant", &tenant);
    let mut found = Findings::default();
    // The same text may be one order's key and another's reference, so every reading is tried.
    if text.parse::<OrderId>().is_ok() {
        found.note_order("an order id", order::find(&operator, &text).await);
    }
    if !text.is_empty() && !tenant.is_empty() {
        found.search_tenant(&operator, &tenant, &text, form.text("page")).await;
    }
    // The keys of commands have no index, so they are the last resort.
    let could_search_commands = !text.is_empty() && !tenant.is_empty();
    let searches_commands = could_search_commands && (found.is_empty() || form.has("commands"));
    if searches_commands {
        let request = FindCommandsRequest { tenant_id: tenant.clone(), idempotency_key: text.clone() };
        found.search_commands(&operator, request).await;
    }
    let content = html! {
        form.card.row role="search" action="/search" {
            (form.field("q", "Key, order id, reference, customer or provider reference").wide().required())
            (form.field("tenant", "Tenant").focused_if(found.is_empty() && tenant.is_empty() && !resembles_an_id(&text)))
            button.primary { "Search" }
        }
        @if could_search_commands && !searches_commands {
            p { a href={ "/search?commands=true&" (form.query(&["q", "tenant"])) } { "Also search the keys of cancels, refunds and other commands" } }
        }
        @for doubt in &found.doubts { p.notice.warn { (doubt) } }
        @if found.is_empty() && !text.is_empty() { p.empty { (advice(&text, &tenant, found.doubts.is_empty())) } }
        @for (reading, timeline) in &found.orders {
            h2 { "Found as " (reading) @if let Some(order) = &timeline.order { (id_link("orders", &order.id)) } }
            (order::whole(timeline))
        }
        @if !found.commanded.is_empty() {
            section.card {
                h2 { "Found as the key of a command on several orders" }
                (table(["Order, newest first (20 at most)"], &found.commanded, "", |id| cells![id_link("orders", id)]))
            }
        }
        @for (reading, page) in &found.lists { (orders(reading, page, &form)) }
    };
    Ok(operator.page("Search", content))
}

impl Findings {
    fn is_empty(&self) -> bool {
        self.orders.is_empty() && self.lists.is_empty() && self.commanded.is_empty()
    }

    async fn search_tenant(&mut self, operator: &Operator, tenant: &str, text: &str, page_token: String) {
        let (tenant_id, text) = (|| tenant.to_owned(), || text.to_owned());
        let one = || GetTimelineRequest { tenant_id: tenant_id(), ..Default::default() };
        for (reading, request) in [
            ("a key", GetTimelineRequest { idempotency_key: text(), ..one() }),
            ("a reference", GetTimelineRequest { client_reference: text(), ..one() }),
        ] {
            self.note_order(reading, operator.admin().get_timeline(request).await.map(Response::into_inner));
        }
        if operator.status.permissions.is_none() {
            // It would drop the filter, and list every order.
            return self.doubt(
                "The server that answers runs release 1, which cannot search by customer or payment.".to_owned(),
            );
        }
        let many = || ListOrdersRequest { tenant_id: tenant_id(), allow_partial: true, ..Default::default() };
        for (reading, request) in [
            ("a provider reference", ListOrdersRequest { provider_reference: text(), ..many() }),
            ("a customer", ListOrdersRequest { customer_id: text(), page_token, ..many() }),
        ] {
            let Some(page) =
                self.answer(reading, operator.orders().list_orders(request).await.map(Response::into_inner))
            else {
                continue;
            };
            page.unreachable.iter().for_each(|region| {
                self.doubt(format!("Region {region} did not answer, so some orders may be missing."))
            });
            self.lists.extend((!page.orders.is_empty()).then_some((reading, page)));
        }
    }

    async fn search_commands(&mut self, operator: &Operator, request: FindCommandsRequest) {
        const READING: &str = "the key of a command";
        let found = operator.admin().find_commands(request).await.map(Response::into_inner);
        let Some(found) = self.answer(READING, found) else { return };
        found.gaps.iter().for_each(|gap| self.doubt(format!("Some commands were not searched: {gap}")));
        match &found.order_ids[..] {
            [only] => self.note_order(READING, order::find(operator, only).await),
            _ => self.commanded = found.order_ids,
        }
    }

    fn note_order(&mut self, reading: &'static str, answer: Result<GetTimelineResponse, Status>) {
        let timeline =
            self.answer(reading, answer).filter(|it| self.orders.iter().all(|(_, earlier)| earlier.order != it.order));
        self.orders.extend(timeline.map(|timeline| (reading, timeline)));
    }

    fn answer<T>(&mut self, reading: &str, answer: Result<T, Status>) -> Option<T> {
        let note = |status: Status| match status.code() {
            // An abandoned key has no order, and yet is worth knowing of.
            Code::NotFound if status.message().starts_with("that key is") => {
                self.doubt(Problem::from(status).in_words())
            }
            Code::NotFound => {}
            _ => self.doubt(format!("Not searched as {reading}: {}", Problem::from(status).in_words())),
        };
        answer.map_err(note).ok()
    }

    fn doubt(&mut self, doubt: String) {
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }
}

/// Whether it is a UUID, or the start of one that goes past the first hyphen.
fn resembles_an_id(text: &str) -> bool {
    let fits = |(place, byte): (usize, u8)| {
        if [8, 13, 18, 23].contains(&place) { byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    (9..=ID_LENGTH).contains(&text.len()) && text.bytes().enumerate().all(fits)
}

fn advice(text: &str, tenant: &str, is_sure: bool) -> String {
    match () {
        () if resembles_an_id(text) && text.len() < ID_LENGTH => {
            format!(
                "Nothing was found. This looks like an order id that is cut off: it has {} of {ID_LENGTH} characters.",
                text.len()
            )
        }
        () if !is_sure => "No order was found.".to_owned(),
        () if resembles_an_id(text) && tenant.is_empty() => {
            "No order has this id. If it is a key, also give its tenant.".to_owned()
        }
        () if tenant.is_empty() => {
            "Keys, references and customers belong to a tenant. Name the tenant, and search again.".to_owned()
        }
        () if resembles_an_id(text) => {
            format!("No order has this id, and no order of the tenant {tenant} has it as a key or a reference.")
        }
        () => format!("No order of the tenant {tenant} matches."),
    }
}

fn orders(reading: &str, page: &ListOrdersResponse, form: &Form) -> Markup {
    html! {
        section.card {
            h2 { "Found as " (reading) }
            (table(["Order", "Status", "Payment", "Created (UTC)", "Total", "Customer"], &page.orders, "", |order| cells![
                id_link("orders", &order.id),
                state(order.status().name()),
                state(order.payment_state().name()),
                when(order.create_time),
                money(order.total_minor, &order.currency),
                html! { span.text { (order.customer_id) } },
            ]))
            (next_page(&format!("/search?{}", form.query(&["q", "tenant"])), &page.next_page_token))
        }
    }
}
