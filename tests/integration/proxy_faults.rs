//! The proxy, while its service, its caller, its cluster or the proxy itself fails.

use std::fs;
use std::time::{Duration, SystemTime};

use futures::future::join;
use homeward_testbed::{Proxies, cluster::Member::Router};
use nix::sys::signal::Signal;
use reqwest::{RequestBuilder, StatusCode};
use tokio::net::TcpStream;

use crate::harness::{Service, TestCluster, eventually, http_client, problem_in};

fn post(proxies: &Proxies, region: usize, path: &str, key: &str) -> RequestBuilder {
    http_client().post(format!("http://{}{path}", proxies.address(region))).header("idempotency-key", key)
}

/// Retries as a caller would, and returns the body.
async fn until_created(request: RequestBuilder) -> String {
    let mut body = String::new();
    eventually("the request succeeds", async || {
        let response = request.try_clone().unwrap().send().await.unwrap();
        let is_created = response.status() == StatusCode::CREATED;
        body = response.text().await.unwrap();
        is_created
    })
    .await;
    body
}

async fn until_unknown(request: RequestBuilder) {
    let answer = async || problem_in(request.try_clone().unwrap().send().await.unwrap()).await;
    eventually("the outcome is unknown", async || answer().await == (409, "OUTCOME_UNKNOWN".into())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_connect_frees_the_key_and_silence_is_never_sent_again() {
    let (cluster, mut service) = (TestCluster::new().await, Service::new());
    let proxies =
        cluster.start_proxies(service.address, &["--tenant=acme", "--upstream-timeout=3s", "--lease=1h"]).await;
    assert_eq!(
        problem_in(post(&proxies, 0, "/", "k").send().await.unwrap()).await,
        (503, "UPSTREAM_UNAVAILABLE".into())
    );
    service.start();
    assert_eq!(until_created(post(&proxies, 1, "/", "k")).await, "1");

    for path in ["/broken", "/held"] {
        assert_eq!(
            problem_in(post(&proxies, 0, path, path).send().await.unwrap()).await,
            (409, "OUTCOME_UNKNOWN".into())
        );
        until_unknown(post(&proxies, 2, path, path)).await;
    }
    assert_eq!(service.requests(), ["POST / 0", "POST /broken 0", "POST /held 0"]);
    assert_eq!(cluster.operate("claim list").await["claims"][0]["note"], "POST /held");

    let (broken, held, body) =
        (cluster.unknown_claim("/broken").await, cluster.unknown_claim("/held").await, cluster.dir().join("body"));
    fs::write(&body, r#"{"id": 2}"#).unwrap();
    cluster
        .operate(&format!("claim resolve {broken} --status 201 --result {} --reason seen --yes", body.display()))
        .await;
    cluster.operate(&format!("claim resolve {held} --nothing-happened --reason unseen --yes")).await;
    service.set_open(true);
    assert_eq!(until_created(post(&proxies, 1, "/broken", "/broken")).await, r#"{"id": 2}"#);
    assert_eq!(until_created(post(&proxies, 1, "/held", "/held")).await, "4");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_finishes_without_its_caller_and_through_a_drain_and_a_killed_one_is_unknown() {
    let (cluster, service) = (TestCluster::new().await, Service::started());
    let proxies = cluster.start_proxies(service.address, &["--tenant=acme", "--lease=1s", "--drain-timeout=90s"]).await;
    for (region, key) in ["left", "killed"].into_iter().enumerate() {
        tokio::select! {
            answer = post(&proxies, region, "/held", key).send() => panic!("{answer:?}"),
            () = service.wait_for_requests(region + 1) => {}
        }
    }
    proxies.signal(0, Signal::SIGTERM);
    proxies.signal(1, Signal::SIGKILL);
    until_unknown(post(&proxies, 2, "/held", "killed")).await;
    eventually("it drains", async || TcpStream::connect(proxies.address(0)).await.is_err()).await;
    let later = humantime::format_rfc3339(SystemTime::now() + Duration::from_secs(2));
    let is_renewed = format!("claims where key = 'left' and lease_end > '{later}'");
    eventually("the lease is renewed meanwhile", async || cluster.count(&is_renewed).await == 1).await;

    service.set_open(true);
    eventually("it exits", async || proxies.has_exited(0)).await;
    assert_eq!(until_created(post(&proxies, 2, "/held", "left")).await, "1");
    until_unknown(post(&proxies, 2, "/held", "killed")).await;
    assert_eq!(service.requests().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_its_cluster_it_refuses_keys_and_loses_no_answer() {
    let (cluster, service) = (TestCluster::new().await, Service::started());
    let proxies = cluster.start_proxies(service.address, &["--tenant=acme", "--lease=1h"]).await;

    // The claim is made, and the proxy does not hear of it.
    let slow = "create function slow() returns trigger language plpgsql as $$ begin
            while exists (select from hold) loop perform pg_sleep(0.05); end loop; return new;
        end $$;
        create table hold (); insert into hold default values;
        create trigger slow before insert on claims for each row execute function slow()";
    let key = cluster.key_homed_in("us").await;
    for router in [Router("eu"), Router("ap")] {
        cluster.kill(router).await.unwrap();
    }
    cluster.execute("us", slow).await;
    assert_eq!(problem_in(post(&proxies, 1, "/", &key).send().await.unwrap()).await, (503, "HOME_UNAVAILABLE".into()));
    cluster.execute("us", "delete from hold").await;
    assert_eq!(until_created(post(&proxies, 2, "/", &key)).await, "1");

    let lose_the_cluster = async {
        service.wait_for_requests(2).await;
        cluster.kill(Router("us")).await.unwrap();
        service.set_open(true);
    };
    assert_eq!(join(until_created(post(&proxies, 0, "/held", "answered")), lose_the_cluster).await.0, "2");
    assert_eq!(problem_in(post(&proxies, 0, "/", "new").send().await.unwrap()).await, (503, "HOME_UNAVAILABLE".into()));
    assert_eq!(until_created(http_client().get(format!("http://{}/", proxies.address(0)))).await, "3");

    cluster.start(Router("eu")).await.unwrap();
    assert_eq!(until_created(post(&proxies, 2, "/held", "answered")).await, "2");
    assert_eq!(until_created(post(&proxies, 0, "/", "new")).await, "4");
}
