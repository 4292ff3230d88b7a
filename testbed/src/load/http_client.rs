//! Posting with a key over HTTP/1.1, at little cost to the cores that the cluster shares with its load.

use std::{collections::BTreeMap, fs, time::Duration};

use anyhow::Context;
use axum::http::{self, HeaderValue, Request, Response, Uri, header};
use bytes::Bytes;
use homeward_proto::{Reason, Refusal, http::IDEMPOTENCY_KEY};
use homeward_runtime::client_tls;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::Deserialize;
use tokio::time::timeout;
use tonic::Status;

use crate::ClusterFile;

pub(super) struct HttpClient {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    bearer: Option<HeaderValue>,
    /// Of the cluster's servers.
    pub(super) scheme: &'static str,
}

#[derive(Deserialize)]
struct Problem {
    reason: String,
    metadata: BTreeMap<String, String>,
}

impl HttpClient {
    pub(super) fn of(cluster: &ClusterFile) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let tls = HttpsConnectorBuilder::new().with_tls_config(client_tls(cluster.ca_file.as_deref())?);
        let token = cluster.token_files.get("caller").map(fs::read_to_string).transpose()?;
        let bearer = token.map(|token| format!("Bearer {}", token.trim_start_matches('\u{feff}').trim()).parse());
        let connector = tls.https_or_http().enable_http1().wrap_connector(tcp);
        Ok(Self {
            // Requests are small, so copying one costs less than a vectored write.
            client: Client::builder(TokioExecutor::new()).http1_writev(false).build(connector),
            bearer: bearer.transpose().context("the caller's token cannot be sent in a header")?,
            scheme: if cluster.ca_file.is_some() { "https" } else { "http" },
        })
    }

    /// A problem becomes the status that gRPC would have given.
    pub(super) async fn post(
        &self,
        url: impl TryInto<Uri, Error: Into<http::Error>>,
        key: &str,
        body: String,
        limit: Duration,
    ) -> Result<Response<Bytes>, Status> {
        let exchange = async {
            let json = const { HeaderValue::from_static("application/json") };
            let request = Request::post(url).header(IDEMPOTENCY_KEY, key).header(header::CONTENT_TYPE, json);
            let request =
                self.bearer.iter().fold(request, |request, bearer| request.header(header::AUTHORIZATION, bearer));
            let (head, body) = self.client.request(request.body(body.into())?).await?.into_parts();
            anyhow::Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        let response = timeout(limit, exchange).await.map_err(|_| Status::deadline_exceeded("no answer in time"))?;
        let response = response.map_err(|error| Status::unavailable(error.to_string()))?;
        match (!response.status().is_success()).then(|| serde_json::from_slice(response.body())) {
            Some(Ok(Problem { reason, metadata })) => {
                Err(Refusal { details: metadata, ..Refusal::new(Reason::from_name(&reason).unwrap_or_default(), "") }
                    .into())
            }
            _ => Ok(response),
        }
    }
}
