//! The OpenAPI description, made from the routes and the `.proto` files, so that it cannot drift from either.

use std::{collections::BTreeMap, sync::LazyLock};

use homeward_proto::{PUBLIC_DESCRIPTORS, Reason, http::PROBLEM_JSON, levels};
use http::{Method, StatusCode};
use prost_reflect::{DescriptorPool, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Map, Value, json};

use super::{
    JSON,
    routes::{ROUTES, Route},
};

pub(super) static DESCRIPTION: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", describe()));

const ABOUT: &str = "Orders and claims that happen once, however often and wherever a caller retries. Bodies are \
    protobuf's JSON, so a request may also spell its fields in lowerCamelCase, and a response gives 64-bit integers as \
    strings. After no answer, or an error with Retry-After, send the same request with the same key.";

/// A request may leave out any field, and has more ways to write a value than a response.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Request,
    Response,
}

#[derive(Default)]
struct Schemas(BTreeMap<String, Value>);

fn describe() -> Value {
    let pool = DescriptorPool::decode(PUBLIC_DESCRIPTORS).expect("written by the build");
    let (mut schemas, mut paths) = (Schemas::default(), json!({}));
    for route in &ROUTES {
        let rpc = rpc_of(route, &pool).expect("a test reads the description");
        paths[route.full_path()][route.method.as_str().to_lowercase()] = schemas.operation(route, &rpc);
    }
    schemas.0.insert("Problem".to_owned(), problem());
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Homeward", "version": levels::RELEASE, "description": ABOUT},
        "paths": paths,
        // A server without an issuer of tokens needs none.
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas.0,
            "responses": errors().map(|(status, error)| (format!("Error{status}"), error)).collect::<Map<_, _>>(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
    })
}

fn rpc_of(route: &Route, pool: &DescriptorPool) -> Option<MethodDescriptor> {
    let (service, name) = route.rpc[1..].split_once('/')?;
    pool.get_service_by_name(service)?.methods().find(|rpc| rpc.name() == name)
}

impl Schemas {
    fn operation(&mut self, route: &Route, rpc: &MethodDescriptor) -> Value {
        let example: Value = serde_json::from_str(route.example).expect("a test reads the description");
        let (mut parameters, mut body) = (Vec::new(), Map::new());
        for field in rpc.input().fields().filter(|field| !route.without.contains(&field.name())) {
            let (name, description) = (field.name(), comment(&field.parent_file(), field.path()));
            if route.has_in_path(name) {
                let schema = if name == "order_id" { json!({"type": "string", "format": "uuid"}) } else { text() };
                parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
            } else if route.method == Method::GET {
                let mut parameter = json!({"name": name, "in": "query", "description": description});
                parameter["schema"] = self.value(&field.kind(), Side::Request);
                if let Some(value) = example.get(name) {
                    (parameter["required"], parameter["example"]) = (true.into(), value.clone());
                }
                parameters.push(parameter);
            } else if name == "idempotency_key" {
                let description = "The same in every retry. 1 to 255 bytes, in quotes or not.";
                parameters.push(json!({
                    "name": "Idempotency-Key", "in": "header", "required": true, "description": description, "schema": text(),
                }));
            } else {
                body.insert(name.to_owned(), self.field(&field, Side::Request));
            }
        }
        let mut success = json!({
            "description": "Success",
            "headers": {"Idempotent-Replayed": replayed_header()},
            "content": {JSON: {"schema": self.message(&rpc.output(), Side::Response)}},
        });
        if route.name == "CreateOrder" {
            success["links"] = links_from_an_order();
        }
        let failures = errors()
            .map(|(status, _)| (status.to_string(), json!({"$ref": format!("#/components/responses/Error{status}")})));
        let mut operation = json!({
            "operationId": route.name,
            "tags": [rpc.parent_service().name()],
            "description": comment(&rpc.parent_file(), rpc.path()),
            "parameters": parameters,
            "responses": Map::from_iter(std::iter::once(("200".to_owned(), success)).chain(failures)),
        });
        if route.method == Method::POST {
            let schema = self.add(rpc.input().name(), json!({"type": "object", "properties": body}));
            operation["requestBody"] = json!({"content": {JSON: {"schema": schema, "example": example}}});
        }
        operation
    }

    fn message(&mut self, message: &MessageDescriptor, side: Side) -> Value {
        let properties: Map<_, _> = message.fields().map(|it| (it.name().to_owned(), self.field(&it, side))).collect();
        let description = comment(&message.parent_file(), message.path());
        let mut schema = json!({"type": "object", "description": description, "properties": properties});
        if side == Side::Request {
            return self.add(&format!("{}Input", message.name()), schema);
        }
        let is_response = message.name().ends_with("Response");
        let is_always_set = |it: &FieldDescriptor| !it.supports_presence() || (is_response && it.name() == "order");
        schema["required"] = message.fields().filter(is_always_set).map(|it| it.name().to_owned()).collect();
        self.add(message.name(), schema)
    }

