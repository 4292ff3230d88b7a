//! Reading a command that came as a CloudEvent. Even of one that cannot be run, as much is kept as can be read.

use base64::prelude::{BASE64_STANDARD, Engine};
use homeward_placement::Slot;
use homeward_proto::{
    COMMAND_TYPE_PREFIX,
    admin::{DeadLetter, ErrorClass},
    json,
    peer::{MessageName, RunMessage, run_message::Command},
    validation::{MAX_NAME_BYTES, check_command},
};
use serde::de::Error;
use serde_json::Value;

use super::{
    Failure, Key, Operation,
    event::{SCHEMA_VERSION, trace_id_in},
    failure::storable,
};

pub(crate) struct Queued {
    /// What a dead letter would say of it.
    pub(crate) heading: DeadLetter,
    pub(crate) traceparent: String,
    /// The call, and the slot whose home runs it.
    pub(crate) run: Result<(Slot, RunMessage), Failure>,
}

impl Queued {
    pub(crate) fn read(payload: &str) -> Self {
        let envelope = unwrapped(payload);
        let readable = envelope.as_ref().unwrap_or(&Value::Null);
        let first_of = |paths: &[&str]| {
            let mut texts = paths.iter().filter_map(|path| readable.pointer(path)?.as_str());
            // One character too many, so that a name that is too long is not cut down to a valid one.
            storable(texts.find(|text| !text.is_empty()).unwrap_or_default(), MAX_NAME_BYTES + 4)
        };
        let traceparent = first_of(&["/traceparent"]);
        let heading = DeadLetter {
            event_id: first_of(&["/id"]),
            r#type: first_of(&["/type"]),
            tenant_id: first_of(&["/data/tenant_id", "/data/tenantId", "/tenantid"]),
            idempotency_key: first_of(&["/data/idempotency_key", "/data/idempotencyKey", "/idempotencykey"]),
            order_id: first_of(&["/data/order_id", "/data/orderId"]),
            schema_version: storable(&schema_version(readable), MAX_NAME_BYTES),
            trace_id: trace_id_in(&traceparent),
            ..DeadLetter::default()
        };
        let run = envelope.as_ref().map_err(unreadable).and_then(run_in);
        Self { heading, traceparent, run }
    }

    /// The customer that a message names, even if it is not JSON, or is not packed as it should be.
    pub(crate) fn customer_in(payload: &str) -> Option<String> {
        let envelope = unwrapped(payload).unwrap_or_default();
        match ["/data/customer_id", "/data/customerId"].iter().find_map(|path| envelope.pointer(path)) {
            Some(Value::String(customer)) => return Some(customer.clone()),
            Some(Value::Number(customer)) => return Some(customer.to_string()),
            _ => {}
        }
        let lower_case = payload.to_ascii_lowercase();
        let end_of = |name: &str| Some(lower_case.find(name)? + name.len());
        let rest = &payload[end_of("customer_id").or_else(|| end_of("customerid"))?..];
        let value = rest.trim_start_matches(|c: char| "\\\"':=".contains(c) || c.is_whitespace());
        value.split(['\\', '"', '\'', ',', '}']).next().map(|customer| customer.trim_end().to_owned())
    }

    /// The key that a command with this heading has used or would use; `None` if it cannot have had one.
    pub(crate) fn key_of(heading: &DeadLetter) -> Option<Key> {
        let operation = match heading.r#type.strip_prefix(COMMAND_TYPE_PREFIX) {
            Some("cancel_order") => Operation::Cancel(heading.order_id.parse().ok()?),
            Some("update_order_status") => Operation::SetStatus(heading.order_id.parse().ok()?),
            Some("refund_order") => Operation::Refund(heading.order_id.parse().ok()?),
            Some("capture_payment") => Operation::Capture(heading.order_id.parse().ok()?),
            Some("amend_order") => Operation::Amend(heading.order_id.parse().ok()?),
            // Also for a mistyped type: its producer may have sent the key again as a create.
            _ => Operation::Create,
        };
        let (tenant, text) = (heading.tenant_id.clone(), heading.idempotency_key.clone());
        (is_name(&tenant) && is_name(&text)).then_some(Key { tenant, operation, text })
    }
}

