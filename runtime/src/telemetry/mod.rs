//! Logs, traces and metrics. Exports run beside the calls, from bounded queues, so a dead collector slows nothing.

mod endpoints;
mod export;
mod logs;
mod traces;

use std::time::Duration;

use opentelemetry::{
    global,
    metrics::{AsyncInstrument, Counter, Histogram, Meter},
    trace::TracerProvider,
};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::{
    metrics::{PeriodicReader, SdkMeterProvider},
    trace::{Sampler, SdkTracerProvider},
};
use prometheus::Registry;
use tracing::Level;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

pub(crate) use self::endpoints::routes;
pub use self::traces::{Trace, child, trace_id, traceparent};
use crate::settings::TelemetrySettings;

/// The log target of audit entries, which no `log` setting turns off.
pub const AUDIT: &str = "homeward_audit";

const FLUSH_WITHIN: Duration = Duration::from_secs(1);
const SECONDS_BUCKETS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub(crate) struct Telemetry {
    pub(crate) registry: Registry,
    tracers: SdkTracerProvider,
    meters: SdkMeterProvider,
}

impl Telemetry {
    pub(crate) fn start(settings: &TelemetrySettings, name: &'static str, region: &str) -> anyhow::Result<Self> {
        let (resource, mut exports) = (export::resource(name, region), export::Exports::default());
        let registry = Registry::new();
        let mut meters = SdkMeterProvider::builder().with_resource(resource.clone());
        if settings.metrics_listen.is_some() {
            meters = meters.with_reader(
                opentelemetry_prometheus::exporter()
                    .with_registry(registry.clone())
                    .scope_info_enabled(false)
                    .build()?,
            );
        }
        // `Trace` has decided by the time that a span is made.
        let mut tracers = SdkTracerProvider::builder().with_resource(resource).with_sampler(Sampler::AlwaysOn);
        if let Some(collector) = exports.collector(settings, "TRACES")? {
            traces::SAMPLING.get_or_init(|| exports.sampling(settings));
            tracers =
                tracers.with_batch_exporter(SpanExporter::builder().with_tonic().with_channel(collector).build()?);
        }
        if let Some(collector) = exports.collector(settings, "METRICS")? {
            let metrics = MetricExporter::builder().with_tonic().with_channel(collector).build()?;
            meters =
                meters.with_reader(PeriodicReader::builder(metrics).with_interval(exports.metrics_interval()).build());
        }
        let (tracers, meters) = (tracers.build(), meters.build());
        global::set_meter_provider(meters.clone());

        let spans = tracing_opentelemetry::layer()
            .with_tracer(tracers.tracer("homeward"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(
                filter_fn(|site| site.is_span() && site.target().starts_with("homeward"))
                    .with_max_level_hint(Level::INFO),
            );
        tracing_subscriber::registry().with(spans).with(logs::layer(settings)?).try_init()?;
        exports.ignored.iter().for_each(|why| tracing::warn!("{why}"));
        Ok(Self { registry, tracers, meters })
    }

    /// Sends what is buffered, unless that takes long.
    pub(crate) async fn flush(self) {
        let (done, flushed) = tokio::sync::oneshot::channel();
        // A plain thread, because the runtime would wait for a blocking task before it let the process exit.
        std::thread::spawn(move || done.send((self.tracers.shutdown(), self.meters.shutdown())));
        if tokio::time::timeout(FLUSH_WITHIN, flushed).await.is_err() {
            tracing::warn!("the collector did not take the last telemetry");
        }
    }
}

pub fn meter() -> Meter {
    global::meter("homeward")
}

/// It starts at zero, so that an alert has a series to watch before the first event.
pub fn counter(name: &'static str, description: &'static str) -> Counter<u64> {
    let counter = meter().u64_counter(name).with_description(description).build();
    counter.add(0, &[]);
    counter
}

pub fn seconds_histogram(name: &'static str, description: &'static str) -> Histogram<f64> {
    meter()
        .f64_histogram(name)
        .with_description(description)
        .with_unit("s")
        .with_boundaries(SECONDS_BUCKETS.into())
        .build()
}

/// A gauge that is read whenever the metrics are. `unit` may be empty.
pub fn observe_gauge(
    (name, unit): (&'static str, &'static str),
    description: &'static str,
    read: impl Fn(&dyn AsyncInstrument<f64>) + Send + Sync + 'static,
) {
    meter().f64_observable_gauge(name).with_unit(unit).with_description(description).with_callback(read).build();
}
