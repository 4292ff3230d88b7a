//! An order's event as its consumers see it: a CloudEvent in JSON.

use std::time::SystemTime;

use homeward_proto::{EVENT_TYPE_PREFIX, admin::DeadLetter, v1::Order};
use serde::Serialize;

pub(super) const SCHEMA_VERSION: &str = "1";

pub(crate) struct Event {
    /// One of `EVENT_TYPES`.
    pub(crate) kind: String,
    pub(crate) time: SystemTime,
    /// Of the command that caused it.
    pub(crate) idempotency_key: String,
    pub(crate) traceparent: String,
    pub(crate) order: Order,
}

#[derive(Serialize)]
struct Envelope<'a> {
    specversion: &'a str,
    id: String,
    source: String,
    r#type: String,
    subject: &'a str,
    time: String,
    datacontenttype: &'a str,
    tenantid: &'a str,
    idempotencykey: &'a str,
    schemaversion: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    traceparent: &'a str,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    order: &'a Order,
}

impl Event {
    /// An order has one event for a version at most. Standard Webhooks allows no dot in an id.
    pub(crate) fn id(&self) -> String {
        format!("{}-v{}", self.order.id, self.order.version)
    }

    fn full_type(&self) -> String {
        format!("{EVENT_TYPE_PREFIX}{}", self.kind)
    }

    pub(crate) fn payload(&self, cluster_id: &str) -> serde_json::Result<String> {
        let payload = serde_json::to_string(&Envelope {
            specversion: "1.0",
            id: self.id(),
            source: format!("urn:homeward:{cluster_id}"),
            r#type: self.full_type(),
            subject: &self.order.id,
            time: humantime::format_rfc3339_micros(self.time).to_string(),
            datacontenttype: "application/json",
            tenantid: &self.order.tenant_id,
            idempotencykey: &self.idempotency_key,
            schemaversion: SCHEMA_VERSION,
            traceparent: &self.traceparent,
            data: Data { order: &self.order },
        })?;
        // SQS refuses these two characters, and their escapes mean the same.
        Ok(if payload.is_ascii() {
            payload
        } else {
            payload.replace('\u{fffe}', r"\ufffe").replace('\u{ffff}', r"\uffff")
        })
    }

    /// What a dead letter says of it.
    pub(crate) fn heading(&self) -> DeadLetter {
        DeadLetter {
            event_id: self.id(),
            r#type: self.full_type(),
            tenant_id: self.order.tenant_id.clone(),
            idempotency_key: self.idempotency_key.clone(),
            order_id: self.order.id.clone(),
            order_version: self.order.version,
            schema_version: SCHEMA_VERSION.to_owned(),
            trace_id: trace_id_in(&self.traceparent),
            first_seen_time: Some(self.time.into()),
            ..DeadLetter::default()
        }
    }
}

pub(crate) fn trace_id_in(traceparent: &str) -> String {
    traceparent.split('-').nth(1).unwrap_or_default().to_owned()
}
