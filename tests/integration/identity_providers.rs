//! Tokens in the shapes that common identity providers give them, with the settings that the manual has for each.

use std::fs;

use homeward_proto::{
    Reason,
    admin::{GetStatusRequest, LetterFilter, ListDeadLettersRequest, admin_service_client::AdminServiceClient},
    v1::{CreateOrderRequest, order_service_client::OrderServiceClient},
};
use homeward_testbed::issuers::TokenIssuer;
use serde_json::{Value, json};

use crate::harness::{StrayRouter, TestCluster, eventually, fresh_key, order_request, refusal};

/// In the manual's order. Each may order for `acme`.
fn tokens() -> [Value; 6] {
    [
        json!({"iss": "https://keycloak.example/realms/shop", "aud": "account", "sub": "6f1c", "azp": "checkout",
               "realm_access": {"roles": ["offline_access", "checkout"]}, "scope": "profile email"}),
        json!({"iss": "https://shop.auth0.example/", "aud": ["https://homeward.example", "https://shop.auth0.example/userinfo"],
               "sub": "a1b2@clients", "scope": "openid create:orders", "https://shop.example/tenant": "acme"}),
        json!({"iss": "https://shop.okta.example/oauth2/default", "aud": "api://default", "sub": "0oa1", "cid": "0oa1",
               "scp": ["orders"]}),
        json!({"iss": "https://login.azure.example/TENANT_ID/v2.0", "aud": "APPLICATION_ID", "sub": "x9", "oid": "OBJECT_ID"}),
        json!({"iss": "https://kubernetes.default.svc.cluster.local", "aud": ["homeward"],
               "sub": "system:serviceaccount:shop:checkout", "kubernetes.io": {"namespace": "shop"}}),
        json!({"aud": ["homeward"], "sub": "spiffe://shop.example/checkout"}),
    ]
}

#[tokio::test]
async fn each_providers_token_orders_for_its_tenant_and_does_nothing_else() {
    let cluster = TestCluster::secure().await;
    let manual = fs::read_to_string("docs/identity-providers.md").unwrap();
    let examples: Vec<_> = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert_eq!(examples.len(), tokens().len());
    let (issuers, mut settings) = (tokens().map(|_| TokenIssuer::generate().unwrap()), String::new());
    for (index, (example, issuer)) in examples.iter().zip(&issuers).enumerate() {
        let (keys, mut jwks) = (
            cluster.dir().join(format!("{index}.json")),
            serde_json::from_str::<Value>(&issuer.jwks().unwrap()).unwrap(),
        );
        jwks["keys"][0]["use"] = if example.contains("spiffe") { "jwt-svid" } else { "sig" }.into();
        fs::write(&keys, jwks.to_string()).unwrap();
        let local =
            |line: &str| if line.starts_with("jwks") { format!("jwks = {keys:?}\n") } else { format!("{line}\n") };
        settings.extend(example.lines().map(local));
    }
    for (role, tenant) in [("caller", "*"), ("viewer", "acme")] {
        settings += &format!("[[issuer.grant]]\nsubject = 'two-hats'\nroles = '{role}'\ntenants = '{tenant}'\n");
    }
    let file = cluster.dir().join("issuers.toml");
    fs::write(&file, settings).unwrap();
    let flags = [format!("--token-issuers={}", file.display()), format!("--seed=us={}", cluster.peer_address("us"))];
    let router = StrayRouter::with_flags(&cluster, flags).await;
    let order = async |token: &str, tenant: &str| {
        let request = CreateOrderRequest { tenant_id: tenant.into(), ..order_request(&fresh_key()) };
        OrderServiceClient::new(cluster.connect_with(router.address, Some(token))).create_order(request).await
    };
    let native = cluster.token(&TokenIssuer::claims("caller"));
    for region in cluster.layout().regions() {
        let key = cluster.key_homed_in(region).await;
        let mut client = OrderServiceClient::new(cluster.connect_with(router.address, Some(&native)));
        eventually("the usual settings work beside the file", async || {
            client.create_order(order_request(&key)).await.is_ok()
        })
        .await;
    }

    let claims = json!({"aud": "homeward", "sub": "two-hats", "exp": TokenIssuer::claims("caller")["exp"]});
    let two_hats = issuers[5].sign(&claims).unwrap();
    let mut admin = AdminServiceClient::new(cluster.connect_with(router.address, Some(&two_hats)));
    let letters_of = |tenant: &str| ListDeadLettersRequest {
        filter: Some(LetterFilter { tenant_id: tenant.into(), ..Default::default() }),
        ..Default::default()
    };
    order(&two_hats, "globex").await.unwrap();
    admin.list_dead_letters(letters_of("acme")).await.unwrap();
    assert_eq!(refusal(admin.list_dead_letters(letters_of("globex")).await).reason(), Reason::PermissionDenied);

    for (index, mut claims) in tokens().into_iter().enumerate() {
        claims["exp"] = TokenIssuer::claims("caller")["exp"].take();
        // They mean nothing from an issuer whose settings do not name them.
        (claims["roles"], claims["tenants"]) = (json!(["operator"]), json!(["*"]));
        let token = issuers[index].sign(&claims).unwrap();
        order(&token, "acme").await.unwrap_or_else(|status| panic!("{claims}: {status}"));
        assert_eq!(refusal(order(&token, "globex").await).reason(), Reason::PermissionDenied, "{claims}");
        let status = AdminServiceClient::new(cluster.connect_with(router.address, Some(&token)))
            .get_status(GetStatusRequest {})
            .await;
        assert_eq!(refusal(status).reason(), Reason::PermissionDenied, "{claims}");

        let by_another_issuer = issuers[(index + 1) % issuers.len()].sign(&claims).unwrap();
        claims["aud"] = "billing".into();
        for token in [by_another_issuer, issuers[index].sign(&claims).unwrap()] {
            assert_eq!(refusal(order(&token, "acme").await).reason(), Reason::Unauthenticated, "{claims}");
        }
    }
}
