//! The requests that commands make. Each is built from what its command has committed, so a repeat is the same request.

use homeward_proto::v1::{Order, Payment};

use super::{
    Account,
    objects::{CANCEL_TAG, Intent, ORDER_TAG, REFERENCE_TAG, REFUND_TAG, Refund, TENANT_TAG},
    transport::Request,
};
use crate::domain::{
    Command, Operation,
    payment::{self, ProviderError},
};

/// The end of a hold is in its charge.
pub(super) const WITH_CHARGE: (&str, &str) = ("expand[]", "latest_charge");

type Answer<T> = Result<T, ProviderError>;
type IsLate<'a> = &'a (dyn Fn() -> bool + Sync);

impl Account {
    /// Unconfirmed, so one too many is harmless.
    pub(crate) async fn create_intent(&self, Command { order, progress, .. }: &Command) -> Answer<payment::Intent> {
        let payment = progress.payment.clone().unwrap_or_default();
        let (amount, currency) = (order.total_minor.to_string(), order.currency.to_lowercase());
        let mut fields = vec![
            ("amount", &*amount),
            ("currency", &currency),
            ("payment_method", &payment.payment_method),
            // Other types may redirect the customer, who may not be here.
            ("payment_method_types[]", "card"),
            (ORDER_TAG.field, &order.id),
            (TENANT_TAG.field, &order.tenant_id),
        ];
        fields.extend(given(REFERENCE_TAG.field, &order.client_reference));
        fields.extend(given("customer", &payment.provider_customer));
        fields.extend(payment.capture_later.then_some(("capture_method", "manual")));
        // Otherwise, passing the challenge would charge the card by itself.
        fields.extend(payment.customer_present.then_some(("confirmation_method", "manual")));
        let key = key(order, "create", progress.create_attempt);
        self.intent(Request {
            tenant: &order.tenant_id,
            step: "create",
            path: &["payment_intents"],
            key,
            fields: &fields,
            is_late: None,
        })
        .await
    }

    pub(crate) async fn confirm_intent(&self, command: &Command, is_late: IsLate<'_>) -> Answer<payment::Intent> {
        let (order, unpaid) = (&command.order, Payment::default());
        let payment = command.progress.payment.as_ref().unwrap_or(&unpaid);
        let mut fields = Vec::from_iter(given("return_url", &payment.return_url));
        fields.extend((self.transport.off_session && !payment.customer_present).then_some(("off_session", "true")));
        fields.extend(payment.capture_later.then_some(WITH_CHARGE));
        let (path, key) = (&path(order, "confirm"), key(order, "confirm", command.progress.confirm_attempts));
        self.intent(Request {
            tenant: &order.tenant_id,
            step: "confirm",
            path,
            key,
            fields: &fields,
            is_late: Some(is_late),
        })
        .await
    }

    /// Of an order that fails, or of one whose hold is released. No order is both.
    pub(crate) async fn cancel_intent(&self, Command { order, progress, .. }: &Command) -> Answer<payment::Intent> {
        let (path, key) = (&path(order, "cancel"), key(order, "cancel", progress.cancel_attempts));
        self.intent(Request { tenant: &order.tenant_id, step: "cancel", path, key, ..Request::default() }).await
    }

    pub(crate) async fn capture(&self, command: &Command) -> Answer<payment::Intent> {
        let (order, amount) = (&command.order, command.amount_minor().to_string());
        let key = key(order, &format!("capture-{}", command.key.digest()), command.progress.capture_attempts);
        let (path, fields) = (&path(order, "capture"), &[("amount_to_capture", &*amount)]);
        self.intent(Request { tenant: &order.tenant_id, step: "capture", path, key, fields, is_late: None }).await
    }

    pub(crate) async fn read_intent(&self, Command { order, progress, .. }: &Command) -> Answer<payment::Intent> {
        let fields = progress.payment.iter().any(|payment| payment.capture_later).then_some(WITH_CHARGE);
        let path = &["payment_intents", &order.provider_reference];
        self.intent(Request {
            tenant: &order.tenant_id,
            step: "get",
            path,
            fields: fields.as_slice(),
            ..Request::default()
        })
        .await
    }

    pub(crate) async fn refund(&self, command: &Command, is_late: IsLate<'_>) -> Answer<payment::Refund> {
        let Command { order, progress, .. } = command;
        let (id, version) = (command.key.refund_id(), progress.cancel_version.to_string());
        let amount = progress.amount_minor.to_string();
        let mut fields = vec![("payment_intent", &*order.provider_reference)];
        let (key, is_late) = if let Operation::Refund(_) = command.key.operation {
            fields.extend([("amount", &*amount), (REFUND_TAG.field, &*id), (ORDER_TAG.field, &order.id)]);
            // No attempt in it: only the provider's memory of this key keeps a resend from being a second refund.
            (Some(format!("{}:refund:{id}", order.id)), Some(is_late))
        } else {
            fields.extend((progress.amount_minor > 0).then_some(("amount", &*amount)));
            fields.push((CANCEL_TAG.field, &version));
            (key(order, &format!("refund-{version}"), progress.refund_attempts), None)
        };
        let request =
            Request { tenant: &order.tenant_id, step: "refund", path: &["refunds"], key, fields: &fields, is_late };
        self.send::<Refund>(request).await.map(Into::into)
    }

    pub(crate) async fn refunds_of(&self, command: &Command) -> Answer<Vec<payment::Refund>> {
        self.list_refunds(&command.order.tenant_id, &command.order.provider_reference, command.uncaptured_minor()).await
    }

    async fn intent(&self, request: Request<'_>) -> Answer<payment::Intent> {
        self.send::<Intent>(request).await.map(Into::into)
    }
}

fn given<'a>(name: &'a str, value: &'a str) -> Option<(&'a str, &'a str)> {
    (!value.is_empty()).then_some((name, value))
}

fn path<'a>(order: &'a Order, action: &'a str) -> [&'a str; 3] {
    ["payment_intents", &order.provider_reference, action]
}

/// The attempt is part of the key, because the provider replays a 500 for a day.
fn key(order: &Order, step: &str, attempt: u32) -> Option<String> {
    Some(format!("{}:{step}:{attempt}", order.id))
}
