//! `homeward customer`.

use std::time::SystemTime;

use homeward_proto::{
    admin::{EraseCustomerRequest, Erasure, ListErasuresRequest, ListErasuresResponse, ReapplyErasuresRequest},
    v1::{ListOrdersRequest, ListOrdersResponse, OrderStatus},
};
use indicatif::ProgressBar;

use crate::{
    input::{Irreversible, Why, parse_time},
    output::{page_notes, printable, table, time},
    remote::Remote,
    watch::{Watched, watch},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Remove a customer's personal data from every region, for good. Amounts and ids stay
    Erase {
        /// The customer's tenant
        #[arg(long)]
        tenant: String,
        /// The `customer_id` of their orders, exactly
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        customer: String,
        /// Return once it is recorded. The nodes do the work either way
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        step: Irreversible,
        #[command(flatten)]
        remote: Remote,
    },
    /// List erasures, newest first, with what each is waiting for
    Erasures {
        /// The customer's tenant
        #[arg(long)]
        tenant: Option<String>,
        /// Leave out those that have finished
        #[arg(long)]
        unfinished: bool,
        /// Continue an earlier listing
        #[arg(long)]
        page_token: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Run finished erasures again, after a database was restored from a backup
    ReapplyErasures {
        /// Only those that finished since this time, which must be before the backup [default: all]
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        since: Option<SystemTime>,
        /// Return once they are started. The nodes do the work either way
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        remote: Remote,
    },
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Erase { tenant, customer, no_wait, step, remote } => {
            erase(tenant, customer, no_wait, step, remote).await
        }
        Command::Erasures { tenant, unfinished, page_token, remote } => {
            let request = ListErasuresRequest {
                tenant_id: tenant.unwrap_or_default(),
                only_unfinished: unfinished,
                page_token: page_token.unwrap_or_default(),
                ..ListErasuresRequest::default()
            };
            remote.show(&remote.answer(remote.admin().await?.list_erasures(request).await)?, page_in_words)
        }
        Command::ReapplyErasures { since, no_wait, why, remote } => {
            let mut admin = remote.admin().await?;
            let request =
                ReapplyErasuresRequest { since: since.map(Into::into), reason: why.reason, ..Default::default() };
            let started = remote.answer(admin.reapply_erasures(request).await)?;
            if !no_wait {
                let unfinished = ListErasuresRequest { only_unfinished: true, ..ListErasuresRequest::default() };
                watch(&remote, &ProgressBar::new_spinner(), async || admin.list_erasures(unfinished.clone()).await)
                    .await?;
            }
            let what = if no_wait { "started again" } else { "applied again" };
            remote.show(&started, |started| format!("Erasures {what}: {}.", started.erasures))
        }
    }
}

async fn erase(
    tenant: String,
    customer: String,
    no_wait: bool,
    step: Irreversible,
    remote: Remote,
) -> anyhow::Result<()> {
    let theirs = ListOrdersRequest {
        tenant_id: tenant.clone(),
        customer_id: customer.clone(),
        page_size: 1000,
        allow_partial: true,
        ..ListOrdersRequest::default()
    };
    remote.check_understood([&theirs]).await?;
    let found = remote.answer(remote.orders().await?.list_orders(theirs).await)?;
    if step.dry_run {
        return remote.show(&found, |found| Irreversible::only_planned(&plan(found)));
    }
    step.consent.ask(&plan(&found), "Erase this customer?")?;

    let mut admin = remote.admin().await?;
    let request = EraseCustomerRequest {
        tenant_id: tenant.clone(),
        customer_id: customer,
        reason: step.reason(),
        request_id: String::new(),
    };
    let mut answer = remote.answer(admin.erase_customer(request).await)?;
    let id = answer.erasure.clone().unwrap_or_default().id;
    if no_wait {
        return remote
            .show(&answer, |_| format!("Erasure {id} is recorded. `homeward customer erasures` shows how far it is."));
    }
    eprintln!("Erasure {id} is recorded. The nodes finish it even if you stop this command.");
    let this_one = ListErasuresRequest { tenant_id: tenant, id, ..ListErasuresRequest::default() };
    let ask = async || admin.list_erasures(this_one.clone()).await;
    answer.erasure = watch(&remote, &ProgressBar::new_spinner(), ask).await?.erasures.pop();
    let Erasure { orders, dead_letters, .. } = answer.erasure.clone().unwrap_or_default();
    remote.show(&answer, |_| format!("Erased. Orders: {orders}. Dead letters: {dead_letters}."))
}

fn plan(found: &ListOrdersResponse) -> String {
    let is_all = found.next_page_token.is_empty() && found.unreachable.is_empty();
    let unshipped = found.orders.iter().filter(|order| order.is_busy() || order.status() == OrderStatus::Confirmed);
    let mut lines = vec![format!(
        "Orders of this customer: {}{}, of which not yet shipped: {}.",
        if is_all { "" } else { "at least " },
        found.orders.len(),
        unshipped.count()
    )];
    lines.extend(
        found
            .unreachable
            .iter()
            .map(|region| format!("Region {} does not answer; the erasure will wait for it.", printable(region))),
    );
    lines.push(
        "They lose their customer id, address, metadata, tracking and reasons, and their keys then answer KEY_EXPIRED."
            .to_owned(),
    );
    lines.push("The customer's commands among the dead letters are discarded. None of this can be undone.".to_owned());
    lines.join("\n")
}

fn page_in_words(page: &ListErasuresResponse) -> String {
    let row = |it: &Erasure| {
        let (requested, finished) = (time(it.request_time), time(it.finish_time));
        [
            it.id.clone(),
            it.tenant_id.clone(),
            requested,
            finished,
            it.orders.to_string(),
            it.dead_letters.to_string(),
            it.blockers.join("; "),
        ]
    };
    let header = ["ERASURE", "TENANT", "REQUESTED", "FINISHED", "ORDERS", "DEAD LETTERS", "WAITING FOR"];
    let erasures = if page.erasures.is_empty() {
        "No erasures.".to_owned()
    } else {
        table(&header, page.erasures.iter().map(row))
    };
    erasures + &page_notes(&page.gaps, &page.next_page_token)
}

impl Watched for ListErasuresResponse {
    fn is_done(&self) -> bool {
        self.gaps.is_empty() && self.erasures.iter().all(|erasure| erasure.finish_time.is_some())
    }

    fn blockers(&self) -> &[String] {
        self.erasures
            .iter()
            .map(|erasure| &erasure.blockers)
            .find(|blockers| !blockers.is_empty())
            .unwrap_or(&self.gaps)
    }

    fn show_on(&self, bar: &ProgressBar) {
        bar.set_message(format!("orders erased: {}", self.erasures.iter().map(|erasure| erasure.orders).sum::<u64>()));
    }
}
