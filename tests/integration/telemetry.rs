//! Traces, metrics and logs, as real collectors see them.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    process::Command,
    sync::{Arc, Mutex},
};

use homeward_proto::v1::{CreateOrderRequest, order_service_client::OrderServiceClient};
use homeward_testbed::{
    cluster::{Member, Tethered},
    issuers::TokenIssuer,
    simulator::Simulator,
};
use nix::sys::signal::Signal;
use opentelemetry_proto::tonic::collector::{
    metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse, metrics_service_server as metrics},
    trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse, trace_service_server as traces},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Result,
    codec::CompressionEncoding,
    transport::{Server, server::TcpIncoming},
};

use crate::harness::{
    Broker, Sandbox, TestCluster, create, create_in_burst, eventually, fresh_key, order_request, paid_request,
};

const TRACE_ID: u128 = 0x4bf92f3577b34da6a3ce929d0e0e4736;
const CALLERS_SPAN: u64 = 0x00f067aa0ba902b7;

fn traced(request: CreateOrderRequest) -> Request<CreateOrderRequest> {
    let mut request = Request::new(request);
    request.metadata_mut().insert("traceparent", format!("00-{TRACE_ID:032x}-{CALLERS_SPAN:016x}-01").parse().unwrap());
    request
}

fn sending_to(collector: &TcpListener) -> Vec<String> {
    vec![format!("--otlp-endpoint=http://{}", collector.local_addr().unwrap())]
}

#[derive(Clone, Default)]
struct Collector {
    traces: Arc<Mutex<Vec<ExportTraceServiceRequest>>>,
    metric_names: Arc<Mutex<BTreeSet<String>>>,
}

#[tonic::async_trait]
impl traces::TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>> {
        self.traces.lock().unwrap().push(request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl metrics::MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>> {
        let scopes = request.into_inner().resource_metrics.into_iter().flat_map(|resource| resource.scope_metrics);
        self.metric_names.lock().unwrap().extend(scopes.flat_map(|scope| scope.metrics).map(|metric| metric.name));
        Ok(Response::new(Default::default()))
    }
}

impl Collector {
    /// The spans below the caller's, each the child of the one before, with their server's attributes as text.
    fn chain(&self) -> Vec<(String, String)> {
        let (exports, mut chain, mut parent) =
            (self.traces.lock().unwrap(), Vec::new(), CALLERS_SPAN.to_be_bytes().to_vec());
        let spans = exports.iter().flat_map(|export| &export.resource_spans).flat_map(|server| {
            server.scope_spans.iter().flat_map(|scope| &scope.spans).map(|span| (span, &server.resource))
        });
        while let Some((span, server)) =
            spans.clone().find(|(span, _)| span.trace_id == TRACE_ID.to_be_bytes() && span.parent_span_id == parent)
        {
            chain.push((span.name.clone(), format!("{server:?}")));
            parent.clone_from(&span.span_id);
        }
        chain
    }
}

impl Collector {
    fn serve_on(listener: TcpListener) -> Self {
        let collector = Self::default();
        let server = Server::builder()
            .add_service(
                traces::TraceServiceServer::new(collector.clone()).accept_compressed(CompressionEncoding::Gzip),
            )
            .add_service(
                metrics::MetricsServiceServer::new(collector.clone()).accept_compressed(CompressionEncoding::Gzip),
            );
        tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        collector
    }
}

#[tokio::test]
async fn the_standard_variables_steer_the_export() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", listener.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_SERVICE_NAME", "orders"),
        ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment=staging,cloud.region=west-1"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
        ("OTEL_BSP_SCHEDULE_DELAY", "100"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_on"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "soon"),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let collector = Collector::serve_on(listener);
    let cluster = TestCluster::with(|options| options.node_environment = variables.into()).await;

    create(&cluster.orders(Member::Node("us", 0)), "k").await.unwrap();
    let traces = || format!("{:?}", collector.traces.lock().unwrap());
    eventually("a call that no caller traced is traced", async || traces().contains("CreateOrder")).await;
    for (value, is_there) in [("\"orders\"", true), ("staging", true), ("west-1", true), ("homeward-node", false)] {
        assert_eq!(traces().contains(value), is_there, "{value}");
    }
    eventually("the metrics arrive", async || collector.metric_names.lock().unwrap().contains("homeward.calls")).await;
    assert!(cluster.server_logs().contains("OTEL_EXPORTER_OTLP_TIMEOUT is ignored"));
}

