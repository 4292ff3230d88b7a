//! Any batch of commands, as a list of rows for each table. The types mirror those of `save_commands()`.

use std::time::SystemTime;

use homeward_proto::{levels, peer::Progress, v1::KeyState};
use postgres_types::ToSql;
use prost::Message;
use tokio_postgres::Row;

use super::Save;
use crate::{
    domain::{Command, Operation},
    store::{Connection, StoreError, column, commands::WAITING, keys::state_name, snapshot},
};

pub(super) async fn save(connection: &mut Connection, batch: &[&Save]) -> Result<Row, StoreError> {
    let mut rows = Rows::default();
    (1..).zip(batch).for_each(|(number, save)| rows.add(number, save));
    connection
        .query_one(
            "select * from save_commands($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
            &[
                &column(batch, |save| i16::from(save.command.order_id.slot())),
                &column(batch, |save| save.command.order_id.uuid()),
                &rows.preconditions,
                &rows.new_keys,
                &rows.changed_keys,
                &rows.new_orders,
                &rows.changed_orders,
                &rows.progress_made,
                &rows.new_events,
                &rows.steps,
                &rows.messages,
                &batch[0].key_retention.as_secs_f64(),
            ],
        )
        .await
}

#[derive(Default)]
struct Rows<'a> {
    preconditions: Vec<Precondition<'a>>,
    new_keys: Vec<KeyWrite<'a>>,
    changed_keys: Vec<KeyWrite<'a>>,
    new_orders: Vec<NewOrder<'a>>,
    changed_orders: Vec<OrderChange<'a>>,
    progress_made: Vec<CommandWrite<'a>>,
    new_events: Vec<EventWrite<'a>>,
    steps: Vec<TimelineWrite>,
    messages: Vec<InboxWrite<'a>>,
}

impl<'a> Rows<'a> {
    fn add(&mut self, number: i32, save: &'a Save) {
        let Command { key, order, progress, saved, .. } = &*save.command;
        let (tenant_id, operation, key) = (&*key.tenant, || key.operation.to_string(), &*key.text);
        let is_open = save.command.is_open();

        if saved.order_version > 0 {
            let (order_version, version) = (saved.order_version, saved.version);
            self.preconditions.push(Precondition { number, order_version, operation: operation(), key, version });
        }
        self.add_key(number, save);
        self.add_order(number, save);
        // A command that ends in its first commit has no progress to keep.
        if is_open || saved.version > 0 {
            // A finished command is kept, and has no more use for the payment method.
            let kept = Progress { payment: progress.payment.clone().filter(|_| is_open), ..progress.clone() };
            let is_waiting = save.is_waiting && save.level > levels::FIRST;
            self.progress_made.push(CommandWrite {
                number,
                operation: operation(),
                key,
                version: saved.version + 1,
                state: if is_waiting { WAITING.to_owned() } else { state_name(save.command.state) },
                progress: kept.encode_to_vec(),
                due_in_seconds: is_open.then_some(save.due_in.as_secs_f64()),
                is_leased: is_open && save.is_leased,
            });
        }
        let earlier = save.command.earlier_events.iter().map(|(kind, order)| (*kind, order));
        for (kind, order) in earlier.chain(save.command.event.map(|kind| (kind, order))) {
            let (traceparent, document) = (&*progress.traceparent, snapshot::encode(order, save.level));
            let (tenant_id, order_version) = (&*save.command.key.tenant, order.version);
            self.new_events.push(EventWrite { number, tenant_id, order_version, kind, key, traceparent, document });
        }
        if let Some(message) = progress.message.as_ref().filter(|_| !is_open) {
            let (source, id) = (&*message.source, &*message.id);
            self.messages.push(InboxWrite { number, tenant_id, source, id, operation: operation(), key });
        }
    }

