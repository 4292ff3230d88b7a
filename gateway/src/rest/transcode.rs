//! Turns an HTTP request into a gRPC one, and its answer back.

use std::{
    convert::Infallible,
    fmt::Display,
    sync::Arc,
    task::{Context, Poll},
};

use axum::extract::RawPathParams;
use bytes::{BufMut, Bytes};
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either, MapErr},
};
use homeward_proto::{
    Reason, Refusal,
    http::{IDEMPOTENCY_KEY, idempotency_key},
    json,
};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, Value};
use tonic::{Status, body::Body};
use tower::{BoxError, Service, ServiceExt};

use super::{JSON, Turns, routes::Route};

/// The largest result of a claim fits, in base64.
const MAX_BODY_BYTES: usize = 512 << 10;
/// A flag for compression, and a length.
const GRPC_PREFIX_BYTES: usize = 5;
/// A guess at what the path and the key add to a body.
const ROOM_FOR_NAMES: usize = 128;
const MAX_FAULT_BYTES: usize = 300;
const GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// Among a request's extensions, it says that the request came as HTTP.
#[derive(Clone)]
pub(super) struct JsonCall {
    pub(super) route: &'static Route,
    /// Of the RPC's request.
    pub(super) input: MessageDescriptor,
    /// Fields of the request, by name.
    pub(super) path: Arc<RawPathParams>,
    pub(super) uri: Uri,
    pub(super) turns: Turns,
}

#[derive(Clone)]
pub(crate) struct Transcode<S>(pub(crate) S);

impl<S> Service<Request<Body>> for Transcode<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future =
        Either<MapErr<S::Future, fn(Infallible) -> BoxError>, BoxFuture<'static, Result<Response<Body>, BoxError>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        match request.extensions_mut().remove::<JsonCall>() {
            None => Either::Left(self.0.call(request).map_err(Into::into)),
            Some(call) => Either::Right(call.make(self.0.clone(), request).err_into().boxed()),
        }
    }
}

impl JsonCall {
    async fn make<S>(self, service: S, mut request: Request<Body>) -> Result<Response<Body>, Refusal>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    {
        let tenant = self.path.iter().next().map_or("", |(_, tenant)| tenant);
        let _turn = self.turns.take(&mut request, (tenant, self.route.rpc)).await?;
        let (mut head, body) = request.into_parts();
        let body = read(body).await?;
        let message = self.message(&self.input, &head.headers, &body)?;
        let mut frame = Vec::with_capacity(body.len() + ROOM_FOR_NAMES);
        frame.put_bytes(0, GRPC_PREFIX_BYTES);
        message.encode(&mut frame).map_err(internal)?;
        let length = (frame.len() - GRPC_PREFIX_BYTES) as u32;
        frame[1..GRPC_PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        drop((body, message));
        for name in [IDEMPOTENCY_KEY, GRPC_ENCODING, GRPC_ACCEPT_ENCODING] {
            head.headers.remove(name);
        }

        let Ok(response) = service.oneshot(Request::from_parts(head, whole(frame))).await;
        if response.headers().contains_key(Status::GRPC_STATUS) {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let frame = body.collect().await.map_err(internal)?.to_bytes();
        let mut text =
            (self.route.write_answer)(frame.get(GRPC_PREFIX_BYTES..).unwrap_or_default()).map_err(internal)?;
        text.push(b'\n');
        head.headers.clear();
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        head.headers.insert(CONTENT_LENGTH, text.len().into());
        Ok(Response::from_parts(head, whole(text)))
    }

    /// The body may repeat what the path and the header say, as a line of a file of orders does.
    fn message(&self, input: &MessageDescriptor, headers: &HeaderMap, body: &[u8]) -> Result<DynamicMessage, Refusal> {
        let mut message = match self.route.method {
            Method::GET => self.query(input)?,
            _ if self.uri.query().is_some_and(|query| !query.is_empty()) => {
                return Err(Refusal::invalid("query", "must be empty in a POST; put the fields in the body"));
            }
            _ if headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") => {
                return Err(Refusal::invalid("body", "must not be compressed"));
            }
            _ if body.trim_ascii().is_empty() => DynamicMessage::new(input.clone()),
            _ => {
                let text = str::from_utf8(body).map_err(|_| Refusal::invalid("body", "must be UTF-8"))?;
                json::parse(input, text).map_err(|error| unreadable("body", error))?
            }
        };
        let key = self.route.needs_key_header().then(|| idempotency_key(headers)?.ok_or_else(Refusal::missing_key));
        let key = key.transpose()?.map(|key| ("idempotency_key", key, "differs from the Idempotency-Key header"));
        let in_path = self.path.iter().map(|(name, value)| (name, value.to_owned(), "differs from the path"));
        for (name, value, fault) in in_path.chain(key) {
            let field = message.get_field_by_name_mut(name).ok_or_else(|| internal("the route names no field"))?;
            if field.as_str().is_some_and(|given| !given.is_empty() && given != value) {
                return Err(Refusal::invalid(name, fault));
            }
            *field = Value::String(value);
        }
        Ok(message)
    }

    /// Protobuf's JSON takes every other single value as a string.
    fn query(&self, input: &MessageDescriptor) -> Result<DynamicMessage, Refusal> {
        let mut fields = serde_json::Map::new();
        for (name, value) in url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()) {
            let field = input.get_field_by_name(&name).or_else(|| input.get_field_by_json_name(&name));
            let field = field.filter(|field| !self.route.without.contains(&field.name()));
            let field =
                field.ok_or_else(|| unreadable("query", format_args!("{name} is no parameter of this route")))?;
            let value = match (field.kind(), value.parse::<bool>()) {
                (Kind::Bool, Ok(flag)) => flag.into(),
                _ => value.into(),
            };
            if fields.insert(field.name().to_owned(), value).is_some() {
                return Err(Refusal::invalid(field.name(), "must not be given twice"));
            }
        }
        json::parse_value(input, &fields.into()).map_err(|error| unreadable("query", error))
    }
}

async fn read(body: Body) -> Result<Bytes, Refusal> {
    let fault = |error: BoxError| match error.downcast_ref::<Status>().and_then(Refusal::from_status) {
        Some(of_the_stack) => of_the_stack,
        None if error.is::<LengthLimitError>() => {
            Refusal::invalid("body", format!("must be at most {} KiB", MAX_BODY_BYTES >> 10))
        }
        None => unreadable("body", error),
    };
    Ok(Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(fault)?.to_bytes())
}

fn whole(bytes: Vec<u8>) -> Body {
    Body::new(Full::new(Bytes::from(bytes)))
}

fn unreadable(part: &str, error: impl Display) -> Refusal {
    let fault = format!("cannot be read: {error}");
    Refusal::invalid(part, &fault[..fault.floor_char_boundary(MAX_FAULT_BYTES)])
}

fn internal(error: impl Display) -> Refusal {
    Refusal::new(Reason::Internal, error.to_string())
}
