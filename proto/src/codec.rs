//! tonic's codec starts each direction of each call with 8 KiB, and most messages need a few hundred bytes. It would
//! also drop the fields of a caller's request that this release does not know.

use std::marker::PhantomData;

use prost::{Message, Name, bytes::Buf};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

use crate::{
    Reason, Refusal, levels,
    peer::ExchangeRequest,
    strict::{self, Unknown, Unreadable},
};

/// A buffer grows when a message needs more.
const FIRST_BYTES: usize = 512;
/// A stream hands on what it has encoded once it has this much.
const HAND_ON_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct SmallBuffers<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent: Message + 'static, Received: Name + Default + 'static> Codec for SmallBuffers<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = Reader<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_BYTES, HAND_ON_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        Reader(PhantomData)
    }
}

pub(crate) struct Reader<T>(PhantomData<T>);

impl<T: Name + Default> Decoder for Reader<T> {
    type Item = T;
    type Error = Status;

    /// An answer may have newer fields, and so may a peer's call: its sender has held it to the cluster's level.
    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<T>, Status> {
        let decoded = match T::NAME.ends_with("Request") && T::NAME != ExchangeRequest::NAME {
            true => strict::decode(&buffer.copy_to_bytes(buffer.remaining())),
            false => T::decode(buffer).map_err(Unreadable::Damaged),
        };
        decoded.map(Some).map_err(|error| match error {
            Unreadable::Damaged(error) => Status::internal(error.to_string()),
            Unreadable::Unknown(Unknown { path, value: Some(value) }) => {
                Refusal::invalid(path, format!("has the unknown value {value}")).into()
            }
            Unreadable::Unknown(field) => {
                let why = format!("the request has {field}, which release {} does not know", levels::RELEASE);
                Refusal::new(Reason::UpgradePending, why).into()
            }
        })
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BYTES, HAND_ON_BYTES)
    }
}
