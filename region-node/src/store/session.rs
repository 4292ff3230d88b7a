//! Opening one connection, and making sure that it has the settings that safety rests on.

use std::{
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Context;
use deadpool_postgres::ClientWrapper;
use futures::stream::{StreamExt, poll_fn};
use homeward_proto::levels;
use homeward_runtime::PostgresUrl;
use tokio_postgres::{
    AsyncMessage, Config, Socket,
    config::Host,
    tls::MakeTlsConnect,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::StoreError;

/// A migration has no time limit, so this is what ends one whose server has vanished.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// The SQLSTATE of the notice that `leave_receipt()` sends.
const RECEIPT: &str = "HW001";

/// Each value as Postgres shows it.
pub(super) type Settings<'a> = &'a [(&'a str, &'a str)];

/// For every connection, whatever the server's defaults.
const SETTINGS: Settings<'static> = &[
    // The fence needs it.
    ("default_transaction_isolation", "read committed"),
    // An answer promises that its commit is durable.
    ("synchronous_commit", "on"),
    ("client_encoding", "UTF8"),
    // A suspended node must not hold locks for ever.
    ("statement_timeout", "5s"),
    ("idle_in_transaction_session_timeout", "5s"),
    ("jit", "off"),
    // Plans are cached, so one that was made while a drained region's tables were empty must not scan them once they fill.
    ("enable_seqscan", "off"),
    // A cancelled wait for a standby shows only as a warning.
    ("client_min_messages", "warning"),
    // A database refuses a session that knows too few levels.
    ("homeward.newest_level", "2"),
];
const _: () = assert!(levels::NEWEST == 2, "the settings declare it");

/// The hosts of a `database_url`.
pub(crate) struct Hosts {
    url: PostgresUrl,
    config: Config,
}

/// Dropping it closes the connection, even one that hangs.
pub(super) struct Session {
    client: ClientWrapper,
    pub(super) opened: Instant,
    /// The last one that the server has sent, or zero.
    receipt: Arc<AtomicU64>,
}

impl Hosts {
    pub(crate) fn parse(database_url: &str) -> anyhow::Result<Self> {
        let parse = || {
            let url = PostgresUrl::parse(database_url)?;
            let mut config: Config = url.for_driver().parse()?;
            url.tls_config()?;
            config.application_name("homeward");
            config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE).keepalives_retries(3);
            anyhow::Ok(Self { url, config })
        };
        parse().context("cannot use the `database_url`")
    }

    pub(super) fn count(&self) -> usize {
        self.config.get_hosts().len().max(1)
    }

    pub(super) async fn open(&self, host: usize) -> Result<Session, StoreError> {
        let (opened, receipt) = (Instant::now(), Arc::<AtomicU64>::default());
        let config = if self.count() > 1 { &only_host(&self.config, host) } else { &self.config };
        let (client, mut connection) = config.connect(FreshTls(self.url.clone())).await?;
        let last_receipt = receipt.clone();
        let drive = async move {
            let mut messages = poll_fn(|cx| connection.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                let AsyncMessage::Notice(notice) = message else { continue };
                // When the wait for a standby is cancelled, Postgres only warns, and then reports success. Closing the
                // connection first makes that commit one whose outcome is not known.
                if notice.routine() == Some("SyncRepWaitForLSN") {
                    return tracing::warn!("a commit's wait for a standby was cancelled");
                }
                if let (RECEIPT, Ok(xid)) = (notice.code().code(), notice.message().parse()) {
                    last_receipt.store(xid, Ordering::SeqCst);
                }
            }
        };
        Ok(Session { client: ClientWrapper::new(client, tokio::spawn(drive)), opened, receipt })
    }

    /// As `open`, but fails if a pooler lends the host's sessions out by the transaction. Then either one client meets
    /// two sessions, or two clients meet one.
    pub(super) async fn open_unshared(&self, host: usize) -> Result<Session, StoreError> {
        let (own, other) = tokio::try_join!(self.open(host), self.open(host))?;
        let mut backends = Vec::new();
        for session in [&own, &own, &other, &own] {
            backends.push(session.query_typed_one("select pg_backend_pid()", &[]).await?.get::<_, i32>(0));
        }
        match backends[..] {
            [first, second, others, last] if first == second && first == last && first != others => Ok(own),
            _ => Err(StoreError::Unavailable(
                "it is reached through transaction pooling, which loses a session's settings; \
                 use session pooling, or connect directly"
                    .to_owned(),
            )),
        }
    }
}

impl Session {
    /// Sets them in SQL, because a pooler drops start-up options, and reads them back in a later transaction.
    pub(super) async fn configure(&self, more: Settings<'_>) -> Result<(), StoreError> {
        let kept = SETTINGS.iter().filter(|(name, _)| more.iter().all(|(overridden, _)| name != overridden));
        let (names, values): (Vec<_>, Vec<_>) = kept.chain(more).copied().unzip();
        let parameters: [(&(dyn ToSql + Sync), _); 2] = [(&names, Type::TEXT_ARRAY), (&values, Type::TEXT_ARRAY)];
        let set = "select set_config(name, value, false) from unnest($1, $2) wanted (name, value)";
        let read_back = "select format('%s is %s, not %s', name, current_setting(name), value)
                         from unnest($1, $2) wanted (name, value) where current_setting(name) <> value";
        self.query_typed(set, &parameters).await?;
        match self.query_typed(read_back, &parameters).await?.first().map(|row| row.get::<_, &str>(0)) {
            Some(wrong) => Err(StoreError::Unavailable(format!(
                "a session does not keep its settings ({wrong}), as with transaction pooling"
            ))),
            None => Ok(()),
        }
    }

    /// The receipt of the transaction that has just ended, if it left one.
    pub(super) fn take_receipt(&self) -> Option<u64> {
        Some(self.receipt.swap(0, Ordering::SeqCst)).filter(|&xid| xid != 0)
    }
}

impl Deref for Session {
    type Target = ClientWrapper;

    fn deref(&self) -> &ClientWrapper {
        &self.client
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut ClientWrapper {
        &mut self.client
    }
}

/// The driver would try hosts one by one, and wait for ever on one that hangs. It cannot take a host off its list.
fn only_host(all: &Config, index: usize) -> Config {
    let mut one = Config::new();
    match &all.get_hosts()[index] {
        Host::Tcp(name) => one.host(name),
        Host::Unix(path) => one.host_path(path),
    };
    all.get_hostaddrs().get(index).map(|&address| one.hostaddr(address));
    all.get_ports().get(index).or(all.get_ports().first()).map(|&port| one.port(port));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_application_name().map(|name| one.application_name(name));
    all.get_tcp_user_timeout().map(|&limit| one.tcp_user_timeout(limit));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.keepalives_idle(all.get_keepalives_idle())
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding());
    one
}

/// Reads the certificate files for each new connection, so that they can be replaced without a restart.
#[derive(Clone)]
struct FreshTls(PostgresUrl);

impl MakeTlsConnect<Socket> for FreshTls {
    type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
    type TlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
    type Error = anyhow::Error;

    fn make_tls_connect(&mut self, host: &str) -> anyhow::Result<Self::TlsConnect> {
        Ok(MakeTlsConnect::<Socket>::make_tls_connect(&mut MakeRustlsConnect::new(self.0.tls_config()?), host)?)
    }
}