    fn field(&mut self, field: &FieldDescriptor, side: Side) -> Value {
        let mut schema = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                json!({"type": "object", "additionalProperties": self.value(&entry.map_entry_value_field().kind(), side)})
            }
            kind if field.is_list() => json!({"type": "array", "items": self.value(&kind, side)}),
            kind => self.value(&kind, side),
        };
        let is_number = matches!(field.kind(), Kind::Int32 | Kind::Int64) && !field.supports_presence();
        if side == Side::Request && !is_number {
            schema = json!({"anyOf": [schema, {"type": "null"}]});
        }
        schema["description"] = comment(&field.parent_file(), field.path()).into();
        schema
    }

    fn value(&mut self, kind: &Kind, side: Side) -> Value {
        let integer = |format| match (side, format) {
            (Side::Request, _) => json!({"type": ["integer", "string"], "format": format, "pattern": "^[+-]?[0-9]+$"}),
            (Side::Response, "int64") => json!({"type": "string", "format": format}),
            (Side::Response, _) => json!({"type": "integer", "format": format}),
        };
        match kind {
            Kind::String => json!({"type": "string"}),
            Kind::Bool => json!({"type": "boolean"}),
            Kind::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
            Kind::Int32 => integer("int32"),
            Kind::Int64 => integer("int64"),
            Kind::Enum(values) => {
                let names = Vec::from_iter(values.values().map(|value| value.name().to_owned()));
                let by_name = self.add(values.name(), json!({"type": "string", "enum": names}));
                if side == Side::Request { json!({"anyOf": [by_name, {"type": "integer"}]}) } else { by_name }
            }
            Kind::Message(message) => match message.full_name() {
                "google.protobuf.Timestamp" => json!({"type": "string", "format": "date-time"}),
                "google.protobuf.Duration" => json!({"type": "string", "pattern": r"^[0-9]+(\.[0-9]*)?s$"}),
                _ => self.message(message, side),
            },
            other => unimplemented!("no public field has been of the kind {other:?}; a test reads the description"),
        }
    }

    fn add(&mut self, name: &str, schema: Value) -> Value {
        self.0.insert(name.to_owned(), schema);
        json!({"$ref": format!("#/components/schemas/{name}")})
    }
}

fn links_from_an_order() -> Value {
    let parameters = json!({"tenant_id": "$response.body#/order/tenant_id", "order_id": "$response.body#/order/id"});
    let link = |route: &Route| (route.name, json!({"operationId": route.name, "parameters": parameters}));
    ROUTES.iter().filter(|route| route.has_in_path("order_id")).map(link).collect()
}

fn text() -> Value {
    json!({"type": "string", "minLength": 1})
}

fn replayed_header() -> Value {
    json!({"description": "Present if this is the key's stored answer", "schema": {"type": "string", "const": "true"}})
}

/// By status.
fn errors() -> impl Iterator<Item = (u16, Value)> {
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    for reason in (1..).map_while(|number| Reason::try_from(number).ok()) {
        if !matches!(reason, Reason::ClusterConflict | Reason::UpstreamUnavailable | Reason::ResponseNotStored) {
            reasons.entry(reason.http_status().as_u16()).or_default().push(reason.name());
        }
    }
    reasons.insert(StatusCode::METHOD_NOT_ALLOWED.as_u16(), vec![Reason::InvalidRequest.name()]);
    reasons.into_iter().map(|(status, names)| {
        let retry_after = json!({"description": "Seconds, if a retry can succeed", "schema": {"type": "integer"}});
        let error = json!({
            "description": names.join(", "),
            "headers": {"Retry-After": retry_after, "Idempotent-Replayed": replayed_header()},
            "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        });
        (status, error)
    })
}

fn problem() -> Value {
    let text = json!({"type": "string"});
    let violation = json!({"type": "object", "properties": {"field": text, "description": text}});
    json!({
        "type": "object",
        "description": "An error, in the form of RFC 9457",
        "required": ["title", "status", "reason", "detail", "metadata", "violations"],
        "properties": {
            "title": text,
            "status": {"type": "integer"},
            "reason": {"type": "string", "description": "What a program should act on. Later releases may add reasons."},
            "detail": text,
            "metadata": {"type": "object", "additionalProperties": text},
            "violations": {"type": "array", "items": violation},
            "retry_after_ms": {"type": "integer", "description": "Retry-After, more exactly"},
        },
    })
}

/// The one above an item of a `.proto` file.
fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut places = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let text = places.find(|place| place.path == path).map_or("", |place| place.leading_comments());
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rpc_of_callers_has_a_route() {
        let (pool, description) = (DescriptorPool::decode(PUBLIC_DESCRIPTORS).unwrap(), describe());
        for service in pool.services().filter(|service| service.package_name() == "homeward.v1") {
            for rpc in service.methods() {
                assert!(ROUTES.iter().any(|route| rpc_of(route, &pool).as_ref() == Some(&rpc)), "{}", rpc.name());
            }
        }
        let total = &description["components"]["schemas"]["Order"]["properties"]["total_minor"];
        assert_eq!(total["description"], "The items and the adjustments together.");
    }
}
