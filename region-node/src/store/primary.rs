//! Finding the region's one writable server, and keeping every connection to it.
//!
//! The monitor's connection tries all hosts of the URL at once, and takes the first that can commit. The other pools
//! follow it, and use a server only once the monitor has checked that server's history.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use futures::stream::{FuturesUnordered, StreamExt};
use homeward_proto::peer::Mark;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};

use super::{
    StoreError,
    pools::SEARCH_WITHIN,
    session::{Hosts, Session, Settings},
    standbys,
};

/// The server as the monitor last saw it.
#[derive(Clone)]
pub(crate) struct Trust {
    pub(crate) mark: Mark,
    /// When its Postgres started, which tells it from any other server, and from itself before a restore.
    pub(crate) start_time: SystemTime,
    pub(crate) is_synchronous: bool,
}

pub(super) struct Primary {
    pub(super) hosts: Hosts,
    state: Mutex<State>,
}

struct State {
    /// An index into the URL's hosts.
    host: usize,
    trust: Option<Trust>,
    /// When the trusted server last became another.
    since: Instant,
    /// Of the writes that were acknowledged after the last beat, oldest first.
    receipts: Vec<u64>,
}

/// Makes the connections of one pool.
pub(super) struct Connector {
    pub(super) primary: Arc<Primary>,
    pub(super) settings: Settings<'static>,
    pub(super) is_monitor: bool,
}

impl Primary {
    pub(super) fn new(hosts: Hosts) -> Arc<Self> {
        let state = State { host: 0, trust: None, since: Instant::now(), receipts: Vec::new() };
        Arc::new(Self { hosts, state: Mutex::new(state) })
    }

    pub(super) fn set_trust(&self, trust: Option<Trust>) {
        let server = |trust: &Option<Trust>| trust.as_ref().map(|each| (each.mark.life.clone(), each.start_time));
        let mut state = self.state.lock();
        if server(&state.trust) != server(&trust) {
            state.since = Instant::now();
        }
        state.trust = trust;
    }

    pub(super) fn trusts(&self, start_time: SystemTime) -> bool {
        self.state.lock().trust.as_ref().is_some_and(|trust| trust.start_time == start_time)
    }

    /// `None` if no server is trusted.
    pub(super) fn is_synchronous(&self) -> Option<bool> {
        self.state.lock().trust.as_ref().map(|trust| trust.is_synchronous)
    }

    pub(super) fn check_unchanged_since(&self, time: Instant) -> Result<(), StoreError> {
        self.state.lock().check_unchanged_since(time)
    }

    /// Fails if the commit was on an earlier server: its successor has been checked without this receipt.
    pub(super) fn keep_receipt(&self, xid: u64, session: &Session) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        state.check_unchanged_since(session.opened).map(|()| state.receipts.push(xid))
    }

    pub(super) fn receipts(&self) -> Vec<u64> {
        self.state.lock().receipts.clone()
    }

    pub(super) fn forget_receipts(&self, oldest: usize) {
        self.state.lock().receipts.drain(..oldest);
    }

    /// The check closes the gap between two passes of the monitor, in which a host could come to mean another server.
    async fn follow(&self, settings: Settings<'_>) -> Result<Session, StoreError> {
        let unchecked = || StoreError::Unavailable("the node has not checked this database yet".to_owned());
        let host = self.state.lock().host;
        let session = self.hosts.open(host).await?;
        let Trust { mark, start_time, .. } = self.state.lock().trust.clone().ok_or_else(unchecked)?;
        session.configure(&[settings, &[("homeward.life", &mark.life)]].concat()).await?;
        let sql = "select from membership where incarnation = $1::uuid and pg_postmaster_start_time() = $2
                   and not went_back and remembers(incarnation, $3, $4::uuid, $5)";
        let parameters: [(&(dyn ToSql + Sync), _); 5] = [
            (&mark.incarnation, Type::TEXT),
            (&start_time, Type::TIMESTAMPTZ),
            (&mark.era, Type::INT8),
            (&mark.life, Type::TEXT),
            (&mark.beats, Type::INT8),
        ];
        session.query_typed(sql, &parameters).await?.first().ok_or_else(unchecked)?;
        self.check_unchanged_since(session.opened).map(|()| session)
    }
}

impl State {
    fn check_unchanged_since(&self, time: Instant) -> Result<(), StoreError> {
        let changed = || StoreError::Unavailable("its primary has just changed".to_owned());
        (self.since <= time).then_some(()).ok_or_else(changed)
    }
}

/// A session on the primary that belongs to no pool.
pub(super) async fn connect(hosts: &Hosts, settings: Settings<'_>) -> Result<Session, StoreError> {
    Ok(timeout(SEARCH_WITHIN, Box::pin(search(hosts, settings))).await??.1)
}

/// The first host that can commit. It fails with the error that says the most: a primary's own, or else that of a host
/// that did not answer.
async fn search(hosts: &Hosts, settings: Settings<'_>) -> Result<(usize, Session), StoreError> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Host {
        Answers,
        Fails,
        IsStandby,
    }
    let try_host = async |index| {
        let session = hosts.open_unshared(index).await.map_err(|error| (Host::Fails, error))?;
        let is_standby = async {
            session.configure(settings).await?;
            Ok(session.query_typed_one("select pg_is_in_recovery()", &[]).await?.get(0))
        };
        if is_standby.await.map_err(|error| (Host::Answers, error))? {
            return Err((Host::IsStandby, StoreError::Unavailable("it is a standby".to_owned())));
        }
        standbys::check_can_commit(&session).await.map_err(|error| (Host::Answers, error))?;
        Ok((index, session))
    };
    let (mut tries, mut errors): (FuturesUnordered<_>, Vec<_>) =
        ((0..hosts.count()).map(try_host).collect(), Vec::new());
    while let Some(tried) = tries.next().await {
        match tried {
            Ok(found) => return Ok(found),
            Err(error) => errors.push(error),
        }
    }
    Err(errors.into_iter().min_by(|a, b| a.0.cmp(&b.0)).expect("there is a host").1)
}

impl Manager for Connector {
    type Type = Session;
    type Error = StoreError;

    /// Boxed, or these large futures would be part of every one that borrows a connection.
    async fn create(&self) -> Result<Session, StoreError> {
        if !self.is_monitor {
            return Box::pin(self.primary.follow(self.settings)).await;
        }
        let (host, session) = Box::pin(search(&self.primary.hosts, self.settings)).await?;
        self.primary.state.lock().host = host;
        Ok(session)
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<StoreError> {
        if session.is_closed() {
            return Err(RecycleError::message("it is closed"));
        }
        // A deposed primary still answers reads.
        if self.is_monitor { Ok(()) } else { Ok(self.primary.check_unchanged_since(session.opened)?) }
    }
}
