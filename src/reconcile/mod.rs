//! `homeward reconcile`.

mod report;

use homeward_proto::{
    admin::{
        self, GetTimelineRequest, ListOpenCommandsRequest, ListOpenCommandsResponse, ReconcileRequest,
        ReconcileResponse, RefreshPaymentRequest, Seen, Sighting,
    },
    v1::{Order, RefundState},
};

use crate::{
    input::{Consent, Why},
    order::{money, order_rows},
    output::{facts, page_notes, seconds, table},
    remote::Remote,
};

pub(crate) const MAY_BE_UNCHECKED: &str = "Homeward first asks the provider. If the provider gives no answer, your word is recorded unchecked. \
    If it is wrong, an unpaid order may ship, or a customer may pay twice.";
const WAS_UNCHECKED: &str = "The provider gave no answer, so this was recorded unchecked. \
    Compare the order with the provider once it is back.";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the payments, captures and refunds whose outcome is unknown
    List {
        /// Also list commands that are still processing
        #[arg(long)]
        all: bool,
        /// Continue an earlier listing
        #[arg(long)]
        page_token: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Ask the provider about an order now, as recovery would at its next turn
    Check {
        /// The order's id
        order_id: String,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        remote: Remote,
    },
    /// Bring an order up to date with the provider now: its refunds, its hold and its dispute
    Refresh {
        /// The order's id
        order_id: String,
        #[command(flatten)]
        remote: Remote,
    },
    /// Record what you saw at the provider, when Homeward cannot ask it. Refused if the provider says otherwise
    Resolve {
        /// The order's id
        order_id: String,
        /// The intent that you looked at
        #[arg(long, value_name = "ID")]
        intent: String,
        /// To fail an order, first cancel its intent at the provider: until then it could still be charged
        #[arg(long, ignore_case = true)]
        saw: Saw,
        /// Where you saw it, such as a link or a ticket
        #[arg(long, value_name = "TEXT")]
        evidence: String,
        /// Fail the order, or its refund, even though the provider cannot confirm what you saw
        #[arg(long)]
        without_provider: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        remote: Remote,
    },
    /// Compare charges, captures, refunds and disputes with the provider, both ways; fails if they differ
    Report(report::Args),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Saw {
    Succeeded,
    #[value(alias = "cancelled")]
    Canceled,
    Refunded,
    Unrefundable,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { all, page_token, remote } => {
            let request =
                ListOpenCommandsRequest { include_processing: all, page_token: page_token.unwrap_or_default() };
            remote.show(&remote.answer(remote.admin().await?.list_open_commands(request).await)?, page_in_words)
        }
        Command::Check { order_id, why, remote } => {
            reconcile(ReconcileRequest { order_id, sighting: None, reason: why.reason, ..Default::default() }, &remote)
                .await
        }
        Command::Refresh { order_id, remote } => {
            let response = remote.answer(
                remote.admin().await?.refresh_payment(RefreshPaymentRequest { order_id, ..Default::default() }).await,
            )?;
            remote.show(&response, |response| {
                let what = if response.changed { "The order has changed." } else { "The provider had no news." };
                format!("{what}\n{}", table(&[], response.order.iter().flat_map(order_rows)))
            })
        }
        Command::Resolve { order_id, intent, saw, evidence, without_provider, consent, why, remote } => {
            let seen = match saw {
                Saw::Succeeded => Seen::Succeeded,
                Saw::Canceled => Seen::Canceled,
                Saw::Refunded => Seen::Refunded,
                Saw::Unrefundable => Seen::Unrefundable,
            };
            // If it cannot be read, the change itself will say why.
            let timeline = remote
                .admin()
                .await?
                .get_timeline(GetTimelineRequest { order_id: order_id.clone(), ..Default::default() })
                .await;
            let order = timeline.ok().and_then(|found| found.into_inner().order);
            let plan = format!(
                "Record order {order_id} as {}.\n\n{}\n\n{MAY_BE_UNCHECKED}",
                outcome_of(seen),
                facts(order.iter().flat_map(stakes))
            );
            consent.ask(&plan, "Go ahead?")?;
            let sighting = Some(Sighting { intent_id: intent, seen: seen.into(), evidence, without_provider });
            reconcile(ReconcileRequest { order_id, sighting, reason: why.reason, ..Default::default() }, &remote).await
        }
        Command::Report(args) => report::run(args).await,
    }
}

/// What becomes of an order whose intent was seen so.
pub(crate) fn outcome_of(seen: Seen) -> &'static str {
    match seen {
        Seen::Succeeded => "confirmed and charged, or held if it asked for that",
        Seen::Canceled => "not charged, and so failed or cancelled; its caller may then pay again",
        Seen::Refunded => "refunded, as its open command asked",
        Seen::Unrefundable => "not refunded, so that its open command fails",
        Seen::Unspecified => "it is",
    }
}

/// Whose money an operator's word is about, and how much.
pub(crate) fn stakes(order: &Order) -> Vec<(&'static str, String)> {
    let open_refund = order.refunds.iter().find(|refund| refund.state() == RefundState::Processing);
    vec![
        ("tenant", order.tenant_id.clone()),
        ("customer", order.customer_id.clone()),
        ("order total", money(order.total_minor, &order.currency)),
        ("open refund", open_refund.map(|refund| money(refund.amount_minor, &order.currency)).unwrap_or_default()),
    ]
}

/// For the response to a sighting.
pub(crate) fn unchecked_warning(response: &ReconcileResponse) -> Option<&'static str> {
    match response.was_checked {
        Some(true) => None,
        Some(false) => Some(WAS_UNCHECKED),
        None => Some("A server of release 1 recorded this, and does not say whether the provider confirmed it."),
    }
}

/// A node of release 1 does not say, and moves only whole totals.
pub(crate) fn amount_of(command: &admin::Command) -> String {
    let order = command.order.clone().unwrap_or_default();
    money(if command.amount_minor > 0 { command.amount_minor } else { order.total_minor }, &order.currency)
}

async fn reconcile(request: ReconcileRequest, remote: &Remote) -> anyhow::Result<()> {
    let is_sighting = request.sighting.is_some();
    let response = remote.answer(remote.admin().await?.reconcile(request).await)?;
    if let Some(warning) = unchecked_warning(&response).filter(|_| is_sighting) {
        eprintln!("WARNING: {warning}");
    }
    remote.show(&response, |response| commands_in_words(response.command.as_slice()))
}

fn page_in_words(page: &ListOpenCommandsResponse) -> String {
    let commands =
        if page.commands.is_empty() { "Nothing is waiting.".to_owned() } else { commands_in_words(&page.commands) };
    commands + &page_notes(&page.gaps, &page.next_page_token)
}

fn commands_in_words(commands: &[admin::Command]) -> String {
    let row = |command: &admin::Command| {
        let order = command.order.clone().unwrap_or_default();
        [
            order.id,
            order.tenant_id,
            command.command.clone(),
            command.state().name().to_owned(),
            seconds(command.age_seconds),
            amount_of(command),
            order.provider_reference,
            command.evidence.clone(),
        ]
    };
    table(&["ORDER", "TENANT", "COMMAND", "STATE", "AGE", "AMOUNT", "INTENT", "EVIDENCE"], commands.iter().map(row))
}
