//! An order as people read it, in a terminal or in the console.

use homeward_proto::v1::{Address, AdjustmentKind, DisputeState, ListOrdersResponse, Order, PaymentState};
use iso_currency::Currency;

use crate::output::{page_notes, table, time};

pub(crate) fn order_rows(order: &Order) -> Vec<[String; 2]> {
    let money = |minor| money(minor, &order.currency);
    let mut rows = vec![
        ("order", order.id.clone()),
        ("status", order.status().name().to_owned()),
        ("why", joined(" ", [&order.failure_reason, &order.decline_code, &order.cancel_reason])),
        ("created", time(order.create_time)),
        ("updated", time(order.update_time.filter(|_| order.update_time != order.create_time))),
        ("erased", time(order.erase_time)),
        ("customer", order.customer_id.clone()),
        ("total", money(order.total_minor)),
    ];
    if order.payment_state() != PaymentState::None {
        rows.push(("payment", format!("{} {}", order.payment_state().name(), order.provider_reference)));
    }
    rows.push(("account", order.provider_account.clone()));
    rows.extend(order.hold.map(|hold| ("held until", time(hold.expire_time))));
    rows.extend((order.captured_minor > 0).then(|| ("captured", money(order.captured_minor))));
    rows.extend((order.refunded_minor > 0).then(|| ("refunded", money(order.refunded_minor))));
    for refund in &order.refunds {
        let what = format!("{} {}", money(refund.amount_minor), refund.state().name());
        rows.push(("refund", joined(", ", [&what, &refund.failure_reason, &refund.id, &refund.reason])));
    }
    if order.dispute_state() != DisputeState::Unspecified {
        rows.push(("dispute", order.dispute_state().name().to_owned()));
    }
    rows.push(("reference", order.client_reference.clone()));
    for item in &order.items {
        rows.push(("item", format!("{} x {} at {}", item.quantity, item.sku, money(item.unit_price_minor))));
    }
    for adjustment in &order.adjustments {
        let sign = if adjustment.kind() == AdjustmentKind::Discount { "-" } else { "+" };
        let what = format!("{sign}{} {}", money(adjustment.amount_minor), adjustment.kind().name().to_lowercase());
        rows.push(("adjustment", joined(", ", [&what, &adjustment.label])));
    }
    if let Some(Address { name, lines, city, region, postal_code, country }) = &order.shipping_address {
        rows.push((
            "ship to",
            joined(", ", [name].into_iter().chain(lines).chain([city, region, postal_code, country])),
        ));
    }
    rows.push(("tracking", order.tracking.clone()));
    rows.extend(order.metadata.iter().map(|(key, value)| ("metadata", format!("{key}={value}"))));
    rows.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [label.to_owned(), value]).collect()
}

/// Without those that are empty.
fn joined<'a>(separator: &str, parts: impl IntoIterator<Item = &'a String>) -> String {
    parts.into_iter().map(String::as_str).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

pub(super) fn page_in_words(page: &ListOrdersResponse) -> String {
    let orders = match &page.orders[..] {
        [] => "No orders.".to_owned(),
        orders => table(&["ORDER", "CREATED", "STATUS", "TOTAL", "CUSTOMER"], orders.iter().map(summary)),
    };
    let gaps: Vec<_> = page.unreachable.iter().map(|region| format!("region {region} did not answer")).collect();
    orders + &page_notes(&gaps, &page.next_page_token)
}

fn summary(order: &Order) -> [String; 5] {
    let total = money(order.total_minor, &order.currency);
    [order.id.clone(), time(order.create_time), order.status().name().to_owned(), total, order.customer_id.clone()]
}

pub(crate) fn money(minor: i64, currency: &str) -> String {
    match Currency::from_code(currency).and_then(Currency::exponent) {
        Some(0) | None => format!("{minor} {currency}"),
        Some(digits) => {
            let unit = 10i64.pow(digits.into());
            format!("{}.{:0width$} {currency}", minor / unit, minor % unit, width = digits.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_has_its_currencys_decimals() {
        assert_eq!([money(905, "USD"), money(905, "JPY"), money(905, "KWD")], ["9.05 USD", "905 JPY", "0.905 KWD"]);
    }
}
