//! Asks for every key once more, so that a claim that was lost shows as work done twice.

use anyhow::Context;
use futures::{StreamExt, stream};
use homeward_proto::{
    Reason,
    admin::{ListUnknownClaimsRequest, ResolveClaimRequest, resolve_claim_request::Outcome},
};
use uuid::Uuid;

use super::{
    ClaimLoad, ClaimSummary,
    callers::Conduct,
    ledger::{History, Way},
};
use crate::load::{Check, Verdict, answer::Failure};

const KEYS_AT_ONCE: usize = 64;
/// On a slow machine, asking again can leave a claim unknown too.
const ROUNDS: usize = 3;

impl ClaimLoad {
    /// Call it once no caller is at work. It adds its checks to `verdict`.
    pub async fn audit(&self, summary: &mut ClaimSummary, verdict: &mut Verdict) -> anyhow::Result<()> {
        let mut open = self.ledger.0.lock().iter().map(|(&key, history)| (key, history.way)).collect();
        for round in 0..ROUNDS {
            open = self.without_result(open).await;
            if round == 0 {
                self.check_few_are_left(&open, verdict);
            }
            if !open.is_empty() {
                summary.unknown_claims += self.resolve_unknown().await.context("cannot settle the unknown claims")?;
            }
        }
        verdict.counts.extend([(Check::RepeatedWork, 0), (Check::DifferingResults, 0)]);
        for (key, _) in self.without_result(open).await {
            verdict.add(Check::Unfinished, format_args!("claim {key}"), Vec::new);
        }
        for (key, history @ History { results, heard, .. }) in self.ledger.0.lock().iter() {
            let faults = [
                (Check::RepeatedWork, results.len() > 1),
                (Check::DifferingResults, heard.iter().any(|result| Some(result) != results.first())),
            ];
            for (check, _) in faults.into_iter().filter(|&(_, is_found)| is_found) {
                verdict.add(check, format_args!("claim {key}"), || vec![format!("{history:?}")]);
            }
        }
        Ok(())
    }

    /// The audit settles what is unknown, which must not hide callers or proxies that never finish a claim.
    fn check_few_are_left(&self, open: &[(Uuid, Way)], verdict: &mut Verdict) {
        for way in [Way::Direct, Way::Proxy] {
            let all = self.ledger.0.lock().values().filter(|history| history.way == way).count();
            let left = open.iter().filter(|(_, its_way)| *its_way == way).count();
            if left > if self.options.retries { all.div_ceil(2) } else { 0 } {
                verdict.add(Check::Unfinished, format_args!("{left} of {all} claims ({way:?})"), Vec::new);
            }
        }
    }

    async fn without_result(&self, keys: Vec<(Uuid, Way)>) -> Vec<(Uuid, Way)> {
        let ask = async |(turn, (key, way))| match self
            .ask(key, way, Conduct::Completes, self.entrances.router(turn))
            .await
        {
            Ok(true) => None,
            Err(Failure::Refused(Reason::KeyExpired)) if !self.ledger.0.lock()[&key].results.is_empty() => None,
            _ => Some((key, way)),
        };
        let open = stream::iter(keys.into_iter().enumerate()).map(ask).buffer_unordered(KEYS_AT_ONCE);
        open.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    /// As an operator would, by looking where the work is done. Returns how many there were.
    async fn resolve_unknown(&self) -> anyhow::Result<u64> {
        let mut admin = self.cluster.admin(&self.cluster.regions[0].router, "homeward loadtest")?;
        let (mut list, mut resolved) =
            (ListUnknownClaimsRequest { tenant_id: self.options.tenant.clone(), ..Default::default() }, 0);
        loop {
            let page = admin.list_unknown_claims(list.clone()).await?.into_inner();
            for claim in page.claims.into_iter().filter(|claim| claim.scope == self.scope) {
                let history = self.ledger.0.lock().get(&claim.idempotency_key.parse()?).cloned().unwrap_or_default();
                let head = if history.way == Way::Proxy { "HTTP/1.1 201 Created\r\n\r\n" } else { "" };
                let result = history.results.first().map(|result| Outcome::Result(format!("{head}{result}").into()));
                let (outcome, reason) =
                    (result.or(Some(Outcome::NothingHappened(true))), "the load's own ledger".to_owned());
                match admin
                    .resolve_claim(ResolveClaimRequest { id: claim.id, outcome, reason, ..Default::default() })
                    .await
                {
                    Ok(_) => resolved += 1,
                    // Its proxy has reported meanwhile.
                    Err(status)
                        if [tonic::Code::NotFound, tonic::Code::FailedPrecondition].contains(&status.code()) => {}
                    Err(status) => return Err(status.into()),
                }
            }
            list.page_token = page.next_page_token;
            if list.page_token.is_empty() {
                return Ok(resolved);
            }
        }
    }
}
