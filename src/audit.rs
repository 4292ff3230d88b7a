//! `homeward audit`.

use homeward_proto::admin::{AuditEntry, ListAuditRequest, ListAuditResponse};

use crate::{
    output::{page_notes, table, time},
    remote::Remote,
};

const DETAIL_BYTES_SHOWN: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this operator's actions
    #[arg(long)]
    actor: Option<String>,
    #[arg(long, default_value_t = 50)]
    page_size: u32,
    /// Continue an earlier listing
    #[arg(long)]
    page_token: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn run(Args { actor, page_size, page_token, remote }: Args) -> anyhow::Result<()> {
    let request =
        ListAuditRequest { page_size, page_token: page_token.unwrap_or_default(), actor: actor.unwrap_or_default() };
    remote.show(&remote.answer(remote.admin().await?.list_audit(request).await)?, page_in_words)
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
        [] => "No entries.".to_owned(),
        entries => table(&["TIME", "ACTOR", "ACTION", "TENANT", "DETAIL", "REASON", "RESULT"], entries.iter().map(row)),
    };
    entries + &page_notes(&page.gaps, &page.next_page_token)
}
