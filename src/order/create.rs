//! `homeward order create`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use homeward_proto::v1::{Adjustment, AdjustmentKind, CreateOrderRequest, LineItem, Payment};

use super::{address::AddressFlags, batch, change::parse_amount, file, order_rows, parse_entry};
use crate::{input::read_input, output::table, remote::Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// CreateOrderRequests as JSON or JSON Lines, or - for standard input. Flags replace their fields
    #[arg(long)]
    file: Option<PathBuf>,
    /// The tenant that places the order
    #[arg(long, required_unless_present = "file")]
    tenant: Option<String>,
    /// The idempotency key. Use the same one for every retry
    #[arg(long, required_unless_present = "file")]
    key: Option<String>,
    /// The customer's id
    #[arg(long, required_unless_present = "file")]
    customer: Option<String>,
    /// An ISO 4217 code
    #[arg(long, required_unless_present = "file")]
    currency: Option<String>,
    /// An item, with its unit price in minor units such as cents; repeat for more
    #[arg(long, value_name = "SKU:QUANTITY:PRICE", value_parser = parse_item, required_unless_present = "file")]
    item: Vec<LineItem>,
    /// A tax, shipping, fee or discount, in minor units; repeat for more
    #[arg(long, value_name = "KIND:AMOUNT[:LABEL]", value_parser = parse_adjustment)]
    adjustment: Vec<Adjustment>,
    /// A metadata entry; repeat for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_entry)]
    metadata: Vec<(String, String)>,
    /// Your own name for the order; a tenant has one order for it
    #[arg(long)]
    reference: Option<String>,
    /// Charge the total to this payment method, such as pm_card_visa
    #[arg(long, value_name = "ID")]
    payment_method: Option<String>,
    /// The provider's customer that the payment method belongs to
    #[arg(long, value_name = "ID", requires = "payment_method")]
    provider_customer: Option<String>,
    /// Only hold the money. Shipping or `order capture` takes it
    #[arg(long)]
    capture_later: bool,
    /// Allow 3-D Secure. If the card needs it, pass the challenge and run this again
    #[arg(long)]
    customer_present: bool,
    /// Where the bank's page sends the customer afterwards
    #[arg(long, value_name = "URL")]
    return_url: Option<String>,
    #[command(flatten)]
    address: AddressFlags,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Some(path) = &args.file else { return args.create_one(CreateOrderRequest::default()).await };
    let (text, unusable) = (read_input(path)?, || format!("cannot use {}", path.display()));
    let entries = file::entries(&text).with_context(unusable)?;
    if let [only] = entries.as_slice() {
        return args.create_one(only.request().with_context(unusable)?).await;
    }
    ensure!(
        args.key.is_none() && args.reference.is_none(),
        "--key and --reference are for one order; give each its own in the file"
    );
    let lines = entries.iter().map(|entry| (entry.line, entry.request().map(|request| args.apply_to(request))));
    batch::send_all(lines, "created", &args.remote).await
}

impl Args {
    async fn create_one(&self, request: CreateOrderRequest) -> anyhow::Result<()> {
        let request = self.apply_to(request);
        self.remote.check_understood([&request]).await?;
        let response = self.remote.answer(self.remote.orders().await?.create_order(request).await)?;
        self.remote.show(&response, |response| {
            let what = if response.replayed { "Replayed by" } else { "Created in" };
            format!(
                "{what} region {}.\n{}",
                response.home_region,
                table(&[], response.order.iter().flat_map(order_rows))
            )
        })
    }

    fn apply_to(&self, file: CreateOrderRequest) -> CreateOrderRequest {
        let of_file = file.payment.clone().unwrap_or_default();
        let payment = self.payment_method.clone().map(|payment_method| Payment {
            payment_method,
            provider_customer: self.provider_customer.clone().unwrap_or_default(),
            ..of_file
        });
        // Without a method, the server then says that one is needed.
        let is_needed = self.capture_later || self.customer_present || self.return_url.is_some();
        let payment = payment.or(file.payment).or(is_needed.then(Payment::default)).map(|payment| Payment {
            capture_later: payment.capture_later || self.capture_later,
            customer_present: payment.customer_present || self.customer_present,
            return_url: self.return_url.clone().unwrap_or(payment.return_url),
            ..payment
        });
        CreateOrderRequest {
            tenant_id: self.tenant.clone().unwrap_or(file.tenant_id),
            idempotency_key: self.key.clone().unwrap_or(file.idempotency_key),
            customer_id: self.customer.clone().unwrap_or(file.customer_id),
            currency: self.currency.clone().unwrap_or(file.currency),
            items: if self.item.is_empty() { file.items } else { self.item.clone() },
            metadata: file.metadata.into_iter().chain(self.metadata.clone()).collect(),
            client_reference: self.reference.clone().unwrap_or(file.client_reference),
            payment,
            adjustments: if self.adjustment.is_empty() { file.adjustments } else { self.adjustment.clone() },
            shipping_address: self.address.address().or(file.shipping_address),
        }
    }
}

/// Split from the right, because a SKU may contain colons.
fn parse_item(text: &str) -> Result<LineItem, &'static str> {
    let [price, quantity, sku] = text.rsplitn(3, ':').collect::<Vec<_>>()[..] else {
        return Err("must be SKU:QUANTITY:PRICE, such as tea:2:450");
    };
    Ok(LineItem {
        sku: sku.to_owned(),
        quantity: quantity.parse().map_err(|_| "the quantity must be a whole number")?,
        unit_price_minor: price.parse().map_err(|_| "the price must be whole minor units, such as 450 for 4.50")?,
    })
}

fn parse_adjustment(text: &str) -> Result<Adjustment, &'static str> {
    let mut parts = text.splitn(3, ':');
    let kind = parts.next().and_then(AdjustmentKind::from_name);
    Ok(Adjustment {
        kind: kind.ok_or("must start with tax, shipping, fee or discount, as in discount:100:spring")?.into(),
        amount_minor: parse_amount(parts.next().unwrap_or_default())?,
        label: parts.next().unwrap_or_default().to_owned(),
    })
}