#[tokio::test]
async fn a_collector_gets_one_connected_trace_of_a_forwarded_call_and_the_metrics() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (flags, collector) = (sending_to(&listener), Collector::serve_on(listener));
    let cluster =
        TestCluster::with(|options| (options.node_flags, options.router_flags) = (flags.clone(), flags)).await;

    let key = cluster.key_homed_in("eu").await;
    cluster.orders(Member::Router("us")).create_order(traced(order_request(&key))).await.unwrap();
    eventually("the spans arrive", async || collector.chain().len() >= 4).await;
    let expected = [
        ("CreateOrder", "router", "us"),
        ("forward", "router", "us"),
        ("home", "node", "eu"),
        ("commit", "node", "eu"),
    ];
    for ((name, server), (expected, role, region)) in collector.chain().into_iter().zip(expected) {
        assert_eq!(name, expected);
        assert!(
            server.contains(&format!("homeward-{role}")) && server.contains(&format!("{region:?}")),
            "{name}: {server}"
        );
    }
    assert_eq!(cluster.count(&format!("events where traceparent like '00-{TRACE_ID:032x}-%-01'")).await, 1);
    let has = |name| collector.metric_names.lock().unwrap().contains(name);
    eventually("the metrics arrive", async || has("homeward.calls") && has("homeward.batch_size")).await;
}

#[tokio::test]
async fn calls_and_a_shutdown_never_wait_for_a_collector_that_hangs() {
    let never_accepting = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flags = [sending_to(&never_accepting), vec!["--trace-ratio=1".into()]].concat();
    let cluster =
        TestCluster::with(|options| (options.node_flags, options.router_flags) = (flags.clone(), flags)).await;
    let router = cluster.orders(Member::Router("us"));
    // Twice the spans that the export queue and a batch in flight can hold: a call that waited for room would fail.
    for _ in 0..30 {
        let keys: Vec<_> = std::iter::repeat_with(fresh_key).take(100).collect();
        futures::future::try_join_all(keys.iter().map(|key| create_in_burst(&router, key))).await.unwrap();
    }
    cluster.terminate(Member::Router("us")).await.unwrap();
    let log = fs::read_to_string(cluster.log_of(Member::Router("us"))).unwrap();
    assert!(log.contains("the collector did not take the last telemetry"), "{log}");
}

#[tokio::test]
async fn logs_are_json_with_the_trace_id_and_hold_no_secret_at_any_level() {
    let flags = vec!["--log=trace".to_owned()];
    let cluster = TestCluster::with(|options| {
        (options.secure, options.node_flags, options.router_flags) = (true, flags.clone(), flags)
    })
    .await;
    let (good, bad) = (
        cluster.token(&TokenIssuer::claims("caller")),
        TokenIssuer::generate().unwrap().sign(&TokenIssuer::claims("caller")).unwrap(),
    );
    let paying = paid_request("paying", "pm_very_secret");
    for (token, request) in [(&good, order_request("k")), (&bad, order_request("k")), (&good, paying)] {
        let mut router =
            OrderServiceClient::new(cluster.connect_with(cluster.address(Member::Router("us")), Some(token)));
        let _ = router.create_order(traced(request)).await;
    }
    cluster.kill(Member::Postgres("us")).await.unwrap();
    eventually("the outage is logged", async || cluster.server_logs().contains("Connection refused")).await;
    for server in cluster.layout().servers() {
        cluster.terminate(server).await.unwrap();
    }

    let logs = cluster.server_logs();
    let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line["trace_id"] == format!("{TRACE_ID:032x}") && line["rpc"] == "CreateOrder")
            .count(),
        3
    );
    let url = cluster.file().regions[0].database_url.clone().unwrap();
    let password = url.split([':', '@']).nth(2).unwrap();
    for secret in
        good.split('.').chain(bad.split('.')).chain([password, "pm_very_secret", Simulator::SECRET, "PRIVATE KEY"])
    {
        assert!(!logs.contains(secret), "the logs hold {secret}");
    }
}

