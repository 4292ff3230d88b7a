//! Stripe's PaymentIntents API. It carries requests, and translates the answers into the words of `domain::payment`.
//!
//! This file knows the accounts. `transport` sends one request, when `pacer` allows. `steps` has the requests that commands
//! make, `reading` those that follow and audit the provider, and `objects` the answers.

mod objects;
mod pacer;
mod reading;
mod signature;
mod steps;
mod transport;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use homeward_client::Homes;
use parking_lot::RwLock;
use reqwest::header::HeaderValue;

use self::transport::Transport;
pub(crate) use self::{objects::Event, signature::check_signature, transport::Account};
use crate::settings::PaymentSettings;

/// Of a Stripe Connect account's id. Such an account is reached with the default one's secret.
const CONNECTED: &str = "acct_";
const MAX_NAME_BYTES: usize = 64;

pub(crate) struct Stripe {
    transport: Arc<Transport>,
    /// By name, which is empty for the default one.
    accounts: RwLock<BTreeMap<String, Arc<Account>>>,
    default_bearer: Option<HeaderValue>,
    account_of_tenant: HashMap<String, String>,
    configured: Vec<String>,
}

impl Stripe {
    /// `None` if no secret is set, and so no payments are made.
    pub(crate) fn new(settings: &PaymentSettings, homes: Homes) -> anyhow::Result<Option<Self>> {
        let bearers = bearers_in(settings)?;
        let account_of_tenant = accounts_of_tenants(settings, &bearers)?;
        if bearers.is_empty() {
            return Ok(None);
        }
        let transport = Arc::new(Transport::new(settings, homes)?);
        let open = |(name, bearer): (&String, &HeaderValue)| {
            (name.clone(), Arc::new(Account::new(transport.clone(), name, bearer.clone(), None)))
        };
        let mut configured: Vec<_> = bearers.keys().chain(account_of_tenant.values()).cloned().collect();
        let kept = settings.payments_account.iter().map(|entry| entry.trim()).filter(|entry| is_connected(entry));
        configured.extend(kept.map(str::to_owned));
        configured.sort();
        configured.dedup();
        Ok(Some(Self {
            accounts: RwLock::new(bearers.iter().map(open).collect()),
            default_bearer: bearers.get("").cloned(),
            transport,
            account_of_tenant,
            configured,
        }))
    }

    /// For a new payment.
    pub(crate) fn account_of(&self, tenant: &str) -> Option<&str> {
        self.account_of_tenant.get(tenant).map(String::as_str).or(self.default_bearer.as_ref().map(|_| ""))
    }

    /// Those in the settings, sorted.
    pub(crate) fn account_names(&self) -> Vec<String> {
        self.configured.clone()
    }

    /// A Connect account can still be reached when no tenant has it any more.
    pub(crate) fn account(&self, name: &str) -> Option<Arc<Account>> {
        if let Some(known) = self.accounts.read().get(name) {
            return Some(known.clone());
        }
        let connected = HeaderValue::from_str(name).ok().filter(|_| is_connected(name))?;
        let account = Account::new(self.transport.clone(), name, self.default_bearer.clone()?, Some(connected));
        Some(self.accounts.write().entry(name.to_owned()).or_insert(account.into()).clone())
    }
}

fn is_connected(text: &str) -> bool {
    text.starts_with(CONNECTED) && is_name(text)
}

fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(is_allowed)
}

/// By account. No error quotes a value, which may be a secret.
fn bearers_in(settings: &PaymentSettings) -> anyhow::Result<BTreeMap<String, HeaderValue>> {
    let bearer = |setting: &str, secret: &str| {
        ensure!(!secret.trim().is_empty(), "`{setting}` has an empty key");
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", secret.trim()))
            .with_context(|| format!("`{setting}` is not one line of text"))?;
        bearer.set_sensitive(true);
        anyhow::Ok(bearer)
    };
    let mut bearers = BTreeMap::new();
    // A template leaves the variable empty.
    if let Some(secret) = settings.payments_secret.as_ref().filter(|secret| !secret.trim().is_empty()) {
        bearers.insert(String::new(), bearer("payments_secret", secret)?);
    }
    for entry in settings.payments_account.iter().filter(|entry| !entry.trim().is_empty()) {
        if is_connected(entry.trim()) && bearers.contains_key("") {
            continue;
        }
        let named = entry.split_once('=').map(|(name, secret)| (name.trim(), secret));
        let Some((name, secret)) = named.filter(|(name, _)| is_name(name) && !name.starts_with(CONNECTED)) else {
            bail!(
                "`payments_account` must be NAME=KEY, with a name of letters, digits, - and _; or with `payments_secret`, a Connect id alone"
            );
        };
        let earlier = bearers.insert(name.to_owned(), bearer("payments_account", secret)?);
        ensure!(earlier.is_none(), "`payments_account` names {name} twice");
    }
    Ok(bearers)
}

fn accounts_of_tenants(
    settings: &PaymentSettings,
    bearers: &BTreeMap<String, HeaderValue>,
) -> anyhow::Result<HashMap<String, String>> {
    let mut accounts = HashMap::new();
    for entry in settings.payments_account_for.iter().filter(|entry| !entry.trim().is_empty()) {
        let (tenant, account) = entry.rsplit_once('=').context("`payments_account_for` must be TENANT=ACCOUNT")?;
        let (tenant, account) = (tenant.trim(), account.trim());
        ensure!(
            is_name(account) && bearers.contains_key(if account.starts_with(CONNECTED) { "" } else { account }),
            "`payments_account_for` must give {tenant} a name from `payments_account`, or with `payments_secret`, a Connect id"
        );
        let earlier = accounts.insert(tenant.to_owned(), account.to_owned());
        ensure!(earlier.is_none(), "`payments_account_for` names {tenant} twice");
    }
    Ok(accounts)
}
