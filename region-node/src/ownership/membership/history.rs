//! Noticing that the database has gone back in time, before anything is served from it.
//!
//! A mark identifies one heartbeat of a node. A life is one run of one node. The era rises when a loss is accepted.
//! A witness is another region that has seen a mark.
//!
//! There are three kinds of evidence. A running node holds the database to its own last mark, and a new server also to
//! the receipts of its commits since that mark. A node that has just started has neither, so it fetches the marks that
//! the other regions have heard. And after the promotion of an asynchronous standby, the region waits until every node
//! that was writing has checked its receipts.

use std::{collections::BTreeSet, time::Duration};

use homeward_proto::peer::{Mark, Testimony, Topology};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::Membership;
use crate::store::{self, Connection, StoreError, history::Server};

/// After this a region serves without the word of those that are silent. They are still heard when they come back.
const WAIT_FOR_WITNESSES: Duration = Duration::from_secs(2);
const END_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct History {
    /// The database lacks commits, or cannot be shown to have them all.
    pub(super) went_back: bool,
    /// The regions whose word is awaited, and until when.
    awaited: Option<(BTreeSet<String>, Instant)>,
    /// The regions whose word the database has been held to.
    heard: BTreeSet<String>,
}

impl History {
    pub(super) fn check_witnessed(&self) -> Result<(), StoreError> {
        match &self.awaited {
            Some((regions, until)) if Instant::now() < *until && !regions.is_subset(&self.heard) => {
                Err(StoreError::Unavailable("the other regions have not vouched for its history yet".to_owned()))
            }
            _ => Ok(()),
        }
    }
}

impl Membership {
    /// Also returns the timeline, if the server is exposed.
    pub(super) async fn check_history(
        &self,
        connection: &mut Connection,
        had_trouble: bool,
    ) -> Result<(Server, Option<String>), StoreError> {
        let server = store::history::server(connection).await?;
        let is_new_server = !self.database.trusts(server.start_time);
        if is_new_server {
            // First, so that the old server can add no receipt to those that are checked.
            self.database.trust(None);
        }
        let (own_mark, fetched) = (self.homes.witness().own_mark(), self.homes.witness().take_fetched());
        let own_life = own_mark.as_ref().filter(|mark| mark.era == server.era).map(|mark| &*mark.life);

        let mut is_whole = true;
        let of_other_lives =
            fetched.iter().filter_map(|each| each.mark.as_ref()).filter(|it| Some(&*it.life) != own_life);
        for mark in own_mark.iter().chain(of_other_lives).collect::<Vec<_>>() {
            is_whole = is_whole && store::history::remembers(connection, mark).await?;
        }
        if let Some(life) = own_life.filter(|_| is_whole && (is_new_server || had_trouble)) {
            is_whole = store::history::has_receipts(connection, life, &self.database.receipts()).await?;
        }
        if !is_whole || server.went_back {
            let stopped = self.stop("it has gone back in time; recover it further");
            if !server.went_back {
                store::history::record_going_back(connection).await?;
            }
            return Err(stopped);
        }

        let mut timeline = None;
        if server.is_exposed() || server.has_exposed_lives {
            let timeline = timeline.insert(store::history::timeline(connection).await?);
            if store::history::has_unconfirmed_lives(connection, own_life, timeline).await? {
                return Err(self.stop(
                    "it may have gone back in time: an asynchronous standby was promoted, and a node that was writing \
                     has not confirmed that its commits are there; wait for that node",
                ));
            }
        }
        let mut history = self.history.write();
        history.went_back = false;
        history.heard.extend(fetched.into_iter().map(|testimony| testimony.witness));
        let exposed_on = timeline.filter(|_| server.is_exposed());
        Ok((server, exposed_on))
    }

    fn stop(&self, why: &str) -> StoreError {
        self.database.trust(None);
        self.history.write().went_back = true;
        StoreError::Unavailable(format!("{why}, or see `homeward region accept-loss {}`", self.region()))
    }

    /// `members` is the topology, if the database is active in one.
    pub(super) async fn beat(
        &self,
        connection: &mut Connection,
        (incarnation, era): (String, i64),
        exposed_on: Option<&str>,
        members: Option<&Topology>,
    ) -> Result<Mark, StoreError> {
        let witness = self.homes.witness();
        if !witness.has_recalled() {
            witness.recall(self.region(), store::history::witnessed(connection).await?);
        }
        let last = witness.own_mark().filter(|last| last.incarnation == incarnation);
        let life = last
            .as_ref()
            .filter(|last| last.era == era)
            .map_or_else(|| Uuid::new_v4().to_string(), |last| last.life.clone());
        let covered = self.database.receipts().len();
        let beats = store::history::beat(connection, &life, &witness.marks(), exposed_on).await?;
        self.database.forget_receipts(covered);
        if last.is_none() {
            let regions = members.iter().flat_map(|topology| &topology.regions).map(|region| region.name.clone());
            self.history.write().awaited =
                Some((regions.filter(|name| name != self.region()).collect(), Instant::now() + WAIT_FOR_WITNESSES));
        }
        let mark = Mark { incarnation, era, life, beats };
        witness.set_own_mark(mark.clone());
        Ok(mark)
    }

    /// Fails if the database lacks the mark that a prober has brought, so that the prober keeps it and stays away.
    ///
    /// That marks nothing, because the prober may run on a copy: the monitor fetches the same word from the regions' own
    /// addresses. Only another region's node of release 1 is believed, since nothing can be fetched from it.
    pub(super) async fn hear(
        &self,
        Testimony { mark, witness }: Testimony,
        can_be_fetched: bool,
    ) -> Result<(), StoreError> {
        self.standing.read().clone()?;
        let is_believed = !can_be_fetched && !["", self.region()].contains(&&*witness);
        if let Some(mark) = mark {
            let mut connection = self.database.monitor_connection().await?;
            if !store::history::remembers(&mut connection, &mark).await? {
                if is_believed {
                    store::history::record_going_back(&mut connection).await?;
                    drop(connection);
                    return self.refresh().await;
                }
                return Err(StoreError::Unavailable("it lacks commits that this server has heard of".to_owned()));
            }
        }
        if is_believed {
            self.history.write().heard.insert(witness);
        }
        Ok(())
    }

    /// Call this once nothing writes any more. Without it, a promotion in the next seconds would wait for this node.
    pub(crate) async fn end_life(&self) {
        let Some(mark) = self.homes.witness().own_mark() else { return };
        let end = async { store::history::end_life(&mut self.database.connection().await?, &mark.life).await };
        if !matches!(timeout(END_WITHIN, end).await, Ok(Ok(()))) {
            tracing::warn!("the database did not record that this node has stopped");
        }
    }
}
