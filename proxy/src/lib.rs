//! `homeward proxy`: idempotency keys for a service that knows nothing of them.
//!
//! A POST or PATCH with a key becomes a claim, whose work is to forward the request and whose result is the response.
//! Everything else streams through. The proxy is an ordinary caller of the cluster, and keeps nothing itself.

mod attempt;
mod cluster;
mod fingerprint;
mod headers;
mod reading;
mod requests;
mod settings;
mod stored;
mod upstream;

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use axum::Router;
use homeward_runtime::{Lifecycle, Listener, Port};

use crate::{cluster::Cluster, requests::Proxy, upstream::Upstream};
pub use crate::{settings::Settings, stored::result_for};

/// Serves until SIGINT or SIGTERM.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let keys = settings.keys;
    ensure!(keys.tenant.is_some() != keys.tenant_header.is_some(), "set one of `tenant` and `tenant_header`");
    let mut lifecycle = Lifecycle::start_outside(settings.process, "homeward-proxy", &settings.region).await?;
    let (security, [background, attempts, public]) = (lifecycle.security(), [(); 3].map(|()| lifecycle.stage()));

    let upstream =
        Upstream::new(settings.upstream, settings.upstream_ca.as_deref(), settings.upstream_timeout, &security)?;
    let proxy = Arc::new(Proxy::new(keys, upstream, Cluster::start(settings.cluster, &background)?, attempts));
    let routes = Router::new().fallback(move |request| proxy.answer(request));
    let listener = Listener::bind(Port::Proxy, settings.listen, &security).await?;
    // A greatest age would cut off a long download.
    listener.with_limits(settings.max_connections.get().into(), Duration::ZERO).serve(routes.into(), &public);
    // Ready even without the cluster, because requests without a key still pass.
    lifecycle.run(|| Ok(())).await
}
