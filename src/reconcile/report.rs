//! `homeward reconcile report`.

use std::{collections::HashSet, time::SystemTime};

use anyhow::ensure;
use homeward_proto::{
    admin::{ComparePaymentsRequest, ComparePaymentsResponse, Difference, DifferenceKind},
    counted,
    v1::DisputeState,
};
use indicatif::ProgressBar;

use crate::{
    input::parse_time,
    order::money,
    output::{print, table},
    remote::Remote,
    sheet::{self, as_text},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Look back to this time, such as 2026-01-31T09:00:00Z, or this far, such as 2h
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_time)]
    since: SystemTime,
    /// Stop before this time. For a month, give its first day and that of the next
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Print the differences as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(Args { since, until, csv, remote }: Args) -> anyhow::Result<()> {
    let (since, until) = (Some(since.into()), until.map(Into::into));
    let (mut admin, mut report, progress) =
        (remote.admin().await?, ComparePaymentsResponse::default(), ProgressBar::new_spinner());
    remote.check_understood([&ComparePaymentsRequest { until, ..Default::default() }]).await?;
    let mut seen = HashSet::new();
    loop {
        let page = remote.answer(
            admin.compare_payments(ComparePaymentsRequest { since, until, page_token: report.next_page_token }).await,
        )?;
        // An intent comes up again with each of its refunds.
        let is_new = |each: &Difference| seen.insert((each.kind, each.intent_id.clone()));
        report.differences.extend(page.differences.into_iter().filter(is_new));
        report.other_charges += page.other_charges;
        report.charges_checked += page.charges_checked;
        report.orders_checked += page.orders_checked;
        report.next_page_token = page.next_page_token;
        progress.set_message(checked(&report));
        if report.next_page_token.is_empty() {
            break;
        }
    }
    progress.finish_and_clear();
    if csv { print(as_csv(&report.differences)?.trim_end()) } else { remote.show(&report, in_words) }?;
    ensure!(report.differences.is_empty(), "the orders and the provider differ");
    Ok(())
}

fn checked(report: &ComparePaymentsResponse) -> String {
    let ComparePaymentsResponse { charges_checked, orders_checked, other_charges, .. } = report;
    let others =
        (*other_charges > 0).then(|| format!(", and left out {} of other programs", counted(other_charges, "charge")));
    format!(
        "Checked {} and {}{}.",
        counted(charges_checked, "charge"),
        counted(orders_checked, "paid order"),
        others.unwrap_or_default()
    )
}

fn in_words(report: &ComparePaymentsResponse) -> String {
    let amount = |minor, currency: &str| if currency.is_empty() { String::new() } else { money(minor, currency) };
    let row = |each: &Difference| {
        let [ordered, charged] = match each.kind() {
            DifferenceKind::WrongDispute => [each.order_dispute_state(), each.provider_dispute_state()]
                .map(|state| if state == DisputeState::Unspecified { "none" } else { state.name() }.to_owned()),
            _ => [amount(each.order_minor, &each.order_currency), amount(each.charged_minor, &each.charged_currency)],
        };
        [
            each.kind().name().to_owned(),
            each.order_id.clone(),
            each.tenant_id.clone(),
            each.intent_id.clone(),
            ordered,
            charged,
        ]
    };
    match report.differences.as_slice() {
        [] => format!("{} They agree.", checked(report)),
        all => format!(
            "{}\n\n{}",
            table(
                &["DIFFERENCE", "ORDER", "TENANT", "INTENT", "THE ORDER HAS", "THE PROVIDER HAS"],
                all.iter().map(row)
            ),
            checked(report)
        ),
    }
}

fn as_csv(differences: &[Difference]) -> anyhow::Result<String> {
    let mut sheet = sheet::writer(Vec::new());
    sheet.write_record([
        "kind",
        "order_id",
        "tenant_id",
        "customer_id",
        "intent_id",
        "order_minor",
        "order_currency",
        "charged_minor",
        "charged_currency",
    ])?;
    for each in differences {
        sheet.write_record([
            each.kind().name().to_owned(),
            as_text(&each.order_id),
            as_text(&each.tenant_id),
            as_text(&each.customer_id),
            as_text(&each.intent_id),
            each.order_minor.to_string(),
            as_text(&each.order_currency),
            each.charged_minor.to_string(),
            as_text(&each.charged_currency),
        ])?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}