    fn add_key(&mut self, number: i32, Save { command, level, .. }: &'a Save) {
        let list = match command.saved.version {
            _ if matches!(command.key.operation, Operation::Refresh(_)) => return,
            0 => &mut self.new_keys,
            _ if command.state != command.saved.state => &mut self.changed_keys,
            _ => return,
        };
        let succeeded = || (command.state == KeyState::Succeeded).then(|| snapshot::encode(&command.order, *level));
        list.push(KeyWrite {
            number,
            tenant_id: &command.key.tenant,
            operation: command.key.operation.to_string(),
            key: &command.key.text,
            state: state_name(command.state),
            reason: command.refusal.as_ref().map(|refusal| refusal.reason().name()),
            fingerprint: command.fingerprint.as_deref(),
            answer: command.refusal.as_ref().map(Message::encode_to_vec).or_else(succeeded),
        });
    }

    /// With its timeline.
    fn add_order(&mut self, number: i32, save: &'a Save) {
        let (command, order) = (&save.command, &save.command.order);
        let (version, status) = (order.version, order.status as i16);
        let provider_reference = Some(order.provider_reference.as_bytes()).filter(|id| !id.is_empty());
        if command.saved.order_version == 0 {
            self.new_orders.push(NewOrder {
                number,
                tenant_id: &order.tenant_id,
                status,
                document: order.encode_to_vec(),
                origin: save.origin(),
                total_minor: order.total_minor,
                create_time: command.order_id.create_time(),
                currency: &order.currency,
                customer_id: order.customer_id.as_bytes(),
                provider_reference,
                key: &command.key.text,
            });
        } else if version > command.saved.order_version {
            self.changed_orders.push(OrderChange {
                number,
                version,
                status,
                document: order.encode_to_vec(),
                provider_reference,
                check_time: save.check_time,
                is_amended: order.amend_time.is_some(),
            });
        }
        let step = save.transition.as_ref().filter(|_| !save.makes_order_at_once());
        self.steps.extend(step.map(|step| TimelineWrite { number, transition: step.encode_to_vec() }));
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "precondition")]
struct Precondition<'a> {
    number: i32,
    order_version: i64,
    operation: String,
    key: &'a str,
    version: i64,
}

#[derive(Debug, ToSql)]
#[postgres(name = "key_write")]
struct KeyWrite<'a> {
    number: i32,
    tenant_id: &'a str,
    operation: String,
    key: &'a str,
    state: String,
    reason: Option<&'a str>,
    fingerprint: Option<&'a [u8]>,
    answer: Option<Vec<u8>>,
}

#[derive(Debug, ToSql)]
#[postgres(name = "new_order")]
struct NewOrder<'a> {
    number: i32,
    tenant_id: &'a str,
    status: i16,
    document: Vec<u8>,
    origin: Option<Vec<u8>>,
    total_minor: i64,
    create_time: SystemTime,
    currency: &'a str,
    customer_id: &'a [u8],
    provider_reference: Option<&'a [u8]>,
    key: &'a str,
}

#[derive(Debug, ToSql)]
#[postgres(name = "order_change")]
struct OrderChange<'a> {
    number: i32,
    version: i64,
    status: i16,
    document: Vec<u8>,
    provider_reference: Option<&'a [u8]>,
    check_time: Option<SystemTime>,
    is_amended: bool,
}

#[derive(Debug, ToSql)]
#[postgres(name = "command_write")]
struct CommandWrite<'a> {
    number: i32,
    operation: String,
    key: &'a str,
    version: i64,
    state: String,
    progress: Vec<u8>,
    due_in_seconds: Option<f64>,
    is_leased: bool,
}

#[derive(Debug, ToSql)]
#[postgres(name = "event_write")]
struct EventWrite<'a> {
    number: i32,
    tenant_id: &'a str,
    order_version: i64,
    #[postgres(name = "type")]
    kind: &'a str,
    key: &'a str,
    traceparent: &'a str,
    document: Vec<u8>,
}

#[derive(Debug, ToSql)]
#[postgres(name = "timeline_write")]
struct TimelineWrite {
    number: i32,
    transition: Vec<u8>,
}

#[derive(Debug, ToSql)]
#[postgres(name = "inbox_write")]
struct InboxWrite<'a> {
    number: i32,
    tenant_id: &'a str,
    source: &'a str,
    id: &'a str,
    operation: String,
    key: &'a str,
}
