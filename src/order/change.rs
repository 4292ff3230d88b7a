//! The commands on an order that exists.

use homeward_proto::v1::{
    AmendOrderRequest, CancelOrderRequest, CapturePaymentRequest, Order, OrderStatus, RefundOrderRequest,
    UpdateOrderStatusRequest,
};

use super::{address::AddressFlags, filter::parse_status, order_rows, parse_entry};
use crate::{
    input::{Consent, Why},
    output::table,
    remote::Remote,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Cancel an order, and release its hold or refund what is left
    Cancel {
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        target: Target,
    },
    /// Move an order one step forward. Shipping captures its hold
    Update {
        #[command(flatten)]
        target: Target,
        /// "shipped" or "delivered"
        #[arg(long, value_parser = parse_status, help_heading = None)]
        status: OrderStatus,
        /// The parcel's number or link
        #[arg(long, value_name = "TEXT", help_heading = None)]
        tracking: Option<String>,
    },
    /// Refund all or part of a charged order, shipped or not
    Refund {
        /// In minor units, such as cents
        #[arg(long, value_name = "MINOR_UNITS", value_parser = parse_amount)]
        amount: i64,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        target: Target,
    },
    /// Take the money that is held for an order
    Capture {
        /// Take only this much, and release the rest
        #[arg(long, value_name = "MINOR_UNITS", value_parser = parse_amount)]
        amount: Option<i64>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        target: Target,
    },
    /// Replace the whole address of an order that has not shipped, or change its metadata
    Amend(Box<Amendment>),
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The order's id
    order_id: String,
    /// The order's tenant
    #[arg(long)]
    tenant: String,
    /// The idempotency key of this change. Use the same one for every retry
    #[arg(long)]
    key: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(crate) struct Amendment {
    /// An entry to set, or with no value, to remove; repeat for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_entry)]
    metadata: Vec<(String, String)>,
    /// Change nothing unless the order is at this version
    #[arg(long, value_name = "VERSION")]
    expected_version: Option<i64>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    address: AddressFlags,
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Cancel { target: Target { order_id, tenant, key, remote }, consent, why } => {
            consent.ask(&format!("Cancel order {order_id}, and give back all that was paid or held."), "Go ahead?")?;
            let request = CancelOrderRequest { tenant_id: tenant, idempotency_key: key, order_id, reason: why.reason };
            let response = remote.answer(remote.orders().await?.cancel_order(request).await)?;
            remote.show(&response, |response| in_words(response.order.as_ref(), response.replayed))
        }
        Command::Update { target: Target { order_id, tenant, key, remote }, status, tracking } => {
            let (status, tracking) = (status.into(), tracking.unwrap_or_default());
            let request =
                UpdateOrderStatusRequest { tenant_id: tenant, idempotency_key: key, order_id, status, tracking };
            remote.check_understood([&request]).await?;
            let response = remote.answer(remote.orders().await?.update_order_status(request).await)?;
            remote.show(&response, |response| in_words(response.order.as_ref(), response.replayed))
        }
        Command::Refund { target: Target { order_id, tenant, key, remote }, amount: amount_minor, consent, why } => {
            consent.ask(&format!("Refund {amount_minor} minor units of order {order_id}."), "Go ahead?")?;
            let request = RefundOrderRequest {
                tenant_id: tenant,
                idempotency_key: key,
                order_id,
                amount_minor,
                reason: why.reason,
            };
            let response = remote.answer(remote.orders().await?.refund_order(request).await)?;
            remote.show(&response, |response| in_words(response.order.as_ref(), response.replayed))
        }
        Command::Capture { target: Target { order_id, tenant, key, remote }, amount: amount_minor, consent } => {
            let what = amount_minor.map_or("all".to_owned(), |amount| format!("{amount} minor units"));
            consent.ask(
                &format!("Capture {what} of the hold of order {order_id}. There is only one capture."),
                "Go ahead?",
            )?;
            let request = CapturePaymentRequest { tenant_id: tenant, idempotency_key: key, order_id, amount_minor };
            let response = remote.answer(remote.orders().await?.capture_payment(request).await)?;
            remote.show(&response, |response| in_words(response.order.as_ref(), response.replayed))
        }
        Command::Amend(amendment) => {
            let Amendment { metadata, expected_version, target: Target { order_id, tenant, key, remote }, address } =
                *amendment;
            let request = AmendOrderRequest {
                tenant_id: tenant,
                idempotency_key: key,
                order_id,
                shipping_address: address.address(),
                metadata: metadata.into_iter().collect(),
                expected_version,
            };
            let response = remote.answer(remote.orders().await?.amend_order(request).await)?;
            remote.show(&response, |response| in_words(response.order.as_ref(), response.replayed))
        }
    }
}

pub(super) fn parse_amount(text: &str) -> Result<i64, &'static str> {
    text.parse().map_err(|_| "must be whole minor units, such as 450 for 4.50")
}

fn in_words(order: Option<&Order>, replayed: bool) -> String {
    format!("{}\n{}", if replayed { "Replayed." } else { "Done." }, table(&[], order.into_iter().flat_map(order_rows)))
}
