//! The orders in a file: JSON Lines, or JSON documents of which each is an order or an array of orders.

use anyhow::{Context, ensure};
use homeward_proto::{Refusal, json};
use prost::Name;
use serde_json::{Deserializer, value::RawValue};

/// One order's text.
pub(super) struct Entry<'a> {
    /// Where it starts, from 1.
    pub(super) line: usize,
    text: &'a str,
}

impl Entry<'_> {
    pub(super) fn request<T: Name + Default>(&self) -> Result<T, Refusal> {
        json::from_str(self.text).map_err(|error| {
            // The parser counts lines from the start of this entry.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            Refusal::invalid(
                format!("line {}", self.line + error.line().max(1) - 1),
                format!("is not an order: {cause}"),
            )
        })
    }
}

/// A broken line of JSON Lines is still an entry. Broken JSON that spans lines fails the whole file.
pub(super) fn entries(text: &str) -> anyhow::Result<Vec<Entry<'_>>> {
    let text = text.trim_start_matches('\u{feff}');
    let spans_lines = text.lines().map(str::trim).any(|line| line == "{" || line.starts_with(['[', ']', '}', '"']));
    let entries = match documents(text) {
        Err(_) if !spans_lines => lines(text),
        entries => entries?,
    };
    ensure!(!entries.is_empty(), "it holds no order");
    Ok(entries)
}

fn lines(text: &str) -> Vec<Entry<'_>> {
    (1..)
        .zip(text.lines())
        .filter(|(_, text)| !text.trim().is_empty())
        .map(|(line, text)| Entry { line, text })
        .collect()
}

fn documents(text: &str) -> anyhow::Result<Vec<Entry<'_>>> {
    let (mut entries, mut line, mut counted) = (Vec::new(), 1, 0);
    for document in Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.context("it is not JSON")?;
        let orders =
            if document.get().starts_with('[') { serde_json::from_str(document.get())? } else { vec![document] };
        for order in orders.into_iter().map(RawValue::get) {
            let start = order.as_ptr().addr() - text.as_ptr().addr();
            line += text[counted..start].matches('\n').count();
            counted = start;
            entries.push(Entry { line, text: order });
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use homeward_proto::v1::CreateOrderRequest;

    use super::*;

    fn read(text: &str) -> Vec<(usize, String)> {
        let outcome = |entry: &Entry| {
            entry.request::<CreateOrderRequest>().map_or_else(|fault| fault.message, |order| order.tenant_id)
        };
        entries(text).unwrap().iter().map(|entry| (entry.line, outcome(entry))).collect()
    }

    #[test]
    fn every_layout_gives_the_same_orders_with_their_own_lines() {
        for (text, lines) in [
            ("{\"tenant_id\":\"a\"}\n{\"tenantId\":\"b\"}", [1, 2]),
            ("\u{feff}\r\n{\"tenant_id\":\"a\"}\r\n \r\n{\"tenantId\":\"b\"}\r\n\r\n", [2, 4]),
            ("[{\"tenant_id\":\"a\"},{\"tenantId\":\"b\"}]", [1, 1]),
            ("[\n {\"tenant_id\":\"a\"},\n {\"tenantId\":\"b\"}\n]\n", [2, 3]),
            ("{\n \"tenant_id\": \"a\"\n}\n{\n \"tenantId\": \"b\"\n}\n", [1, 4]),
        ] {
            assert_eq!(read(text), [(lines[0], "a".to_owned()), (lines[1], "b".to_owned())], "{text}");
        }
    }

    #[test]
    fn a_fault_names_its_field() {
        for (text, start) in [
            (r#"{"items": [{}, {"quantity": "two"}]}"#, "items[1].quantity: "),
            (r#"{"items": [{"unitPriceMinor": 4.5}]}"#, "items[0].unitPriceMinor: "),
            (r#"{"customer_id": 7}"#, "customer_id: "),
            (r#"{"metadata": {"gift": true}}"#, "metadata.gift: "),
            (r#"{"adjustments": [{"kind": "tip"}]}"#, "adjustments[0].kind: "),
            (r#"{"payment": {"card": "x"}}"#, "payment: unrecognized field name 'card'"),
        ] {
            let fault = &read(&format!("\n{text}"))[0].1;
            assert!(fault.starts_with(&format!("line 2 is not an order: {start}")), "{fault}");
        }
    }

    #[test]
    fn a_fault_names_its_line() {
        let outcomes = read("{\"tenant_id\":\"a\"}\n{\"tenant_id\":\n{\"tenent\":1}\n{\"tenant_id\":\"d\"}");
        assert_eq!(outcomes[1].1, "line 2 is not an order: tenant_id: EOF while parsing a value");
        assert_eq!(outcomes[2].1, "line 3 is not an order: unrecognized field name 'tenent'");
        assert_eq!(outcomes[3], (4, "d".to_owned()));
        assert!(read("\n{\n\"tenent\": 1\n}")[0].1.starts_with("line 3 "));
        assert!(format!("{:#}", entries("[\n{},\n{,}]").err().unwrap()).contains("line 3"));
        assert_eq!(read("{\"tenant_id\":\n{\"tenant_id\":\"b\"}")[1], (2, "b".to_owned()));
        assert!(entries("// orders\n[\n{},\n{}\n]").is_err());
        for empty in ["", " \n", "[]"] {
            assert_eq!(entries(empty).err().unwrap().to_string(), "it holds no order");
        }
    }
}
