//! Calling any public RPC by its name, with JSON.

use std::sync::LazyLock;

use homeward_proto::PUBLIC_DESCRIPTORS;
use homeward_runtime::Authorized;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::Value;
use tonic::{
    Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder},
};
use tonic_prost::{ProstCodec, ProstEncoder};

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| DescriptorPool::decode(PUBLIC_DESCRIPTORS).unwrap());

pub(crate) async fn call_by_name(server: Authorized, name: &str, request: Request<Value>) -> Result<Value, Status> {
    let rpc = POOL.services().find_map(|service| service.methods().find(|rpc| rpc.name() == name)).unwrap();
    let request = request.map(|json| DynamicMessage::deserialize(rpc.input(), json).unwrap());
    let mut client = Grpc::new(server);
    client.ready().await.unwrap();
    let path = format!("/{}/{name}", rpc.parent_service().full_name()).parse().unwrap();
    let answer = client.unary(request, path, AnswersOfType(rpc.output())).await?;
    Ok(serde_json::to_value(answer.into_inner()).unwrap())
}

#[derive(Clone)]
struct AnswersOfType(MessageDescriptor);

impl Codec for AnswersOfType {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = ProstEncoder<DynamicMessage>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<_, ()>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Decoder for AnswersOfType {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        Ok(Some(DynamicMessage::decode(self.0.clone(), bytes).unwrap()))
    }
}