/// The CloudEvent with its `data` as JSON, however its producer has packed it.
fn unwrapped(payload: &str) -> serde_json::Result<Value> {
    let parse = |text: &str| serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}'));
    let mut envelope = parse(payload)?;
    // An SNS topic, unless its subscription has raw delivery.
    if let Some(message) = envelope["Message"].as_str().filter(|_| envelope["Type"] == "Notification") {
        envelope = parse(message)?;
    }
    // An SDK that was given the data as bytes, or as text.
    if let Some(encoded) = envelope["data_base64"].as_str() {
        let bytes =
            BASE64_STANDARD.decode(encoded).map_err(|_| serde_json::Error::custom("data_base64 is not base64"))?;
        envelope["data"] = serde_json::from_slice(&bytes)?;
    } else if let Some(text) = envelope["data"].as_str() {
        envelope["data"] = parse(text)?;
    }
    // An attribute may be an integer, which means the same as its digits.
    for name in ["id", "tenantid", "idempotencykey"] {
        if let Some(number) = envelope[name].as_i64() {
            envelope[name] = number.to_string().into();
        }
    }
    Ok(envelope)
}

fn run_in(envelope: &Value) -> Result<(Slot, RunMessage), Failure> {
    let text = |name: &str| envelope[name].as_str().unwrap_or_default();
    let invalid = |fault: &str| Failure::new(ErrorClass::Poison, "INVALID_ENVELOPE", fault);
    if text("specversion") != "1.0" {
        return Err(invalid("specversion must be \"1.0\""));
    }
    if let Some(name) = ["id", "source"].into_iter().find(|name| !is_name(text(name))) {
        return Err(invalid(&format!("{name} must be 1 to {MAX_NAME_BYTES} bytes, with no control characters")));
    }
    if schema_version(envelope) != SCHEMA_VERSION {
        return Err(Failure::new(ErrorClass::Poison, "UNKNOWN_SCHEMA", "this node reads only schemaversion 1"));
    }
    let data = &envelope["data"];
    let command = match text("type").strip_prefix(COMMAND_TYPE_PREFIX) {
        Some("create_order") => json::read(data).map(Command::Create),
        Some("cancel_order") => json::read(data).map(Command::Cancel),
        Some("update_order_status") => json::read(data).map(Command::SetStatus),
        Some("refund_order") => json::read(data).map(Command::Refund),
        Some("capture_payment") => json::read(data).map(Command::Capture),
        Some("amend_order") => json::read(data).map(Command::Amend),
        _ => {
            let fault = "type must be homeward.command. and create_order, cancel_order, update_order_status, \
                refund_order, capture_payment or amend_order";
            return Err(Failure::new(ErrorClass::Poison, "UNKNOWN_TYPE", fault));
        }
    };
    let mut command = command.map_err(|error| unreadable(&error))?;
    let (tenant, key) = command.names_mut();
    for (attribute, field) in [("tenantid", tenant), ("idempotencykey", key)] {
        if field.is_empty() {
            text(attribute).clone_into(field);
        } else if !["", field].contains(&text(attribute)) {
            return Err(invalid(&format!("{attribute} differs from the one in data")));
        }
    }
    let slot = check_command(&command).map_err(|refusal| Failure::of_refusal(&refusal))?;
    let name = MessageName { source: text("source").to_owned(), id: text("id").to_owned() };
    Ok((slot, RunMessage { name: Some(name), command: Some(command), ..RunMessage::default() }))
}

