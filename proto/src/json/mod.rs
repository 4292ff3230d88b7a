//! Protobuf's JSON form of the public messages.

pub(crate) mod fields;

use prost::Name;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, MethodDescriptor, SerializeOptions};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Error, Value};
use serde_path_to_error::{Segment, Track};

use crate::descriptors;

/// With the field names of the `.proto` files, and no field left out.
const FORM: SerializeOptions = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);

/// `name` is such as `homeward.v1.OrderService/CreateOrder`.
pub fn rpc_named(name: &str) -> Option<MethodDescriptor> {
    let (service, rpc) = name.split_once('/')?;
    descriptors::THIS_RELEASE.get_service_by_name(service)?.methods().find(|each| each.name() == rpc)
}

/// For any message. The answers of `homeward.v1`, and their parts, also implement `Serialize`, which is faster.
pub fn to_value<T: Name>(message: &T) -> Result<Value, Error> {
    let message = DynamicMessage::decode(descriptor::<T>()?, &*message.encode_to_vec()).map_err(Error::custom)?;
    message.serialize_with_options(serde_json::value::Serializer, &FORM)
}

pub fn from_str<T: Name + Default>(text: &str) -> Result<T, Error> {
    parse(&descriptor::<T>()?, text)?.transcode_to().map_err(Error::custom)
}

/// Accepts both of protobuf's spellings of a field name. Unlike protobuf, it refuses `null` for a number.
pub fn parse(descriptor: &MessageDescriptor, text: &str) -> Result<DynamicMessage, Error> {
    let text = text.trim_start_matches('\u{feff}');
    // From the text, so that an error has its line.
    let mut json = serde_json::Deserializer::from_str(text);
    // Following the path costs an allocation for each field, so only a text with a fault is read that way.
    let message = DynamicMessage::deserialize(descriptor.clone(), &mut json)
        .or_else(|_| deserialize(descriptor, &mut serde_json::Deserializer::from_str(text)))?;
    json.end()?;
    if text.contains("null") {
        refuse_null_numbers(&serde_json::from_str(text)?, descriptor, "")?;
    }
    Ok(message)
}

pub fn read<'a, T: Name + Default>(json: impl Deserializer<'a, Error = Error>) -> Result<T, Error> {
    parse_value(&descriptor::<T>()?, &Value::deserialize(json)?)?.transcode_to().map_err(Error::custom)
}

pub fn parse_value(descriptor: &MessageDescriptor, json: &Value) -> Result<DynamicMessage, Error> {
    let message = deserialize(descriptor, json)?;
    refuse_null_numbers(json, descriptor, "").map(|()| message)
}

/// An error names the field in which it was found.
fn deserialize<'a>(
    descriptor: &MessageDescriptor,
    json: impl Deserializer<'a, Error = Error>,
) -> Result<DynamicMessage, Error> {
    let mut track = Track::new();
    let message =
        DynamicMessage::deserialize(descriptor.clone(), serde_path_to_error::Deserializer::new(json, &mut track));
    let path = track.path();
    message.map_err(|error| match path.iter().next_back() {
        None | Some(Segment::Unknown) if path.iter().len() < 2 => error,
        // The parser finds the line and column again at the end of the text.
        _ => Error::custom(format_args!("{}: {error}", path.to_string().trim_end_matches(".?"))),
    })
}

/// Exports write `null` for an empty cell, and protobuf would read that as a price of zero.
fn refuse_null_numbers(json: &Value, message: &MessageDescriptor, path: &str) -> Result<(), Error> {
    for (name, value) in json.as_object().into_iter().flatten() {
        let Some(field) = message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name)) else {
            continue;
        };
        let path = format!("{path}{}", field.name());
        match (field.kind(), value) {
            (Kind::Message(inner), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    refuse_null_numbers(item, &inner, &format!("{path}[{index}]."))?;
                }
            }
            (Kind::Message(inner), _) if !field.is_map() => refuse_null_numbers(value, &inner, &format!("{path}."))?,
            (Kind::Message(_) | Kind::String | Kind::Bytes | Kind::Bool | Kind::Enum(_), _) => {}
            // Where a number is optional, `null` leaves it unset.
            (_, Value::Null) if !field.supports_presence() && !field.is_list() => {
                return Err(Error::custom(format_args!("{path} must be a number, not null")));
            }
            _ => {}
        }
    }
    Ok(())
}

