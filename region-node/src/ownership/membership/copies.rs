//! Telling a region from a copy of its database.
//!
//! A restored backup has the region's incarnation and the cluster's addresses, and a fresh one has every mark that
//! others have heard. What it cannot do is to put a new mark of its own into the database at the region's address.

use std::{sync::Arc, time::Duration};

use homeward_proto::{
    Refusal,
    peer::{ConfirmMark, Done, Mark, Sender},
};
use homeward_runtime::{Pass, Worker};
use tokio::time::Instant;

use super::Membership;
use crate::{call::CallError, store};

const CONFIRM_WITHIN: Duration = Duration::from_secs(2);
/// A node's own links take a moment to come up.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const COMPLAIN_AFTER: Duration = Duration::from_secs(5);

impl Membership {
    /// Lets a move's message in only if its region's own address has the sender's mark. A refusal marks nobody.
    pub(crate) async fn check_sender(&self, Sender { region, mark }: Sender, deadline: Instant) -> Result<(), Refusal> {
        let mark = mark.unwrap_or_default();
        if self.confirmed_marks.lock().get(&region) == Some(&mark) {
            return Ok(());
        }
        let confirm = ConfirmMark { mark: Some(mark.clone()) };
        if let Err(why) = self.homes.call_region(&region, confirm, deadline.min(Instant::now() + CONFIRM_WITHIN)).await
        {
            let why = why.message;
            return Err(Refusal::conflict(format!("it is not confirmed that this node is region {region}'s: {why}")));
        }
        self.confirmed_marks.lock().insert(region, mark);
        Ok(())
    }

    pub(crate) async fn confirm_mark(&self, mark: Mark) -> Result<Done, CallError> {
        let own = &self.standing()?.trust.mark;
        let has_it = (&own.incarnation, own.era) == (&mark.incarnation, mark.era)
            && ((own.life == mark.life && own.beats >= mark.beats)
                || store::history::remembers(&mut self.database.move_connection().await?, &mark).await?);
        let is_a_copy = || Refusal::conflict("the region's own database is another, so this one must be a copy").into();
        has_it.then_some(Done {}).ok_or_else(is_a_copy)
    }

    /// Whether the region's own address has confirmed this node's database, and that has not fallen behind since.
    fn is_the_region(&self) -> bool {
        self.is_confirmed.get().is_some() && !self.went_back()
    }

    /// For a worker that acts on other regions or on the world outside.
    pub(crate) fn unless_a_copy<W: Worker>(self: &Arc<Self>, worker: W) -> impl Worker + use<W> {
        UnlessACopy { membership: self.clone(), worker }
    }
}

struct UnlessACopy<W> {
    membership: Arc<Membership>,
    worker: W,
}

impl<W: Worker> Worker for UnlessACopy<W> {
    const NAME: &str = W::NAME;

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        if self.membership.is_the_region() { self.worker.run_once().await } else { Ok(self.membership.rest().await) }
    }
}

/// Asks the region's own address about this node, until it says yes.
pub(crate) struct SelfCheck {
    membership: Arc<Membership>,
    first_try: Option<Instant>,
}

impl SelfCheck {
    pub(crate) fn new(membership: Arc<Membership>) -> Self {
        Self { membership, first_try: None }
    }
}

impl Worker for SelfCheck {
    const NAME: &str = "check for a copy";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let membership = &self.membership;
        // A region that is being added is not in the topology yet.
        if membership.topology().is_none_or(|topology| topology.region(membership.region()).is_none()) {
            return Ok(membership.rest().await);
        }
        let first_try = *self.first_try.get_or_insert_with(Instant::now);
        let itself = Sender { region: membership.region().to_owned(), mark: membership.homes.witness().own_mark() };
        match membership.check_sender(itself, Instant::now() + CONFIRM_WITHIN).await {
            Ok(()) => {
                membership.is_confirmed.get_or_init(|| ());
                membership.refreshed.notify_waiters();
                std::future::pending().await
            }
            Err(_) if first_try.elapsed() < COMPLAIN_AFTER => Ok(Pass::IdleFor(ASK_AGAIN_AFTER)),
            Err(why) => anyhow::bail!("no moves, recovery, events or queue, because {}", why.message),
        }
    }
}
