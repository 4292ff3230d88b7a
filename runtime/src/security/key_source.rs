//! Keeps the token keys current, from a file or a URL. While that fails, the last good keys stay in use.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use reqwest::{Client, Url, redirect::Policy};
use tokio::time::Instant;

use super::tokens::Tokens;
use crate::{Pass, Stage, Worker, is_loopback};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A URL is fetched this often, which bounds the life of a withdrawn key.
const FETCH_EVERY: Duration = Duration::from_secs(60);
/// And sooner for a token with an unknown key, but never so often that bad tokens could flood the issuer.
const FETCH_AT_MOST_EVERY: Duration = Duration::from_secs(5);
const FETCH_WITHIN: Duration = Duration::from_secs(5);
const MAX_JWKS_BYTES: usize = 1 << 20;

pub(super) struct KeySource {
    place: Place,
    tokens: Arc<Tokens>,
    loaded: Option<String>,
    /// Stands until a reload works, also between two fetches.
    problem: Option<String>,
}

enum Place {
    File(PathBuf),
    Url { client: Client, url: Url, fetched: Option<Instant> },
}

impl KeySource {
    /// A bad file fails the start. An issuer that is down does not, or its outage would outlast it.
    pub(super) async fn start(tokens: Arc<Tokens>, stage: &Stage) -> anyhow::Result<()> {
        let setting = &tokens.issuer.jwks;
        let place = if setting.contains("://") { url_place(setting)? } else { Place::File(setting.into()) };
        let mut source = Self { place, tokens, loaded: None, problem: None };
        if let Place::File(_) = source.place {
            source.run_once().await?;
        }
        stage.drive(source);
        Ok(())
    }

    fn is_due(&self) -> bool {
        let Place::Url { fetched: Some(fetched), .. } = &self.place else { return true };
        let is_wanted = self.problem.is_some() || self.tokens.missed_a_key.load(Ordering::Relaxed);
        fetched.elapsed() >= if is_wanted { FETCH_AT_MOST_EVERY } else { FETCH_EVERY }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let text = self.read().await?;
        if self.loaded.take().as_ref() != Some(&text) {
            self.tokens.load_keys(&text)?;
            tracing::info!("loaded the token keys");
        }
        self.loaded = Some(text);
        Ok(())
    }

    async fn read(&mut self) -> anyhow::Result<String> {
        let (client, url, fetched) = match &mut self.place {
            Place::File(path) => return Ok(tokio::fs::read_to_string(path).await?),
            Place::Url { client, url, fetched } => (client, url, fetched),
        };
        *fetched = Some(Instant::now());
        self.tokens.missed_a_key.store(false, Ordering::Relaxed);
        let mut response = client.get(url.clone()).send().await.and_then(|response| response.error_for_status())?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_JWKS_BYTES, "it is larger than {MAX_JWKS_BYTES} bytes");
        }
        Ok(String::from_utf8(body)?)
    }
}

fn url_place(setting: &str) -> anyhow::Result<Place> {
    let url = Url::parse(setting).context("`jwks` is not a URL")?;
    let is_local = url.host_str().is_some_and(is_loopback);
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_local),
        "a `jwks` URL must be https, or on loopback"
    );
    // A redirect could lead off TLS.
    let client = Client::builder().timeout(FETCH_WITHIN).redirect(Policy::none());
    Ok(Place::Url { client: if is_local { client.no_proxy() } else { client }.build()?, url, fetched: None })
}

impl Worker for KeySource {
    const NAME: &str = "token key reloader";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        if self.is_due() {
            let failure = self.reload().await.err();
            let of_issuer = self.tokens.issuer.iss.as_ref().map(|iss| format!(" of {iss}")).unwrap_or_default();
            self.problem = failure.map(|error| format!("cannot use the `jwks`{of_issuer}: {error:#}"));
        }
        self.problem.clone().map_or(Ok(Pass::IdleFor(LOOK_EVERY)), |problem| Err(anyhow!(problem)))
    }
}
