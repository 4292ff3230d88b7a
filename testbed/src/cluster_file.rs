//! `cluster.json`: where a cluster's servers are. `homeward dev` writes it; for any other cluster, a person does.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use homeward_proto::FIRST_EVENT_TYPES;
use homeward_proto::admin::{
    ChangeSubscriptionRequest, ListSubscriptionsRequest, Subscription, SubscriptionUpdate, Transport,
    admin_service_client::AdminServiceClient, change_subscription_request::Change,
};
use homeward_runtime::{Authorized, Credentials};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::cluster::Request;

/// Above the longest fault.
const CONTROL_WITHIN: Duration = Duration::from_secs(900);
const CALL_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterFile {
    pub regions: Vec<RegionEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console: Option<String>,
    /// Where the audit reads the charges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payments: Option<PaymentsEntry>,
    /// Only of a local cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control: Option<ControlEntry>,
    /// The sample consumer, where the audit reads the events that arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<String>,
    /// What the nodes sign webhooks with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret: Option<String>,
    /// The authority of the servers' certificates. With it, calls use TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    /// By role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub token_files: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RegionEntry {
    pub name: String,
    pub router: String,
    /// The address at which each node serves callers.
    #[serde(default)]
    pub nodes: Vec<String>,
    /// The address at which each node serves routers and other nodes.
    #[serde(default)]
    pub peers: Vec<String>,
    /// The metrics address of the router, then of each node.
    #[serde(default)]
    pub metrics: Vec<String>,
    pub database_url: Option<String>,
    pub pids: Option<Pids>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PaymentsEntry {
    pub url: String,
    pub secret: String,
}

/// Where a local cluster takes requests to break itself.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ControlEntry {
    pub url: String,
    pub token: String,
}

/// A process that is not running has the id 0.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Pids {
    pub router: u32,
    pub nodes: Vec<u32>,
    pub postgres: u32,
}

impl ClusterFile {
    pub const NAME: &str = "cluster.json";

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is not a cluster file", path.display()))?;
        ensure!(!file.regions.is_empty(), "{} lists no region", path.display());
        Ok(file)
    }

    pub fn credentials(&self, role: &str) -> anyhow::Result<Credentials> {
        Credentials::read(self.ca_file.as_deref(), self.token_files.get(role).map(PathBuf::as_path))
    }

    /// An operator's client, which connects at its first call.
    pub(crate) fn admin(&self, server: &str, actor: &str) -> anyhow::Result<AdminServiceClient<Authorized>> {
        self.admin_as("operator", server, actor)
    }

    pub(crate) fn admin_as(
        &self,
        role: &str,
        server: &str,
        actor: &str,
    ) -> anyhow::Result<AdminServiceClient<Authorized>> {
        let credentials = self.credentials(role)?.acting_as(actor);
        let channel = credentials.endpoint(server)?.connect_timeout(CALL_WITHIN).timeout(CALL_WITHIN).connect_lazy();
        Ok(AdminServiceClient::new(credentials.authorize(channel)))
    }

    /// Asks the `homeward dev` that runs the cluster.
    pub async fn ask(&self, request: &Request) -> anyhow::Result<String> {
        let ControlEntry { url, token } =
            self.control.as_ref().context("this works only with the cluster of a running `homeward dev`")?;
        let call = reqwest::Client::builder()
            .no_proxy()
            .timeout(CONTROL_WITHIN)
            .build()?
            .post(url)
            .bearer_auth(token)
            .json(request);
        let answer = call.send().await.context("`homeward dev` does not answer")?;
        let (is_done, text) = (answer.status().is_success(), answer.text().await?);
        ensure!(is_done, "{text}");
        Ok(text)
    }

    /// Sends the default types of event to a webhook. A subscription of that name is pointed at it, and otherwise stays as it is.
    pub async fn subscribe(&self, name: &str, url: &str, actor: &str) -> anyhow::Result<()> {
        self.subscribe_to(Vec::new(), name, url, actor).await.map(drop)
    }

    /// A subscription that exists keeps its own types.
    pub(crate) async fn subscribe_to(
        &self,
        event_types: Vec<String>,
        name: &str,
        url: &str,
        actor: &str,
    ) -> anyhow::Result<Subscription> {
        let mut admin = self.admin(&self.regions[0].router, actor)?;
        let all =
            admin.list_subscriptions(ListSubscriptionsRequest {}).await.map_err(refusal_in)?.into_inner().subscriptions;
        let (name, url) = (name.to_owned(), url.to_owned());
        let (change, subscription) = match all.into_iter().filter_map(|it| it.subscription).find(|it| it.name == name) {
            Some(existing) if existing.url == url => return Ok(existing),
            Some(existing) => {
                (Change::Update(SubscriptionUpdate { name, url: Some(url), ..Default::default() }), existing)
            }
            None => {
                let usual = || FIRST_EVENT_TYPES.iter().map(ToString::to_string).collect();
                let event_types = if event_types.is_empty() { usual() } else { event_types };
                let new =
                    Subscription { name, url, event_types, transport: Transport::Webhook.into(), ..Default::default() };
                (Change::Add(new.clone()), new)
            }
        };
        admin
            .change_subscription(ChangeSubscriptionRequest { change: Some(change), ..Default::default() })
            .await
            .map_err(refusal_in)?;
        Ok(subscription)
    }

    /// Replaces the file in one step. Only its owner may read it, because the database URLs hold passwords.
    pub(crate) fn write(&self, path: &Path) -> anyhow::Result<()> {
        let replace = || -> anyhow::Result<()> {
            let draft = NamedTempFile::new_in(path.parent().context("it has no directory")?)?;
            fs::write(&draft, serde_json::to_string_pretty(self)? + "\n")?;
            draft.persist(path)?;
            Ok(())
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn refusal_in(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("cannot subscribe: {}", status.message())
}
