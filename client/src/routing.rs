//! Taking a call to its home. Every peer call is safe to repeat, so a broken one goes to the region's next node.

use std::{sync::atomic::Ordering, time::Duration};

use futures::future::join_all;
use homeward_placement::Slot;
use homeward_proto::{
    Call, PeerCall, Reason, Refusal, Reply, counted, levels,
    peer::{ExchangeRequest, NotHome},
    weights::weight_of,
};
use homeward_runtime::{Full, Party, telemetry::child};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use crate::{Homes, connection::NoReply};

/// Redirects followed for one call. Nodes never pass a call on, so this bounds its hops.
const MAX_HOPS: u32 = 12;

/// What a fan-out gathered. Without gaps, the answers cover each of the 4,096 slots exactly once.
pub struct Parts<T> {
    pub answers: Vec<T>,
    pub gaps: Vec<Refusal>,
}

impl<T> Parts<T> {
    pub fn whole(self) -> Result<Vec<T>, Refusal> {
        self.gaps.into_iter().next().map_or(Ok(self.answers), Err)
    }
}

impl Homes {
    /// Calls the home of `slot`, following redirects. A refusal names the home.
    pub async fn call<C: PeerCall>(&self, slot: Slot, call: C, deadline: Instant) -> Result<C::Success, Refusal> {
        self.call_as("", slot, call, deadline).await
    }

    /// The same, for a command whose order's timeline should name `actor`.
    pub async fn call_as<C: PeerCall>(
        &self,
        actor: &str,
        slot: Slot,
        call: C,
        deadline: Instant,
    ) -> Result<C::Success, Refusal> {
        for hop in 0..MAX_HOPS {
            pause_before(hop, deadline).await;
            let home = self.owner(slot).ok_or_else(|| self.no_cluster())?;
            if *home != *self.settings().region {
                self.metrics().forwards.add(1, &[]);
            }
            match self.send(actor, &home, &call, deadline).await {
                Reply::NotHome(redirect) => self.follow(&redirect),
                reply => return C::outcome(reply).map_err(|refusal| refusal.with("home_region", home)),
            }
        }
        Err(Refusal::new(Reason::Processing, format!("slot {slot} is changing home")))
    }

    /// Calls a region, whatever it owns.
    pub async fn call_region<C: PeerCall>(
        &self,
        region: &str,
        call: C,
        deadline: Instant,
    ) -> Result<C::Success, Refusal> {
        C::outcome(self.send("", region, &call, deadline).await)
    }

    /// Asks the home of every slot.
    ///
    /// Each region is asked only for the slots that it is thought to own, and names those that it did not serve. So no
    /// two parts overlap, even if a slot moves between their snapshots.
    pub async fn fan_out<C: PeerCall>(
        &self,
        call_for: impl Fn(Vec<u32>) -> C,
        missing_from: impl Fn(&C::Success) -> &[NotHome],
        deadline: Instant,
    ) -> Result<Parts<C::Success>, Refusal> {
        let mut parts = Parts { answers: Vec::new(), gaps: Vec::new() };
        let mut uncovered = Vec::new();
        for hop in 0..MAX_HOPS {
            pause_before(hop, deadline).await;
            let ownership = self.ownership();
            let (wanted, by_home) = match hop {
                0 => (Slot::COUNT, ownership.by_owner()),
                _ => (uncovered.len(), &ownership.group(uncovered.drain(..))),
            };
            if by_home.values().map(Vec::len).sum::<usize>() < wanted {
                return Err(self.no_cluster());
            }
            let calls = by_home.iter().map(|(home, slots)| {
                let part = self.call_region(home, call_for(slots.iter().copied().map(u32::from).collect()), deadline);
                async move { part.await.map_err(|refusal| refusal.with("home_region", home)) }
            });
            for part in join_all(calls).await {
                for redirect in part.iter().flat_map(&missing_from) {
                    self.follow(redirect);
                    uncovered.extend(Slot::new(redirect.slot));
                }
                match part {
                    Ok(answer) => parts.answers.push(answer),
                    Err(gap) => parts.gaps.push(gap),
                }
            }
            if uncovered.is_empty() {
                return Ok(parts);
            }
        }
        parts.gaps.push(Refusal::new(
            Reason::HomeUnavailable,
            format!("no region answered for {}", counted(uncovered.len(), "slot")),
        ));
        Ok(parts)
    }

