//! Every RPC, against every wrong identity.

use std::{collections::BTreeSet, fs};

use homeward_proto::{
    PUBLIC_DESCRIPTORS, Reason, Refusal, Reply,
    peer::{CompareSlots, Describe, ExchangeRequest, peer_service_client::PeerServiceClient},
    v1::{GetOrderRequest, order_service_client::OrderServiceClient},
};
use homeward_runtime::Authorized;
use homeward_testbed::{
    cluster::Member,
    issuers::{Authority, Certified, TokenIssuer},
};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use serde_json::{Value, json};
use tonic::{
    Code, Request, Status,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::harness::{TENANT, TestCluster, call_by_name, channel, fresh_key, order_request, refusal};

const ROLES: [&str; 4] = ["caller", "viewer", "operator", "approver"];
const STAFF: &[&str] = &["viewer", "operator", "approver"];
const SPANNING_TENANTS: [&str; 19] = [
    "ResolveClaim",
    "ReapplyErasures",
    "AcceptLoss",
    "ReleaseReference",
    "RepairSlots",
    "ListOpenCommands",
    "ComparePayments",
    "Reconcile",
    "RefreshPayment",
    "ChangeSubscription",
    "ListDeadLetters",
    "GroupDeadLetters",
    "GetDeadLetter",
    "RepairDeadLetter",
    "DiscardDeadLetters",
    "CreateReplay",
    "ChangeReplay",
    "GetReplay",
    "ListReplays",
];
const NO_SUCH_ORDER: &str = "01940000-0000-7abc-8000-000000000000";
/// They show nothing of a tenant or of the cluster, and probes and tools need them before they have a token.
const OPEN_SERVICES: [&str; 2] = ["grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"];

/// Each RPC, the roles that may call it, and a request.
fn table() -> Vec<(&'static str, &'static [&'static str], Value)> {
    let item = json!({"sku": "tea", "quantity": 1, "unit_price_minor": 450});
    let order =
        json!({"tenant_id": TENANT, "idempotency_key": "k", "customer_id": "c", "currency": "USD", "items": [item]});
    let mut import = order.clone();
    import["create_time"] = json!("2020-01-01T00:00:00Z");
    let key = json!({"tenant_id": TENANT, "idempotency_key": "k"});
    let on_order = |field: &str, value: Value| json!({"tenant_id": TENANT, "idempotency_key": "k", "order_id": NO_SUCH_ORDER, field: value});
    let on_claim =
        |field: &str, value: &str| json!({"tenant_id": TENANT, "scope": "s", "idempotency_key": "k", field: value});
    vec![
        ("CreateOrder", &["caller"], order),
        ("ImportOrder", &["caller", "operator"], import),
        ("EraseCustomer", &["operator"], json!({"tenant_id": TENANT, "customer_id": "nobody", "reason": "r"})),
        ("ListErasures", STAFF, json!({"tenant_id": TENANT})),
        ("ReapplyErasures", &["operator"], json!({})),
        ("AbandonKey", &["caller"], key.clone()),
        ("CancelOrder", &["caller"], json!({"tenant_id": TENANT, "idempotency_key": "k", "order_id": NO_SUCH_ORDER})),
        (
            "UpdateOrderStatus",
            &["caller"],
            json!({"tenant_id": TENANT, "idempotency_key": "k", "order_id": NO_SUCH_ORDER, "status": "ORDER_STATUS_SHIPPED"}),
        ),
        ("RefundOrder", &["caller"], on_order("amount_minor", json!(1))),
        ("CapturePayment", &["caller"], on_order("amount_minor", json!(1))),
        ("AmendOrder", &["caller"], on_order("metadata", json!({"a": "b"}))),
        ("MintKeys", &["caller"], json!({"tenant_id": TENANT})),
        (
            "Claim",
            &["caller"],
            json!({"tenant_id": TENANT, "scope": "s", "idempotency_key": fresh_key(), "attempt_id": "a"}),
        ),
        ("Renew", &["caller"], on_claim("token", "1")),
        ("Release", &["caller"], on_claim("token", "1")),
        ("Complete", &["caller"], on_claim("token", "1")),
        ("GetClaim", &["caller"], on_claim("fingerprint", "")),
        ("ListUnknownClaims", STAFF, json!({"tenant_id": TENANT})),
        ("ResolveClaim", &["operator"], json!({"id": NO_SUCH_ORDER, "nothing_happened": true, "reason": "r"})),
        ("GetOrder", &ROLES, json!({"tenant_id": TENANT, "order_id": NO_SUCH_ORDER})),
        ("ListOrders", &ROLES, json!({"tenant_id": TENANT})),
        ("LookupKey", &ROLES, key.clone()),
        ("GetTimeline", STAFF, key.clone()),
        ("FindCommands", STAFF, key.clone()),
        ("Locate", STAFF, key),
        ("ListOpenCommands", STAFF, json!({})),
        ("ComparePayments", STAFF, json!({"since": "2020-01-01T00:00:00Z"})),
        ("Reconcile", &["operator"], json!({"order_id": NO_SUCH_ORDER})),
        ("RefreshPayment", &["operator"], json!({"order_id": NO_SUCH_ORDER})),
        ("ChangeSubscription", &["operator"], json!({"remove": "none"})),
        ("ListSubscriptions", STAFF, json!({})),
        ("ListDeadLetters", STAFF, json!({})),
        ("GroupDeadLetters", STAFF, json!({})),
        ("GetDeadLetter", STAFF, json!({"id": NO_SUCH_ORDER})),
        ("GetDeadLetter", &["operator", "approver"], json!({"id": NO_SUCH_ORDER, "with_payload": true})),
        ("RepairDeadLetter", &["operator"], json!({"id": NO_SUCH_ORDER})),
        ("DiscardDeadLetters", &["operator"], json!({"ids": [NO_SUCH_ORDER], "reason": "r"})),
        ("CreateReplay", &["operator"], json!({"plan": {"reason": "r"}})),
        ("ChangeReplay", &["operator"], json!({"id": NO_SUCH_ORDER, "action": "REPLAY_ACTION_RESUME"})),
        ("ChangeReplay", &["approver"], json!({"id": NO_SUCH_ORDER, "action": "REPLAY_ACTION_APPROVE"})),
        ("ChangeReplay", &["approver"], json!({"id": NO_SUCH_ORDER, "action": "REPLAY_ACTION_REJECT"})),
        ("GetReplay", STAFF, json!({"id": NO_SUCH_ORDER})),
        ("ListReplays", STAFF, json!({})),
        ("AcceptLoss", &["operator"], json!({"region": "us"})),
        ("ReleaseReference", &["operator"], json!({"tenant_id": TENANT, "client_reference": "r", "dry_run": true})),
        ("RepairSlots", &["operator"], json!({"dry_run": true})),
        ("GetStatus", STAFF, json!({})),
        ("GetUpgrade", STAFF, json!({})),
        ("FinishUpgrade", &["operator"], json!({})),
        ("GetOverview", STAFF, json!({})),
        ("GetRebalance", STAFF, json!({})),
        ("Verify", STAFF, json!({})),
        ("ListAudit", STAFF, json!({})),
        ("InitCluster", &["operator"], json!({})),
        ("ChangeTopology", &["operator"], json!({"set_paused": false})),
    ]
}

/// The reason of the refusal, if there is one. Each call claims to be a peer's and an operator's, to no effect.
async fn call(server: Authorized, rpc: &MethodDescriptor, request: &Value) -> Option<Reason> {
    let mut request = Request::new(request.clone());
    for (name, value) in
        [("x-forwarded-by", "homeward-router"), ("homeward-peer", "homeward-node"), ("roles", "operator")]
    {
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    let answer = call_by_name(server, rpc.name(), request).await;
    answer.is_err().then(|| refusal(answer).reason())
}

fn claims_with(role: &str, claim: &str, value: Value) -> Value {
    let mut claims = TokenIssuer::claims(role);
    claims[claim] = value;
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

async fn services_of(server: Authorized) -> BTreeSet<String> {
    let list = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        host: String::new(),
    };
    let mut answers =
        ServerReflectionClient::new(server).server_reflection_info(tokio_stream::once(list)).await.unwrap();
    match answers.get_mut().message().await.unwrap().and_then(|answer| answer.message_response) {
        Some(MessageResponse::ListServicesResponse(list)) => {
            list.service.into_iter().map(|service| service.name).collect()
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn every_rpc_refuses_every_wrong_identity() {
    let cluster = TestCluster::secure().await;
    let (pool, stranger) = (DescriptorPool::decode(PUBLIC_DESCRIPTORS).unwrap(), TokenIssuer::generate().unwrap());
    for server in [Member::Router("us"), Member::Node("eu", 0)].map(|server| cluster.address(server)) {
        let services = services_of(cluster.connect_with(server, None)).await;
        let guarded = services.iter().filter(|name| !OPEN_SERVICES.contains(&name.as_str()));
        let rpcs: Vec<_> =
            guarded.flat_map(|name| pool.get_service_by_name(name).unwrap().methods().collect::<Vec<_>>()).collect();
        let listed: BTreeSet<_> = table().into_iter().map(|(name, ..)| name).collect();
        assert_eq!(
            rpcs.iter().map(MethodDescriptor::name).collect::<BTreeSet<_>>(),
            listed,
            "an RPC is not in the table"
        );

        for (name, roles, request) in table() {
            let rpc = rpcs.iter().find(|rpc| rpc.name() == name).unwrap();
            let outcome = async |token: Option<&str>| call(cluster.connect_with(server, token), rpc, &request).await;
            let with = |claim, value| cluster.token(&claims_with(roles[0], claim, value));
            assert_eq!(outcome(None).await, Some(Reason::Unauthenticated), "{name} with no token");
            for (flaw, token) in [
                ("expired", with("exp", json!(1_700_000_000))),
                ("not valid yet", with("nbf", json!(9_000_000_000u64))),
                ("for another audience", with("aud", json!("billing"))),
                ("from another issuer", with("iss", json!("elsewhere"))),
                ("with no audience", with("aud", Value::Null)),
                ("with no issuer", with("iss", Value::Null)),
                ("with no expiry", with("exp", Value::Null)),
                ("with no subject", with("sub", Value::Null)),
                ("signed by a stranger", stranger.sign(&TokenIssuer::claims(roles[0])).unwrap()),
                ("that is no JWT", "nonsense".to_owned()),
            ] {
                assert_eq!(outcome(Some(&token)).await, Some(Reason::Unauthenticated), "{name} with a token {flaw}");
            }
            let spans_tenants = SPANNING_TENANTS.contains(&name);
            if spans_tenants || request.get("tenant_id").is_some() {
                let other_tenants = with("tenants", json!(["globex", "ACME"]));
                assert_eq!(
                    outcome(Some(&other_tenants)).await,
                    Some(Reason::PermissionDenied),
                    "{name} for another tenant"
                );
            }
            for role in ROLES.into_iter().chain(["guest"]) {
                let found = outcome(Some(&cluster.token(&claims_with(
                    role,
                    "tenants",
                    json!([if spans_tenants { "*" } else { TENANT }]),
                ))))
                .await;
                let expected = (!roles.contains(&role)).then_some(Reason::PermissionDenied);
                assert_eq!(
                    found.filter(|reason| ![
                        Reason::OrderNotFound,
                        Reason::NotFound,
                        Reason::ClusterConflict,
                        Reason::ClaimLost
                    ]
                    .contains(reason)),
                    expected,
                    "{name} as {role}"
                );
            }
        }
    }

    // Whoever could name another tenant's payment could refund it.
    let (.., mut paid) = table().into_iter().find(|(name, ..)| *name == "ImportOrder").unwrap();
    (paid["idempotency_key"], paid["provider_reference"], paid["dry_run"]) =
        (json!("paid"), json!("pi_1"), json!(true));
    for (tenant, is_allowed) in [(TENANT, false), ("*", true)] {
        let token = cluster.token(&claims_with("operator", "tenants", json!([tenant])));
        let server = cluster.connect_with(cluster.address(Member::Router("us")), Some(&token));
        let answer = call_by_name(server, "ImportOrder", Request::new(paid.clone())).await;
        assert_eq!(answer.err().map(|status| status.code()), (!is_allowed).then_some(Code::PermissionDenied));
    }
    assert_eq!(cluster.count("orders").await, 1);
}

#[tokio::test]
async fn another_tenants_order_looks_the_same_whether_or_not_it_exists() {
    let cluster = TestCluster::secure().await;
    let client_of = |tenant| {
        let token = cluster.token(&claims_with("caller", "tenants", json!([tenant])));
        OrderServiceClient::new(cluster.connect_with(cluster.address(Member::Router("us")), Some(&token)))
    };
    let id = client_of(TENANT).create_order(order_request("k")).await.unwrap().into_inner().order.unwrap().id;
    let get = async |tenant: &str, id: &str| {
        let request = GetOrderRequest { tenant_id: tenant.into(), order_id: id.into(), ..GetOrderRequest::default() };
        refusal(client_of("globex").get_order(request).await)
    };
    assert_eq!(get(TENANT, &id).await, get(TENANT, NO_SUCH_ORDER).await);
    assert_eq!(get("globex", &id).await.reason(), Reason::OrderNotFound);
}

#[tokio::test]
async fn the_peer_port_takes_only_a_routers_or_a_nodes_certificate() {
    let peer_service = fs::read_to_string("proto/homeward/peer/v1/peer_service.proto").unwrap();
    assert_eq!(peer_service.matches(" rpc ").count(), 1, "an RPC of the peer port is not tested here");

    let cluster = TestCluster::secure().await;
    let authority = &cluster.keys().authority;
    let cluster_id = cluster.status(Member::Router("us")).await.unwrap().cluster_id;
    let exchange = async |port, certified: Option<Certified>, call: homeward_proto::Call| -> Result<Reply, Status> {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.certificate()));
        if let Some(Certified { certificate, key }) = certified {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        let channel = Endpoint::from_shared(format!("https://{port}")).unwrap().tls_config(tls).unwrap().connect_lazy();
        let call = ExchangeRequest {
            timeout_ms: 30_000,
            newest_level: homeward_proto::levels::NEWEST,
            cluster_id: cluster_id.clone(),
            call: Some(call),
            ..Default::default()
        };
        let mut request = Request::new(tokio_stream::once(call));
        let operator = format!("Bearer {}", cluster.token(&TokenIssuer::claims("operator")));
        request.metadata_mut().insert("authorization", operator.parse().unwrap());
        request.metadata_mut().insert("homeward-peer", "homeward-node".parse().unwrap());
        let mut replies = PeerServiceClient::new(channel).exchange(request).await?;
        Ok(replies.get_mut().message().await?.unwrap().reply.unwrap())
    };
    let (port, named) = (cluster.peer_address("us"), |name| authority.certify(name).ok());
    let (probe, compare) = (|| Describe::default().into(), || CompareSlots::default().into());

    assert!(matches!(exchange(port, named("homeward-router"), probe()).await, Ok(Reply::Description(_))));
    assert!(matches!(exchange(port, named("homeward-node"), compare()).await, Ok(Reply::SlotStates(_))));
    let as_router = exchange(port, named("homeward-router"), compare()).await;
    assert!(
        matches!(&as_router, Ok(Reply::Refusal(refusal)) if refusal.reason() == Reason::PermissionDenied),
        "{as_router:?}"
    );
    for caller in ["checkout.example", "*.example"] {
        assert_eq!(refusal(exchange(port, named(caller), probe()).await).reason(), Reason::PermissionDenied);
    }
    let foreign = Authority::generate().unwrap().certify("homeward-node").ok();
    for certificate in [None, foreign] {
        let status = exchange(port, certificate, probe()).await.unwrap_err();
        assert_eq!(Refusal::from_status(&status), None, "the handshake should fail");
    }
    assert!(PeerServiceClient::new(channel(port)).exchange(tokio_stream::empty()).await.is_err(), "in plain text");
    let public = cluster.address(Member::Node("us", 0));
    assert_eq!(exchange(public, named("homeward-node"), probe()).await.unwrap_err().code(), Code::Unimplemented);
}
