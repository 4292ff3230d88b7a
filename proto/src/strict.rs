//! Decoding that loses nothing. prost skips a field that it does not know, and reads an unknown enum value as the
//! default one. Both come from a newer release, and running without them could do the wrong thing.

use std::fmt;

use prost::{
    DecodeError, Name,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_reflect::{Kind, MessageDescriptor};

use crate::{descriptors, peer::ExchangeRequest};

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    Damaged(DecodeError),
    Unknown(Unknown),
}

/// A field, or with `value`, an enum's value in one.
#[derive(Debug, PartialEq)]
pub struct Unknown {
    /// Such as `payment.7`. A field that has no name here has its number.
    pub(crate) path: String,
    pub(crate) value: Option<i32>,
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            Some(value) => write!(f, "the value {value} in field {}", self.path),
            None => write!(f, "field {}", self.path),
        }
    }
}

impl From<DecodeError> for Unreadable {
    fn from(error: DecodeError) -> Self {
        Self::Damaged(error)
    }
}

pub fn decode<T: Name + Default>(bytes: &[u8]) -> Result<T, Unreadable> {
    // First, because it bounds the depth.
    let message = T::decode(bytes)?;
    descriptors::of::<T>().map_or(Ok(()), |descriptor| check(bytes, &descriptor, &|_| true)).map(|()| message)
}

/// Fails at the first field or enum value that this release lacks, or whose full name is not `is_allowed`.
///
/// It reads the bytes in place, because building a `DynamicMessage` would slow every order.
pub(crate) fn check(
    mut bytes: &[u8],
    message: &MessageDescriptor,
    is_allowed: &impl Fn(&str) -> bool,
) -> Result<(), Unreadable> {
    let unknown = |path: &str, value| Err(Unreadable::Unknown(Unknown { path: path.to_owned(), value }));
    while !bytes.is_empty() {
        let (number, mut content) = next_field(&mut bytes)?;
        let Some(field) = message.get_field(number) else { return unknown(&number.to_string(), None) };
        if !is_allowed(field.full_name()) {
            return unknown(field.name(), None);
        }
        match field.kind() {
            Kind::Message(inner) => check(content, &inner, is_allowed).map_err(|error| error.within(field.name()))?,
            // One value, or a packed list of them.
            Kind::Enum(values) => {
                while !content.is_empty() {
                    let value = decode_varint(&mut content)? as i32;
                    if !values.get_value(value).is_some_and(|known| is_allowed(known.full_name())) {
                        return unknown(field.name(), Some(value));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether an encoded `ExchangeRequest` has a call with something unknown in it. A probe is exempt, and so is the envelope:
/// they are how releases learn of each other.
pub(crate) fn has_newer_call(mut bytes: &[u8]) -> Result<bool, DecodeError> {
    let request = descriptors::of::<ExchangeRequest>().expect("compiled with the rest");
    while !bytes.is_empty() {
        let (number, content) = next_field(&mut bytes)?;
        let call = request.get_field(number).filter(|it| it.containing_oneof().is_some() && it.name() != "describe");
        if let Some(Kind::Message(call)) = call.map(|call| call.kind()) {
            return Ok(check(content, &call, &|_| true).is_err());
        }
    }
    Ok(false)
}

/// Its number and its content.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, &'a [u8]), DecodeError> {
    let (number, wire_type) = decode_key(bytes)?;
    let start = *bytes;
    skip_field(wire_type, number, bytes, DecodeContext::default())?;
    let mut content = &start[..start.len() - bytes.len()];
    if wire_type == WireType::LengthDelimited {
        decode_varint(&mut content)?;
    }
    Ok((number, content))
}

impl Unreadable {
    fn within(mut self, field: &str) -> Self {
        if let Self::Unknown(Unknown { path, .. }) = &mut self {
            *path = format!("{field}.{path}");
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use prost::Message;

    use super::*;
    use crate::v1::{CreateOrderRequest, LineItem, Order};

    fn found_in<T: Name + Default>(bytes: &[u8]) -> String {
        match decode::<T>(bytes).err() {
            Some(Unreadable::Unknown(unknown)) => unknown.to_string(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn what_a_newer_release_added_is_named_at_any_depth() {
        let field_99 = [0x98, 0x06, 1];
        assert_eq!(found_in::<Order>(&field_99), "field 99");
        let mut request = CreateOrderRequest { items: vec![LineItem::default()], ..Default::default() }.encode_to_vec();
        *request.last_mut().unwrap() = field_99.len() as u8;
        request.extend(field_99);
        assert_eq!(found_in::<CreateOrderRequest>(&request), "field items.99");
        let order = Order { status: 42, ..Order::default() };
        assert_eq!(found_in::<Order>(&order.encode_to_vec()), "the value 42 in field status");
    }

    #[test]
    fn another_librarys_encoding_of_known_fields_is_accepted() {
        let request = CreateOrderRequest { metadata: [("a".into(), String::new())].into(), ..Default::default() };
        let tag = request.encode_to_vec()[0];
        // An empty tenant, and an empty value in a map, both written out.
        assert_eq!(decode(&[0x0a, 0, tag, 5, 0x0a, 1, b'a', 0x12, 0]), Ok(request));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..ProptestConfig::default() })]

        /// Small numbers, so that many of the bytes are tags and lengths that fit.
        #[test]
        fn any_bytes_are_refused_or_read_as_prost_reads_them(bytes in prop::collection::vec(prop_oneof![0..4u8, 0..128u8], 0..8)) {
            match decode::<Order>(&bytes) {
                Ok(order) => prop_assert_eq!(Ok(order), Order::decode(&*bytes)),
                Err(Unreadable::Damaged(_)) => prop_assert!(Order::decode(&*bytes).is_err()),
                Err(Unreadable::Unknown(_)) => prop_assert!(Order::decode(&*bytes).is_ok()),
            }
        }
    }
}
