//! Where traces and metrics go: by Homeward's own settings, and otherwise by the standard `OTEL_*` variables.
//!
//! The library itself reads the variables for headers, compression, batches and limits.

use std::{env, path::PathBuf, time::Duration};

use anyhow::Context;
use opentelemetry::KeyValue;
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
};
use tonic::transport::Channel;

use super::traces::Sampling;
use crate::{Credentials, parse_share, settings::TelemetrySettings};

const DEFAULT_TRACE_RATIO: f64 = 0.01;
const METRICS_EVERY: Duration = Duration::from_secs(15);
const EXPORT_WITHIN: Duration = Duration::from_secs(5);

/// A variable that cannot be followed does not stop a server: a platform may set it for every program that it runs.
#[derive(Default)]
pub(super) struct Exports {
    pub(super) ignored: Vec<String>,
}

fn variable(name: &str) -> Option<String> {
    env::var(format!("OTEL_{name}")).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn keyword(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_lowercase())
}

pub(super) fn resource(name: &'static str, region: &str) -> Resource {
    let defaults = [
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
        KeyValue::new("cloud.region", region.to_owned()),
    ];
    Resource::builder_empty()
        .with_service_name(name)
        .with_attributes(defaults)
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

impl Exports {
    /// `signal` is "TRACES" or "METRICS". `None` if it is not exported.
    pub(super) fn collector(&mut self, settings: &TelemetrySettings, signal: &str) -> anyhow::Result<Option<Channel>> {
        let exporters = keyword(&format!("{signal}_EXPORTER"));
        if keyword("SDK_DISABLED").as_deref() == Some("true") || exporters.is_some_and(|names| !names.contains("otlp"))
        {
            return Ok(None);
        }
        let option = |name: &str| {
            variable(&format!("EXPORTER_OTLP_{signal}_{name}")).or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let within = option("TIMEOUT")
            .and_then(|text| self.milliseconds("EXPORTER_OTLP_TIMEOUT", &text))
            .unwrap_or(EXPORT_WITHIN);
        let channel = |url: &str| {
            let authority = option("CERTIFICATE").filter(|_| url.starts_with("https://")).map(PathBuf::from);
            let endpoint = Credentials::read(authority.as_deref(), None)?.endpoint(url)?;
            anyhow::Ok(endpoint.timeout(within).connect_timeout(within).connect_lazy())
        };
        if let Some(url) = &settings.otlp_endpoint {
            return channel(url).map(Some);
        }
        let Some(mut url) = option("ENDPOINT") else { return Ok(None) };
        if let Some(protocol) = option("PROTOCOL").filter(|protocol| !protocol.eq_ignore_ascii_case("grpc")) {
            self.ignored
                .push(format!("no {} are exported: the OTLP protocol is {protocol}, not grpc", signal.to_lowercase()));
            return Ok(None);
        }
        if !url.contains("://") && option("INSECURE").is_none_or(|flag| !flag.eq_ignore_ascii_case("true")) {
            url.insert_str(0, "https://");
        }
        let unusable = || format!("no {} are exported", signal.to_lowercase());
        Ok(channel(&url).with_context(unusable).map_err(|error| self.ignored.push(format!("{error:#}"))).ok())
    }

    pub(super) fn metrics_interval(&mut self) -> Duration {
        let name = "METRIC_EXPORT_INTERVAL";
        variable(name).and_then(|text| self.milliseconds(name, &text)).unwrap_or(METRICS_EVERY)
    }

    pub(super) fn sampling(&mut self, settings: &TelemetrySettings) -> Sampling {
        let by_setting = Sampling { share: settings.trace_ratio.unwrap_or(DEFAULT_TRACE_RATIO), follows_caller: true };
        let Some(sampler) = keyword("TRACES_SAMPLER").filter(|_| settings.trace_ratio.is_none()) else {
            return by_setting;
        };
        let share = match sampler.trim_start_matches("parentbased_") {
            "always_on" => Some(1.0),
            "always_off" => Some(0.0),
            "traceidratio" => variable("TRACES_SAMPLER_ARG").map_or(Some(1.0), |text| parse_share(&text).ok()),
            _ => None,
        };
        if share.is_none() {
            self.ignored.push(format!("OTEL_TRACES_SAMPLER is ignored: {sampler}, or its argument, is not supported"));
        }
        share.map_or(by_setting, |share| Sampling { share, follows_caller: sampler.starts_with("parentbased_") })
    }

    fn milliseconds(&mut self, name: &str, text: &str) -> Option<Duration> {
        let length = text.parse().ok().filter(|&count| count > 0).map(Duration::from_millis);
        if length.is_none() {
            self.ignored.push(format!("OTEL_{name} is ignored: it must be a number of milliseconds"));
        }
        length
    }
}
