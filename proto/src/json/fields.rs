//! The fields that protobuf's JSON writes differently from serde. `build.rs` attaches these to the generated answers.

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use prost_types::Timestamp;
use serde::{Serialize, Serializer};

pub(crate) fn as_text<S: Serializer>(number: &i64, json: S) -> Result<S::Ok, S::Error> {
    json.collect_str(number)
}

pub(crate) fn as_base64<S: Serializer>(bytes: &[u8], json: S) -> Result<S::Ok, S::Error> {
    json.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD))
}

pub(crate) fn as_time<S: Serializer>(time: &Option<Timestamp>, json: S) -> Result<S::Ok, S::Error> {
    json.collect_str(&time.unwrap_or_default())
}

/// A value from a later release has no name here, so it stays a number.
pub(crate) fn by_name<E: TryFrom<i32> + Serialize, S: Serializer>(&number: &i32, json: S) -> Result<S::Ok, S::Error> {
    match E::try_from(number) {
        Ok(value) => value.serialize(json),
        Err(_) => json.serialize_i32(number),
    }
}
