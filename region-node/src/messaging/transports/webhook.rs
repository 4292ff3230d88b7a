//! Webhooks, signed as Standard Webhooks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use homeward_proto::admin::ErrorClass;
use reqwest::{Client, StatusCode, header::CONTENT_TYPE, redirect::Policy};
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP, Webhook};

use super::{Outgoing, Sent};
use crate::domain::Failure;

const PREFIX: &str = "whsec_";
/// 24 bytes in base64: the least that the standard allows.
const MIN_SECRET_LENGTH: usize = PREFIX.len() + 32;
/// A short answer is read so that its connection can be used again. A longer one is not worth that.
const MAX_ANSWER_BYTES: u64 = 16 << 10;

pub(super) struct Webhooks {
    client: Client,
    secrets: Vec<(String, Webhook)>,
}

impl Webhooks {
    pub(super) fn new(secrets: &[String], timeout: Duration) -> anyhow::Result<Self> {
        let parse = |setting: &String| {
            let setting = setting.trim();
            let (name, key) =
                setting.split_once('=').filter(|_| !setting.starts_with(PREFIX)).unwrap_or(("default", setting));
            let key = Some(key.trim()).filter(|key| key.starts_with(PREFIX) && key.len() >= MIN_SECRET_LENGTH)?;
            Some((name.trim().to_owned(), Webhook::new(key).ok()?))
        };
        let secrets: Option<_> = secrets.iter().map(parse).collect();
        // The shorter limit tells a consumer that cannot be reached from one that is slow.
        let client =
            Client::builder().timeout(timeout).connect_timeout(timeout / 2).redirect(Policy::none()).no_proxy();
        Ok(Self {
            client: client.user_agent(concat!("homeward/", env!("CARGO_PKG_VERSION"))).build()?,
            secrets: secrets.context("a `webhook_secret` must be [NAME=]whsec_ and 24 or more bytes in base64")?,
        })
    }

    pub(super) async fn post(&self, url: &str, secret_name: &str, message: &Outgoing) -> Sent {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed();
        let keys = self.secrets.iter().filter(|(name, _)| name == secret_name);
        let signatures: Vec<_> =
            keys.flat_map(|(_, key)| key.sign(&message.event_id, now, message.payload.as_bytes())).collect();
        if signatures.is_empty() {
            return Sent::Unreachable(format!("a node has no `webhook_secret` named {secret_name}"));
        }
        let mut request = self
            .client
            .post(url)
            .header(CONTENT_TYPE, "application/cloudevents+json")
            .header(HEADER_WEBHOOK_ID, &message.event_id)
            .header(HEADER_WEBHOOK_TIMESTAMP, now)
            .header(HEADER_WEBHOOK_SIGNATURE, signatures.join(" "));
        if !message.traceparent.is_empty() {
            request = request.header("traceparent", &message.traceparent);
        }
        let response = match request.body(message.payload.clone()).send().await {
            Ok(response) => response,
            Err(error) => return no_answer(error),
        };
        let status = response.status();
        if response.content_length().is_some_and(|length| length <= MAX_ANSWER_BYTES) {
            let _ = response.bytes().await;
        }
        match status {
            StatusCode::ALREADY_REPORTED => Sent::Duplicate,
            status if status.is_success() => Sent::Accepted,
            status => Sent::Failed(Failure::of_status(status.as_u16())),
        }
    }
}

fn no_answer(error: reqwest::Error) -> Sent {
    let (is_unreachable, cause) = (error.is_connect(), if error.is_timeout() { "TIMEOUT" } else { "NO_ANSWER" });
    let why = anyhow::Error::new(error.without_url()).root_cause().to_string();
    if is_unreachable {
        Sent::Unreachable(format!("cannot connect: {why}"))
    } else {
        Sent::Failed(Failure::new(ErrorClass::Transient, cause, &why))
    }
}
