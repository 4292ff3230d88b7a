//! The work that claims guard, and the record of who did it and what callers heard.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, routing::post};
use parking_lot::Mutex;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Way {
    #[default]
    Direct,
    Proxy,
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    pub(super) way: Way,
    /// The service first answers 429, and does nothing.
    pub(super) is_refused_once: bool,
    pub(super) service_takes: Duration,
    /// One for each time that the work was done.
    pub(super) results: Vec<String>,
    /// Without repeats.
    pub(super) heard: Vec<String>,
}

#[derive(Default)]
pub(super) struct Ledger(pub(super) Mutex<HashMap<Uuid, History>>);

impl Ledger {
    /// Each execution has a result of its own.
    pub(super) fn work(&self, key: Uuid) -> String {
        let result = Uuid::new_v4().to_string();
        self.0.lock().entry(key).and_modify(|history| history.results.push(result.clone()));
        result
    }

    pub(super) fn hear(&self, key: Uuid, result: &[u8]) {
        let result = String::from_utf8_lossy(result).into_owned();
        self.0.lock().entry(key).and_modify(|it| it.heard.extend((!it.heard.contains(&result)).then_some(result)));
    }

    /// It ignores `Idempotency-Key`, and knows a request by its body.
    pub(super) fn service(self: &Arc<Self>) -> Router {
        let ledger = self.clone();
        let answer = async move |body: String| {
            let key = body.parse().map_err(|_| StatusCode::BAD_REQUEST)?;
            let conduct = |history: &mut History| (mem::take(&mut history.is_refused_once), history.service_takes);
            let (is_refused, takes) = ledger.0.lock().get_mut(&key).map(conduct).unwrap_or_default();
            if is_refused {
                return Err(StatusCode::TOO_MANY_REQUESTS);
            }
            let result = ledger.work(key);
            if !takes.is_zero() {
                tokio::time::sleep(takes).await;
            }
            Ok((StatusCode::CREATED, result))
        };
        Router::new().route("/", post(answer))
    }
}
