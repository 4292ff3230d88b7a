//! A claim on work that someone else does.
//!
//! ```text
//! not seen, or released  --claim-->  processing  --complete-->  completed  --retention-->  expired
//!                                      |     ^                      ^
//!                          lease ends  v     | renew                | complete, or an operator
//!                                      unknown ---------------------'
//! ```
//!
//! A release, or an operator's word that nothing happened, leads from `processing` or `unknown` to `released`.
//!
//! Homeward cannot stop the work, so silence never frees a key, unless its holder said that running again is safe. An
//! attempt that has ended never gets a token again, because a late copy of its call would start work that nobody waits for.

use std::time::{Duration, SystemTime};

use homeward_placement::{AttemptId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::{ClaimAttempt, ClaimRecord},
    v1::{ClaimRequest, ClaimState},
};
use sha2::{Digest, Sha256};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// Of a key's attempts that had a token, and as many that gave up without one.
const REMEMBERED_ATTEMPTS: usize = 50;
/// Tokens rise by a random step of up to this, so that only a holder can complete, or read the result that way.
pub(crate) const LARGEST_TOKEN_STEP: i64 = 1 << 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimName {
    pub(crate) tenant: String,
    pub(crate) scope: String,
    pub(crate) key: String,
}

impl ClaimName {
    /// That of an order with this key, so that minted keys serve claims too.
    pub(crate) fn slot(&self) -> Slot {
        Slot::of_key(&self.tenant, &self.key)
    }
}

/// As it is stored, with its state by the database's clock.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claim {
    pub(crate) state: ClaimState,
    /// The last that was given out.
    pub(crate) token: i64,
    pub(crate) record: ClaimRecord,
    pub(crate) result: Vec<u8>,
    pub(crate) lease_left: Duration,
    pub(crate) expire_time: Option<SystemTime>,
}

/// One thing that a caller or an operator says about a claim.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// With what is drawn at random for it.
    Claim {
        request: ClaimRequest,
        id: AttemptId,
        token_step: i64,
    },
    Renew {
        token: i64,
        lease: Option<Duration>,
    },
    Release {
        token: i64,
    },
    /// A release by an attempt that does not know whether it has a token.
    GiveUp {
        attempt_id: String,
    },
    Complete {
        token: i64,
        result: Vec<u8>,
    },
    /// With no result, nothing happened.
    Resolve {
        attempt: AttemptId,
        result: Option<Vec<u8>>,
    },
}

#[derive(Debug)]
pub(crate) enum Verdict {
    /// The step succeeds once this is stored, provided that the claim has not changed since it was read.
    Store(Write),
    /// It has this result already.
    Replay(Vec<u8>),
    /// The step was taken before.
    Unchanged,
}

#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) token: i64,
    /// `None` keeps the record, and holds only while the claim is held under `token`.
    pub(crate) record: Option<ClaimRecord>,
    pub(crate) state: NextState,
}

#[derive(Clone, Debug)]
pub(crate) enum NextState {
    Held {
        lease: Duration,
    },
    /// Its lease stays as it is, even if it has ended.
    StillHeld,
    Released,
    Completed {
        result: Vec<u8>,
    },
}

impl Step {
    /// What most steps of this kind write, which spares them a read.
    pub(crate) fn usual_write(&self) -> Option<Write> {
        match self {
            Self::Claim { .. } => match Claim::not_seen().decide(self) {
                Ok(Verdict::Store(write)) => Some(write),
                _ => None,
            },
            Self::Complete { token, result } => {
                Some(Write { token: *token, record: None, state: NextState::Completed { result: result.clone() } })
            }
            _ => None,
        }
    }
}

impl Write {
    /// The attempt that an operator will have to look into if it falls silent.
    pub(crate) fn watched_attempt(&self) -> Option<&ClaimAttempt> {
        let record = self
            .record
            .as_ref()
            .filter(|it| matches!(self.state, NextState::Held { .. } | NextState::StillHeld) && !it.may_rerun)?;
        record.attempts.iter().find(|attempt| attempt.token == self.token)
    }
}