#[tokio::test]
async fn prometheus_scrapes_every_server_and_promtool_and_the_manual_agree_with_the_metrics() {
    let (broker, sandbox) = (Broker::fake().await, Sandbox::new());
    let cluster = TestCluster::with(|options| {
        options.secure = true;
        broker.attach(options);
    })
    .await;
    cluster.file().subscribe("sample", &format!("{}/events", cluster.consumer().url()), "").await.unwrap();
    broker.send("g", &["unreadable"]).await;
    let (key, slot) = (cluster.key_homed_in("eu").await, cluster.slot_in("us").await);
    let caller = cluster.token(&TokenIssuer::claims("caller"));
    let mut router =
        OrderServiceClient::new(cluster.connect_with(cluster.address(Member::Router("us")), Some(&caller)));
    for request in [
        order_request(&key),
        order_request(&key),
        CreateOrderRequest { customer_id: "other".into(), ..order_request(&key) },
    ] {
        let _ = router.create_order(request).await;
    }
    let keys = format!(
        "--ca {} --token-file {}",
        cluster.keys().ca_file().display(),
        cluster.keys().token_files()["operator"].display()
    );
    cluster.operate(&format!("rebalance pin {slot} eu --yes {keys}")).await;

    cluster.operate(&format!("reconcile report {keys}")).await;

    for series in ["message_latency_seconds_count", "dead_letters"] {
        eventually(&format!("{series} is counted"), async || {
            cluster.metric_of_nodes(&format!("homeward_{series}")).await > 0.0
        })
        .await;
    }
    let mut exposed = BTreeSet::new();
    for server in cluster.layout().servers() {
        let (text, file) = (cluster.fetch(server, "/metrics").await.unwrap().1, sandbox.dir().join("metrics"));
        exposed.extend(
            text.lines().filter_map(|line| Some(line.strip_prefix("# TYPE homeward_")?.split(' ').next()?.to_owned())),
        );
        fs::write(&file, text).unwrap();
        let check =
            Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&file).unwrap()).output().unwrap();
        assert!(check.status.success() && check.stderr.is_empty(), "{server}: {check:?}");
    }
    let manual = fs::read_to_string("docs/metrics.md").unwrap();
    let documented =
        manual.lines().filter_map(|line| Some(line.strip_prefix("| `homeward_")?.split('`').next()?.to_owned()));
    assert_eq!(exposed, documented.collect());

    let targets: Vec<_> = cluster.file().regions.into_iter().flat_map(|region| region.metrics).collect();
    let job = json!({"job_name": "homeward", "scheme": "https", "tls_config": {"ca_file": cluster.keys().ca_file()}, "static_configs": [{"targets": targets}]});
    fs::write(
        sandbox.dir().join("prometheus.yml"),
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}).to_string(),
    )
    .unwrap();
    let address = format!("127.0.0.1:{}", sandbox.port_base());
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(sandbox.dir()).stderr(File::create(sandbox.dir().join("prometheus.log")).unwrap());
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address]);
    let _prometheus = Tethered::spawn(&mut prometheus, Signal::SIGKILL).unwrap();

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let value_of = async |query: &str| {
        let answer =
            client.get(format!("http://{address}/api/v1/query")).query(&[("query", query)]).send().await.ok()?;
        answer.json::<Value>().await.ok()?["data"]["result"][0]["value"][1].as_str()?.parse::<u32>().ok()
    };
    for (query, expected) in [
        ("up", 6),
        ("homeward_slots_owned", 4096),
        (r#"homeward_calls_total{rpc="CreateOrder",outcome="OK"}"#, 2),
        (r#"homeward_call_duration_seconds_count{rpc="CreateOrder"}"#, 3),
        ("homeward_replays_total", 1),
        ("homeward_certificate_expiry_timestamp_seconds > bool time()", 18),
        ("abs(homeward_peer_clock_offset_seconds) < bool 1", 18),
        ("homeward_parameter_mismatches_total", 1),
        ("homeward_key_conflicts_total", 2),
        ("homeward_batch_size_sum", 3),
        ("homeward_move_pause_seconds_count", 1),
        ("sum(homeward_forwards_total) >= bool 3", 1),
    ] {
        eventually(&format!("sum({query}) is {expected}"), async || {
            value_of(&format!("sum({query})")).await == Some(expected)
        })
        .await;
    }
}
