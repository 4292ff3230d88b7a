//! The provider's own record of intents and refunds, and Stripe's rules for changing it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{File, OpenOptions},
    io::{BufRead, BufReader, Write},
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::Faults;

pub(super) type Fields = BTreeMap<String, String>;
pub(super) type Answer = (StatusCode, Value);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Intent {
    pub id: String,
    pub created: u64,
    pub status: String,
    pub amount: i64,
    pub currency: String,
    pub payment_method: String,
    pub metadata: Fields,
    pub last_payment_error: Option<Value>,
    /// Not part of Stripe's object; kept here so that an intent is one line of the ledger's file.
    pub refunds: Vec<Refund>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Refund {
    pub id: String,
    pub status: String,
    pub amount: i64,
    pub metadata: Fields,
}

pub struct Ledger {
    /// Oldest first.
    intents: Vec<Intent>,
    index_by_id: HashMap<String, usize>,
    file: File,
}

pub(super) fn error(status: StatusCode, kind: &str, code: &str) -> Answer {
    (status, json!({"error": {"type": kind, "code": code, "message": code.replace('_', " ")}}))
}

fn invalid(code: &str) -> Answer {
    error(StatusCode::BAD_REQUEST, "invalid_request_error", code)
}

impl Ledger {
    /// Each line of the file is an intent as it was after a change.
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let lines = BufReader::new(file.try_clone()?).lines();
        let mut ledger = Self { intents: Vec::new(), index_by_id: HashMap::new(), file };
        for line in lines {
            ledger.remember(serde_json::from_str(&line?)?);
        }
        Ok(ledger)
    }

    pub fn intents(&self) -> &[Intent] {
        &self.intents
    }

    /// Adds an intent, or replaces the one with its id.
    pub fn put(&mut self, intent: Intent) -> Answer {
        let object = json!(intent);
        if self.file.write_all(format!("{object}\n").as_bytes()).is_err() {
            return error(StatusCode::INTERNAL_SERVER_ERROR, "api_error", "ledger_unwritable");
        }
        self.remember(intent);
        (StatusCode::OK, object)
    }

    fn remember(&mut self, intent: Intent) {
        match self.index_by_id.get(&intent.id) {
            Some(&index) => self.intents[index] = intent,
            None => {
                self.index_by_id.insert(intent.id.clone(), self.intents.len());
                self.intents.push(intent);
            }
        }
    }

    fn find(&self, id: &str) -> Result<Intent, Answer> {
        let found = self.index_by_id.get(id).map(|&index| self.intents[index].clone());
        found.ok_or_else(|| error(StatusCode::NOT_FOUND, "invalid_request_error", "resource_missing"))
    }

    pub(super) fn get(&self, id: &str) -> Result<Answer, Answer> {
        Ok((StatusCode::OK, json!(self.find(id)?)))
    }

    pub(super) fn create(&mut self, fields: &Fields) -> Result<Answer, Answer> {
        let field = |name: &str| fields.get(name).cloned().ok_or_else(|| invalid("parameter_missing"));
        let amount = field("amount")?.parse().map_err(|_| invalid("parameter_invalid_integer"))?;
        let payment_method = Some(field("payment_method")?).filter(|method| method.starts_with("pm_"));
        let intent = Intent {
            id: format!("pi_{}", Uuid::new_v4().simple()),
            created: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            status: "requires_confirmation".into(),
            amount: Some(amount).filter(|&amount| amount >= 50).ok_or_else(|| invalid("amount_too_small"))?,
            currency: field("currency")?,
            payment_method: payment_method.ok_or_else(|| invalid("resource_missing"))?,
            metadata: metadata_in(fields),
            ..Intent::default()
        };
        Ok(self.put(intent))
    }

    /// A payment method's name picks its fate, as with Stripe's test cards.
    pub(super) fn confirm(&mut self, id: &str, faults: &Faults) -> Result<Answer, Answer> {
        let intent = Some(self.find(id)?).filter(|intent| intent.status == "requires_confirmation");
        let intent = intent.ok_or_else(|| invalid("payment_intent_unexpected_state"))?;
        let method = &intent.payment_method;
        if method.contains("Declined") || faults.declined.contains(method) {
            let decline = json!({"type": "card_error", "code": "card_declined", "decline_code": "insufficient_funds"});
            self.put(Intent {
                status: "requires_payment_method".into(),
                last_payment_error: Some(decline.clone()),
                ..intent
            });
            return Ok((StatusCode::PAYMENT_REQUIRED, json!({"error": decline})));
        }
        let status = match method {
            _ if method.contains("authenticationRequired") => "requires_action",
            _ if method.contains("processing") => "processing",
            _ => "succeeded",
        };
        Ok(self.put(Intent { status: status.into(), ..intent }))
    }

    pub(super) fn cancel(&mut self, id: &str) -> Result<Answer, Answer> {
        let intent = Some(self.find(id)?).filter(|intent| intent.status.starts_with("requires_"));
        let intent = intent.ok_or_else(|| invalid("payment_intent_unexpected_state"))?;
        Ok(self.put(Intent { status: "canceled".into(), last_payment_error: None, ..intent }))
    }

    /// Newest first.
    pub(super) fn list(&self, fields: &Fields) -> Result<Answer, Answer> {
        let number = |name: &str, default| {
            fields.get(name).map_or(Ok(default), |text| text.parse().map_err(|_| invalid("parameter_invalid_integer")))
        };
        let (limit, since) = (number("limit", 10)?.min(100) as usize, number("created[gte]", 0)?);
        let end = match fields.get("starting_after") {
            Some(id) => *self.index_by_id.get(id).ok_or_else(|| invalid("resource_missing"))?,
            None => self.intents.len(),
        };
        let mut recent = self.intents[..end].iter().rev().filter(|intent| intent.created >= since);
        let data: Vec<_> = recent.by_ref().take(limit).collect();
        Ok((StatusCode::OK, json!({"data": data, "has_more": recent.next().is_some()})))
    }

    pub(super) fn refund(&mut self, fields: &Fields, faults: &Faults) -> Result<Answer, Answer> {
        let mut intent = self.find(fields.get("payment_intent").ok_or_else(|| invalid("parameter_missing"))?)?;
        let refunded: i64 =
            intent.refunds.iter().filter(|refund| refund.status != "failed").map(|refund| refund.amount).sum();
        match () {
            () if intent.status != "succeeded" => return Err(invalid("payment_intent_unexpected_state")),
            () if refunded >= intent.amount => return Err(invalid("charge_already_refunded")),
            () if faults.refuse_refunds => return Err(invalid("charge_disputed")),
            () => {}
        }
        let id = format!("re_{}", Uuid::new_v4().simple());
        let status = if faults.fail_refunds { "failed" } else { "succeeded" };
        let refund =
            Refund { id, status: status.into(), amount: intent.amount - refunded, metadata: metadata_in(fields) };
        intent.refunds.push(refund.clone());
        Ok((self.put(intent).0, json!(refund)))
    }

    pub(super) fn list_refunds(&self, fields: &Fields) -> Result<Answer, Answer> {
        let intent = self.find(fields.get("payment_intent").ok_or_else(|| invalid("parameter_missing"))?)?;
        Ok((StatusCode::OK, json!({"data": intent.refunds, "has_more": false})))
    }
}

fn metadata_in(fields: &Fields) -> Fields {
    let entry = |(name, value): (&String, &String)| {
        Some((name.strip_prefix("metadata[")?.strip_suffix(']')?.to_owned(), value.clone()))
    };
    fields.iter().filter_map(entry).collect()
}