impl Claim {
    pub(crate) fn not_seen() -> Self {
        Self { state: ClaimState::NotSeen, ..Self::default() }
    }

    pub(crate) fn has_fingerprint(&self, fingerprint: &[u8]) -> bool {
        self.state != ClaimState::Expired && self.record.fingerprint == digest(fingerprint)
    }

    pub(crate) fn decide(self, step: &Step) -> Result<Verdict, Refusal> {
        let state = self.state;
        let verdict = match step {
            _ if state == ClaimState::Expired => {
                Err(Refusal::new(Reason::KeyExpired, "this key is past its retention; its work was done"))
            }
            Step::Claim { request, id, token_step } => self.claim(request, *id, *token_step),
            Step::Renew { token, lease } => self.renew(*token, *lease),
            Step::Release { token } => self.release(*token),
            Step::GiveUp { attempt_id } => self.give_up(attempt_id),
            Step::Complete { token, result } => self.complete(*token, result),
            Step::Resolve { attempt, result } => self.resolve(*attempt, result.as_deref()),
        };
        verdict.map_err(|refusal| refusal.of_claim_in(state))
    }

    fn claim(mut self, request: &ClaimRequest, id: AttemptId, token_step: i64) -> Result<Verdict, Refusal> {
        let (fingerprint, name) = (digest(&request.fingerprint), name_of(&request.attempt_id));
        let earlier = self.record.attempts.iter().find(|attempt| attempt.name == name);
        let is_holder = earlier.is_some_and(|attempt| attempt.token == self.token && !attempt.was_silent);
        match self.state {
            _ if !self.is_free_for(&fingerprint) => {
                Err(Refusal::new(Reason::ParameterMismatch, "this key was used for a different request"))
            }
            ClaimState::Completed => Ok(Verdict::Replay(self.result)),
            ClaimState::Processing if is_holder && self.lease_left > self.usual_lease() => {
                Ok(self.store(NextState::StillHeld))
            }
            ClaimState::Processing if is_holder => Ok(self.hold(None)),
            ClaimState::Processing => {
                Err(Refusal::new(Reason::Processing, "another attempt is doing the work; ask again with this key"))
            }
            ClaimState::Unknown if !self.record.may_rerun => Err(Refusal::new(
                Reason::OutcomeUnknown,
                "an attempt fell silent, and may have done the work; ask again with this key",
            )),
            _ if earlier.is_some() => Err(Refusal::new(Reason::ClaimLost, "this attempt has ended; make a new one")),
            _ => {
                let lease = request.lease.and_then(|lease| lease.try_into().ok()).unwrap_or(DEFAULT_LEASE);
                let used_up = || Refusal::invalid("idempotency_key", "has been claimed too often");
                self.token = self.token.checked_add(token_step).ok_or_else(used_up)?;
                (self.record.fingerprint, self.record.lease_ms) = (fingerprint.clone(), lease.as_millis() as u32);
                (self.record.may_rerun, self.record.note) = (request.rerun_after_silence, request.note.clone());
                let id = id.uuid().as_bytes().to_vec();
                self.remember(ClaimAttempt { name, token: self.token, fingerprint, was_silent: false, id });
                Ok(self.hold(None))
            }
        }
    }

    /// A holder that comes back is better news than its silence was.
    fn renew(mut self, token: i64, lease: Option<Duration>) -> Result<Verdict, Refusal> {
        let (is_held, is_silent) = (self.is_held(), self.state == ClaimState::Unknown);
        self.last_holder().filter(|it| is_held && it.token == token).ok_or_else(lost)?.was_silent |= is_silent;
        Ok(self.hold(lease))
    }

    fn release(mut self, token: i64) -> Result<Verdict, Refusal> {
        let is_completed = self.state == ClaimState::Completed;
        self.last_holder().filter(|it| !is_completed && it.token == token).ok_or_else(lost)?.fingerprint.clear();
        Ok(self.free())
    }

