//! The flags that choose orders, for a listing or an export.

use std::time::SystemTime;

use clap::builder::NonEmptyStringValueParser;
use homeward_proto::v1::{ListOrdersRequest, OrderStatus};

use crate::input::parse_time;

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// The tenant whose orders you want
    #[arg(long)]
    tenant: String,
    /// Only orders with this status, such as "confirmed"
    #[arg(long, value_parser = parse_status)]
    status: Option<OrderStatus>,
    /// Only this customer's
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    customer: Option<String>,
    /// Only the order with this payment, such as pi_...
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    provider_reference: Option<String>,
    /// Only those created from this time on, such as 2026-01-01, or this recently, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Only those created before this time. For a month, give its first day and that of the next
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
}

impl Filter {
    pub(super) fn request(&self) -> ListOrdersRequest {
        ListOrdersRequest {
            tenant_id: self.tenant.clone(),
            status: self.status.unwrap_or_default().into(),
            customer_id: self.customer.clone().unwrap_or_default(),
            provider_reference: self.provider_reference.clone().unwrap_or_default(),
            start_time: self.since.map(Into::into),
            end_time: self.until.map(Into::into),
            ..ListOrdersRequest::default()
        }
    }
}

pub(super) fn parse_status(text: &str) -> Result<OrderStatus, &'static str> {
    // The long form is what `--json` prints.
    OrderStatus::from_name(text.to_uppercase().trim_start_matches("ORDER_STATUS_"))
        .ok_or("must be pending, confirmed, failed, shipped, delivered, cancelling or cancelled")
}
