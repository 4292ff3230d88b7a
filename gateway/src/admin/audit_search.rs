//! Reading the audit log. The gateway sifts the entries, because a node of release 1 would return them all.

use homeward_client::Homes;
use homeward_placement::{AuditId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{AuditEntry, ListAuditRequest, ListAuditResponse},
    peer::ScanAudit,
    validation::Faults,
};
use homeward_runtime::Identity;
use tokio::time::Instant;

use super::paging::{gaps_in_words, newest_page};
use crate::access::{Action, Bearer};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 200;
/// Of the whole log, in one call.
const MAX_PAGES_SEARCHED: usize = 50;

pub(super) async fn list(
    homes: &Homes,
    bearer: &Bearer,
    request: &ListAuditRequest,
    deadline: Instant,
) -> Result<ListAuditResponse, Refusal> {
    let filter = Filter::of(request)?;
    let page_size = if request.page_size == 0 { DEFAULT_PAGE_SIZE } else { request.page_size.min(MAX_PAGE_SIZE) };
    let may_read = |tenant: &str| bearer.may(Action::Inspect(tenant)).is_ok();
    let sees_all = may_read(Identity::EVERY_TENANT);
    let is_shown = |entry: &AuditEntry| {
        (sees_all || entry.about_topology || (!entry.tenant_id.is_empty() && may_read(&entry.tenant_id)))
            && filter.matches(entry)
    };
    let stop_searching = deadline - deadline.saturating_duration_since(Instant::now()) / 2;

    let next_page_token = if request.page_token.is_empty() { &filter.before_id } else { &request.page_token }.clone();
    let mut page = ListAuditResponse { next_page_token, ..ListAuditResponse::default() };
    for _ in 0..MAX_PAGES_SEARCHED {
        // One more than a page, to learn whether another follows.
        let (before_id, max_entries) = (&page.next_page_token, MAX_PAGE_SIZE + 1);
        let scan = |slots| ScanAudit { slots, before_id: before_id.clone(), max_entries, ..ScanAudit::default() };
        let parts = homes.fan_out(scan, |part| &part.missing, deadline).await?;
        let found = parts.answers.into_iter().flat_map(|part| part.entries).filter(|entry| entry.id >= filter.first_id);
        let (found, token) = newest_page(found, MAX_PAGE_SIZE, id_of);
        page.entries.extend(found.into_iter().filter(is_shown));
        page.next_page_token = token;
        page.gaps.extend(gaps_in_words(parts.gaps));
        let is_full = page.entries.len() >= page_size as usize;
        if is_full || page.next_page_token.is_empty() || Instant::now() > stop_searching {
            break;
        }
    }
    page.gaps.sort();
    page.gaps.dedup();
    let (entries, token) = newest_page(page.entries.into_iter(), page_size, id_of);
    let next_page_token = if token.is_empty() { page.next_page_token } else { token };
    Ok(ListAuditResponse { entries, next_page_token, gaps: page.gaps })
}

fn id_of(entry: &AuditEntry) -> &str {
    &entry.id
}

/// Its texts are in lower case. Ids sort by time, so a range of time is a range of ids.
struct Filter {
    actor: String,
    action: String,
    text: String,
    result: String,
    first_id: String,
    before_id: String,
}

impl Filter {
    fn of(request: &ListAuditRequest) -> Result<Self, Refusal> {
        let [actor, action, text, result] =
            [&request.actor, &request.action, &request.text, &request.result].map(|text| text.trim().to_lowercase());
        let result = result.replace([' ', '-'], "_");
        let mut faults = Faults::default();
        faults.page_token(&request.page_token);
        faults.remark("text", &text);
        faults.unless(
            ["", "ok", "unchanged", "failed", "not_recorded"].contains(&&*result)
                || Reason::from_name(&result).is_some(),
            "result",
            "must be ok, unchanged, failed, not-recorded, or an error's reason such as permission-denied",
        );
        let [first_id, before_id] = [("since", request.since), ("until", request.until)].map(|(field, time)| {
            faults
                .time(field, time)
                .map(|time| AuditId::in_sequence(Slot::FIRST, time, 0).to_string())
                .unwrap_or_default()
        });
        faults.unless(before_id.is_empty() || first_id <= before_id, "until", "must not be before the start");
        faults.finish().map(|()| Self { actor, action, text, result, first_id, before_id })
    }

    fn matches(&self, entry: &AuditEntry) -> bool {
        let AuditEntry { actor, action, tenant_id, detail, reason, result, .. } = entry;
        let whole = [actor, action, tenant_id, detail, reason, result].map(|part| part.to_lowercase()).join("\n");
        let has_result = match &*self.result {
            "" => true,
            "not_recorded" => result.is_empty(),
            "failed" => !["", "OK", "UNCHANGED"].contains(&&**result),
            wanted => result.split(':').next().is_some_and(|reason| reason.eq_ignore_ascii_case(wanted)),
        };
        has_result
            && (self.actor.is_empty() || actor.to_lowercase() == self.actor)
            && action.contains(&self.action)
            && self.text.split_whitespace().all(|word| whole.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_filter_ignores_case_and_ok_is_not_found_inside_token() {
        let entry = AuditEntry {
            actor: "Åsa".into(),
            action: "rebalance.abort".into(),
            reason: "Ticket OPS-42".into(),
            result: "PERMISSION_DENIED: the token is not for every tenant".into(),
            ..AuditEntry::default()
        };
        let matches = |[actor, action, text, result]: [&str; 4]| {
            let [actor, action, text, result] = [actor, action, text, result].map(str::to_owned);
            Filter::of(&ListAuditRequest { actor, action, text, result, ..Default::default() })
                .map(|it| it.matches(&entry))
        };
        for found in [["åSA", "ABORT", " ops-42  ÅSA", "Failed"], ["", "", "", "permission-denied"], [""; 4]] {
            assert_eq!(matches(found), Ok(true), "{found:?}");
        }
        for missed in [["ås", "", "", ""], ["", "pause", "", ""], ["", "", "ticket 43", ""], ["", "", "", "ok"]] {
            assert_eq!(matches(missed), Ok(false), "{missed:?}");
        }
        assert_eq!(matches(["", "", "", "fine"]).unwrap_err().violations[0].field, "result");
    }
}
