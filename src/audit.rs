//! `homeward audit`.

use std::time::SystemTime;

use anyhow::ensure;
use homeward_proto::admin::{AuditEntry, GetStatusRequest, ListAuditRequest, ListAuditResponse};

use crate::{
    input::parse_time,
    output::{page_notes, table, time},
    remote::Remote,
};

pub(crate) const RELEASE_1_CANNOT_SEARCH: &str =
    "the server that answers runs release 1, which ignores every filter but an exact actor";
const DETAIL_BYTES_SHOWN: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this operator's actions. Every filter ignores letter case
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only actions with this in their name, such as abort or replay
    #[arg(long, value_name = "NAME")]
    action: Option<String>,
    /// Only entries that have all these words, such as a ticket's number or an order id
    #[arg(long, value_name = "WORDS")]
    text: Option<String>,
    /// ok, unchanged, failed, not-recorded, or an error's reason such as permission-denied
    #[arg(long)]
    result: Option<String>,
    /// Only from this time on, such as 2026-01-31, or this recently, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Only before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// How many to show
    #[arg(long, default_value_t = 50)]
    page_size: u32,
    /// Continue an earlier listing
    #[arg(long)]
    page_token: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { actor, action, text, result, since, until, page_size, page_token, remote } = args;
    let [actor, action, text, result, page_token] =
        [actor, action, text, result, page_token].map(Option::unwrap_or_default);
    let [since, until] = [since, until].map(|time| time.map(Into::into));
    let mut admin = remote.admin().await?;
    if [&action, &text, &result].iter().any(|filter| !filter.is_empty()) || since.or(until).is_some() {
        let status = remote.answer(admin.get_status(GetStatusRequest {}).await)?;
        ensure!(status.permissions.is_some(), "{RELEASE_1_CANNOT_SEARCH}; ask a server that is upgraded");
    }
    let request = ListAuditRequest { page_size, page_token, actor, action, text, result, since, until };
    remote.show(&remote.answer(admin.list_audit(request).await)?, page_in_words)
}

fn page_in_words(page: &ListAuditResponse) -> String {
    let row = |entry: &AuditEntry| {
        let actor = if entry.authenticated { entry.actor.clone() } else { format!("{} (unverified)", entry.actor) };
        let result = if entry.result.is_empty() { "not recorded" } else { &entry.result };
        let (shown, rest) = entry.detail.split_at(entry.detail.floor_char_boundary(DETAIL_BYTES_SHOWN));
        let detail = format!("{shown}{}", if rest.is_empty() { "" } else { "... (--json has all)" });
        [
            time(entry.time),
            actor,
            entry.action.clone(),
            entry.tenant_id.clone(),
            detail,
            entry.reason.clone(),
            result.to_owned(),
        ]
    };
    let entries = match page.entries.as_slice() {
        [] if !page.next_page_token.is_empty() => "None among the entries searched so far.".to_owned(),
        [] => "No entries.".to_owned(),
        entries => table(&["TIME", "ACTOR", "ACTION", "TENANT", "DETAIL", "REASON", "RESULT"], entries.iter().map(row)),
    };
    entries + &page_notes(&page.gaps, &page.next_page_token)
}
