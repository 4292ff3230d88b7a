//! tonic's codec starts each direction of each call with 8 KiB, and most messages need a few hundred bytes. It would
//! also drop the fields of a request that this release does not know.

use std::{any::Any, marker::PhantomData};

use prost::{DecodeError, Message, Name, bytes::Buf};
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
/// The gateway refuses an unknown status in these itself, together with the request's other faults.
const VALIDATES_STATUS: [&str; 2] = ["ListOrdersRequest", "UpdateOrderStatusRequest"];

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

impl<T: Name + Default + 'static> Decoder for Reader<T> {
    type Item = T;
    type Error = Status;

    /// An answer may have newer fields.
    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<T>, Status> {
        match T::NAME.ends_with("Request") {
            true => read_request(&buffer.copy_to_bytes(buffer.remaining())).map(Some),
            false => T::decode(buffer).map(Some).map_err(damaged),
        }
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BYTES, HAND_ON_BYTES)
    }
}

fn read_request<T: Name + Default + 'static>(bytes: &[u8]) -> Result<T, Status> {
    if T::NAME == ExchangeRequest::NAME {
        let mut request = T::decode(bytes).map_err(damaged)?;
        // The node refuses a request with no call, and the stream's other calls go on.
        if let Some(newer) = <dyn Any>::downcast_mut::<ExchangeRequest>(&mut request)
            && strict::has_newer_call(bytes).map_err(damaged)?
        {
            newer.call = None;
        }
        return Ok(request);
    }
    let decoded = match strict::decode(bytes) {
        Err(Unreadable::Unknown(Unknown { path, value: Some(_) }))
            if path == "status" && VALIDATES_STATUS.contains(&T::NAME) =>
        {
            return T::decode(bytes).map_err(damaged);
        }
        decoded => decoded,
    };
    let request = decoded.map_err(|error| match error {
        Unreadable::Damaged(error) => damaged(error),
        Unreadable::Unknown(Unknown { path, value: Some(value) }) => {
            Refusal::invalid(path, format!("has the unknown value {value}")).into()
        }
        Unreadable::Unknown(field) => {
            let why = format!("the request has {field}, which release {} does not know", levels::RELEASE);
            Refusal::new(Reason::UpgradePending, why).into()
        }
    })?;
    levels::admit_fields::<T>(bytes, levels::OF_THIS_CALL.try_get().unwrap_or(levels::NEWEST))?;
    Ok(request)
}

fn damaged(error: DecodeError) -> Status {
    Status::internal(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Call,
        peer::{Chunk, Describe},
        v1::CreateOrderRequest,
    };

    #[test]
    fn a_peers_call_with_an_unknown_field_is_not_passed_on_but_a_probe_is() {
        let field_99 = [0x98, 0x06, 1];
        let read = |call: Call, in_call: bool| {
            let mut bytes = ExchangeRequest { id: 7, ..Default::default() }.encode_to_vec();
            bytes.extend([0xc0, 0x3e, 1]);
            call.encode(&mut bytes);
            if in_call {
                *bytes.last_mut().unwrap() = field_99.len() as u8;
                bytes.extend(field_99);
            }
            read_request::<ExchangeRequest>(&bytes).map(|request| (request.id, request.call.is_some())).unwrap()
        };
        assert_eq!(read(CreateOrderRequest::default().into(), false), (7, true));
        assert_eq!(read(CreateOrderRequest::default().into(), true), (7, false));
        assert_eq!(read(Describe::default().into(), true), (7, true));
    }

    #[test]
    fn a_request_is_read_at_the_level_of_its_call() {
        let bytes = Chunk { of_level: 2, ..Chunk::default() }.encode_to_vec();
        let read_at = |level| levels::OF_THIS_CALL.sync_scope(level, || read_request::<Chunk>(&bytes));
        assert!(read_at(1).unwrap_err().message().contains("field of_level needs level 2"));
        assert_eq!(read_at(2).unwrap().of_level, 2);
    }
}