    /// An attempt whose claim has not arrived is remembered, so that it gets no token if it does.
    fn give_up(mut self, attempt_id: &str) -> Result<Verdict, Refusal> {
        let name = name_of(attempt_id);
        match self.record.attempts.iter().find(|attempt| attempt.name == name).map(|attempt| attempt.token) {
            Some(0) => Ok(Verdict::Unchanged),
            Some(token) => self.release(token),
            None if self.state == ClaimState::Completed => Ok(Verdict::Unchanged),
            None => {
                self.remember(ClaimAttempt { name, ..ClaimAttempt::default() });
                let state = if self.is_held() { NextState::StillHeld } else { NextState::Released };
                Ok(self.store(state))
            }
        }
    }

    /// A result is evidence however late it is, but never an answer to a different request.
    fn complete(mut self, token: i64, result: &[u8]) -> Result<Verdict, Refusal> {
        let attempt = self.record.attempts.iter().find(|attempt| attempt.token == token);
        let fingerprint = attempt.map(|attempt| attempt.fingerprint.clone());
        self.record.fingerprint = fingerprint.filter(|it| !it.is_empty() && self.is_free_for(it)).ok_or_else(lost)?;
        Ok(match self.state {
            ClaimState::Completed => Verdict::Replay(self.result),
            _ => self.store(NextState::Completed { result: result.to_vec() }),
        })
    }

    /// The attempt can still complete after "nothing happened", because it knows better than the operator.
    fn resolve(mut self, attempt: AttemptId, result: Option<&[u8]>) -> Result<Verdict, Refusal> {
        let is_meant = self.last_holder().is_some_and(|it| it.id == attempt.uuid().as_bytes());
        match (self.state, result) {
            (ClaimState::Unknown, Some(result)) if is_meant => {
                Ok(self.store(NextState::Completed { result: result.to_vec() }))
            }
            (ClaimState::Unknown, None) if is_meant => Ok(self.free()),
            (ClaimState::Completed, Some(result)) if is_meant && self.result == result => Ok(Verdict::Unchanged),
            (ClaimState::Released, None) if is_meant => Ok(Verdict::Unchanged),
            _ => Err(Refusal::conflict("that attempt's outcome is no longer unknown, so nothing was changed")),
        }
    }

    fn is_held(&self) -> bool {
        matches!(self.state, ClaimState::Processing | ClaimState::Unknown)
    }

    fn is_free_for(&self, fingerprint: &[u8]) -> bool {
        self.record.fingerprint.is_empty() || self.record.fingerprint == fingerprint
    }

    fn last_holder(&mut self) -> Option<&mut ClaimAttempt> {
        self.record.attempts.iter_mut().find(|attempt| attempt.token == self.token && self.token > 0)
    }

    fn remember(&mut self, attempt: ClaimAttempt) {
        let (attempts, is_alike) =
            (&mut self.record.attempts, |it: &ClaimAttempt| (it.token > 0) == (attempt.token > 0));
        if attempts.iter().filter(|it| is_alike(it)).count() >= REMEMBERED_ATTEMPTS
            && let Some(oldest) = attempts.iter().position(is_alike)
        {
            attempts.remove(oldest);
        }
        attempts.push(attempt);
    }

    fn usual_lease(&self) -> Duration {
        Duration::from_millis(self.record.lease_ms.into())
    }

    fn hold(self, lease: Option<Duration>) -> Verdict {
        let lease = lease.unwrap_or(self.usual_lease());
        self.store(NextState::Held { lease })
    }

    fn free(mut self) -> Verdict {
        self.record = ClaimRecord { attempts: self.record.attempts, ..ClaimRecord::default() };
        self.store(NextState::Released)
    }

    fn store(self, state: NextState) -> Verdict {
        Verdict::Store(Write { token: self.token, record: Some(self.record), state })
    }
}

fn lost() -> Refusal {
    Refusal::new(Reason::ClaimLost, "this token does not hold the claim")
}

/// This and the next are stored formats.
fn digest(bytes: &[u8]) -> Vec<u8> {
    Sha256::digest(bytes).to_vec()
}

fn name_of(attempt_id: &str) -> Vec<u8> {
    Sha256::digest(attempt_id)[..16].to_vec()
}

#[cfg(test)]
mod tests;