fn descriptor<T: Name>() -> Result<MessageDescriptor, Error> {
    descriptors::of::<T>().ok_or_else(|| Error::custom("not a message of Homeward"))
}

#[cfg(test)]
mod tests {
    use prost_reflect::Value as Field;
    use serde::Serialize;

    use super::*;
    use crate::v1::*;

    /// Every field is set, whichever fields the message has by now. An enum gets `number`.
    fn filled(descriptor: MessageDescriptor, number: i32) -> DynamicMessage {
        let mut message = DynamicMessage::new(descriptor.clone());
        for field in descriptor.fields() {
            let text = || Field::String("a \"é\"\n".to_owned());
            let one = match field.kind() {
                _ if field.is_map() => Field::Map([(prost_reflect::MapKey::String("k".into()), text())].into()),
                Kind::Message(inner) => Field::Message(filled(inner, number)),
                Kind::Enum(_) => Field::EnumNumber(number),
                Kind::String => text(),
                Kind::Bytes => Field::Bytes(vec![0xfb, 0xff].into()),
                Kind::Bool => Field::Bool(true),
                Kind::Int32 => Field::I32(120_000_000),
                Kind::Int64 => Field::I64(1_800_000_000),
                other => panic!("{} is a {other:?}: check that serde writes it as protobuf does", field.full_name()),
            };
            message.set_field(&field, if field.is_list() { Field::List(vec![one]) } else { one });
        }
        message
    }

    fn assert_same_both_ways<T: Name + Default + Serialize>() {
        let full = [1, 2, 99].map(|number| filled(descriptor::<T>().unwrap(), number).transcode_to::<T>().unwrap());
        for answer in full.into_iter().chain([T::default()]) {
            assert_eq!(serde_json::to_value(&answer).unwrap(), to_value(&answer).unwrap(), "{}", T::NAME);
        }
    }

    #[test]
    fn serde_writes_an_answer_as_reflection_does() {
        assert_same_both_ways::<CreateOrderResponse>();
        assert_same_both_ways::<ListOrdersResponse>();
        assert_same_both_ways::<RefundOrderResponse>();
        assert_same_both_ways::<LookupKeyResponse>();
        assert_same_both_ways::<AbandonKeyResponse>();
        assert_same_both_ways::<MintKeysResponse>();
        assert_same_both_ways::<ClaimResponse>();
        assert_same_both_ways::<GetClaimResponse>();
        assert_same_both_ways::<RenewResponse>();
    }

    #[test]
    fn null_is_never_read_as_zero_and_still_stands_for_absent_text() {
        for (name, field) in
            [("unit_price_minor", "unit_price_minor"), ("unitPriceMinor", "unit_price_minor"), ("quantity", "quantity")]
        {
            let text = format!(r#"{{"items": [{{"sku": "tea"}}, {{"{name}": null}}]}}"#);
            let value: Value = serde_json::from_str(&text).unwrap();
            for error in
                [from_str::<CreateOrderRequest>(&text).unwrap_err(), read::<CreateOrderRequest>(&value).unwrap_err()]
            {
                assert_eq!(error.to_string(), format!("items[1].{field} must be a number, not null"));
            }
        }
        let absent = r#"{"client_reference": null, "payment": null, "metadata": null, "items": null}"#;
        assert_eq!(from_str::<CreateOrderRequest>(absent).unwrap(), CreateOrderRequest::default());
        assert!(from_str::<CreateOrderRequest>("{} {}").is_err());
    }
}