    async fn send<C: PeerCall>(&self, actor: &str, region: &str, call: &C, deadline: Instant) -> Reply {
        let span = child(|| tracing::info_span!("forward", otel.kind = "client", home = region));
        self.try_each_node(actor, region, call, deadline).instrument(span).await.unwrap_or_else(Reply::from)
    }

    async fn try_each_node<C: PeerCall>(
        &self,
        actor: &str,
        name: &str,
        call: &C,
        deadline: Instant,
    ) -> Result<Reply, Refusal> {
        let unavailable =
            |why: &str| Refusal::new(Reason::HomeUnavailable, format!("region {name} is unavailable: {why}"));
        let region = self.region(name).ok_or_else(|| unavailable("its addresses are not known here"))?;
        let first = region.next_link.fetch_add(1, Ordering::Relaxed) % region.links.len().max(1);
        let (mut problem, level) = (String::new(), self.level());
        let in_turn = || region.links[first..].iter().chain(&region.links[..first]);
        for link in in_turn().filter(|link| !link.is_spare()).chain(in_turn().filter(|link| link.is_spare())) {
            let connection = match link.connection(level) {
                Ok(connection) => connection,
                Err(why) => {
                    problem = why;
                    continue;
                }
            };
            let call: Call = call.clone().into();
            levels::admit_call(&call, level)?;
            let (is_command, party, bytes) = (call.is_command(), Party::of(call.owner()), call.encoded_len());
            let full = |Full| Refusal::new(Reason::Overloaded, format!("too many calls are waiting for region {name}"));
            let share = match call.is_urgent() {
                true => None,
                false => Some(region.calls.enter(party, call.weight(bytes), deadline).await.map_err(full)?),
            };
            let (cluster_id, actor) = (self.cluster_id().unwrap_or_default(), actor.to_owned());
            let sender = call.moves_slots().then(|| self.witness().as_sender().into());
            let request = ExchangeRequest { cluster_id, actor, sender, call: Some(call), ..ExchangeRequest::default() };
            let sent = Instant::now();
            let answer = connection.send(request, (party, bytes), deadline).await;
            if let (Ok((reply, wait)), Some(share)) = (&answer, share) {
                region.calls.note_run_delay(wait.of_call_that_took(connection.less_travel(sent.elapsed())));
                if !matches!(reply, Reply::Refusal(_)) {
                    share.expect_next(weight_of(reply.encoded_len()));
                }
            }
            problem = match answer {
                Ok((Reply::Refusal(refusal), _)) if refusal.reason() == Reason::HomeUnavailable => refusal.message,
                Ok((reply, _)) => return Ok(reply),
                Err(NoReply::Late) if is_command => {
                    return Err(Refusal::new(Reason::Processing, format!("region {name} has not answered yet")));
                }
                Err(error @ NoReply::Late) => return Err(unavailable(&error.to_string())),
                Err(error @ NoReply::Broken) => error.to_string(),
            };
        }
        Err(unavailable(&problem))
    }

    /// The refusal for any call that comes before a topology is known.
    pub fn no_cluster(&self) -> Refusal {
        Refusal::new(
            Reason::HomeUnavailable,
            self.check_reaches_any().err().unwrap_or("no region can serve".to_owned()),
        )
    }
}

/// A stale map is mended in a hop or two. More mean that a slot is between homes, which takes a moment.
async fn pause_before(hop: u32, deadline: Instant) {
    if hop > 2 {
        sleep_until(deadline.min(Instant::now() + Duration::from_millis(1 << (hop - 2)))).await;
    }
}