fn schema_version(envelope: &Value) -> String {
    match &envelope["schemaversion"] {
        Value::Null => SCHEMA_VERSION.to_owned(),
        Value::String(version) => version.clone(),
        other => other.to_string(),
    }
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

/// Without the values that the parser quotes, because a viewer may read an error but not a payload.
fn unreadable(error: &serde_json::Error) -> Failure {
    let text = error.to_string();
    let text = match (text.split_once(['"', '`']), text.rsplit_once(['"', '`'])) {
        (Some((before, _)), Some((_, after))) => format!("{before}...{after}"),
        _ => text,
    };
    Failure::new(ErrorClass::Poison, "UNREADABLE", &text)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn envelope() -> Value {
        let data = json!({"tenantId": "acme", "idempotency_key": "k", "customerId": "c", "currency": "usd", "items": [{"sku": "tea", "quantity": "2"}]});
        json!({"specversion": "1.0", "id": "m-1", "source": "shop", "type": "homeward.command.create_order", "data": data})
    }

    fn with(path: [&str; 2], value: Value) -> String {
        let mut envelope = envelope();
        *path.iter().filter(|name| !name.is_empty()).fold(&mut envelope, |inner, name| &mut inner[name]) = value;
        envelope.to_string()
    }

    #[test]
    fn the_key_may_be_in_the_data_or_the_envelope() {
        let clean = Queued::read(&envelope().to_string()).run.unwrap();
        assert_eq!(clean.0, Slot::of_key("acme", "k"));
        let mut moved = envelope();
        moved["idempotencykey"] = moved["data"].as_object_mut().unwrap().remove("idempotency_key").unwrap();
        assert_eq!(Queued::read(&format!("\u{feff}{moved:#}\r\n")).run.unwrap(), clean);
    }

    #[test]
    fn a_producers_usual_wrapping_means_the_same() {
        let (clean, data) = (Queued::read(&envelope().to_string()), envelope()["data"].to_string());
        let mut encoded = envelope();
        (encoded["data"], encoded["data_base64"]) = (Value::Null, BASE64_STANDARD.encode(&data).into());
        let from_topic = json!({"Type": "Notification", "MessageId": "other", "Message": encoded.to_string()});
        for payload in [with(["data", ""], data.into()), encoded.to_string(), from_topic.to_string()] {
            let read = Queued::read(&payload);
            assert_eq!((&read.heading, &read.run), (&clean.heading, &clean.run), "{payload}");
        }
    }

    #[test]
    fn a_fault_is_poison_names_its_cause_and_quotes_no_value() {
        for (payload, cause, words) in [
            ("{".to_owned(), "UNREADABLE", "line 1"),
            (json!({"Type": "Notification", "Message": "secret"}).to_string(), "UNREADABLE", "line 1"),
            (with(["data_base64", ""], json!("secret!")), "UNREADABLE", "base64"),
            ("[]".to_owned(), "INVALID_ENVELOPE", "specversion"),
            (with(["id", ""], json!("a\0")), "INVALID_ENVELOPE", "id must"),
            (with(["idempotencykey", ""], json!("secret")), "INVALID_ENVELOPE", "differs"),
            (with(["schemaversion", ""], json!(2)), "UNKNOWN_SCHEMA", "only"),
            (with(["type", ""], json!("secret")), "UNKNOWN_TYPE", "create_order"),
            (with(["data", "items"], json!("secret")), "UNREADABLE", "expected"),
            (with(["data", "customerId"], json!(4111)), "UNREADABLE", "integer ..., expected"),
            (with(["data", "colour"], json!("secret")), "UNREADABLE", "colour"),
            (with(["data", "idempotency_key"], json!("")), "INVALID_REQUEST", "idempotency_key is required"),
        ] {
            let failure = Queued::read(&payload).run.unwrap_err();
            assert_eq!((failure.class, &*failure.cause), (ErrorClass::Poison, cause), "{payload}");
            assert!(failure.text.contains(words) && !failure.text.contains("secret"), "{failure:?}");
        }
    }

    #[test]
    fn the_customer_is_found_in_a_message_that_cannot_be_run() {
        let whole = with(["data", "customerId"], json!("Ada L"));
        let mut encoded = envelope();
        encoded["data_base64"] = BASE64_STANDARD.encode(r#"{"customer_id": "Ada L"}"#).into();
        let cut_short = &whole[..whole.len() - 9];
        let from_topic = json!({"Type": "Notification", "Message": cut_short}).to_string();
        for payload in [&whole, &encoded.to_string(), cut_short, &from_topic, "{'CustomerID': 'Ada L'}"] {
            assert_eq!(Queued::customer_in(payload).as_deref(), Some("Ada L"), "{payload}");
        }
        assert_eq!(Queued::customer_in(&with(["data", "customerId"], json!(41))).as_deref(), Some("41"));
        assert_eq!(Queued::customer_in("{}"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_heading_can_be_stored_and_names_the_slot_that_would_run_it(key in "[\\x00 aé]{0,3}|.{200,300}") {
            let queued = Queued::read(&with(["data", "idempotency_key"], json!(key)));
            prop_assert!(!queued.heading.idempotency_key.contains('\0'));
            if let Ok((slot, _)) = queued.run {
                prop_assert_eq!(Queued::key_of(&queued.heading).map(|key| key.slot()), Some(slot));
            }
        }
    }
}
