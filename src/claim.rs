//! `homeward claim`.

use std::path::PathBuf;

use anyhow::Context;
use axum::http::StatusCode;
use homeward_proto::{
    Refusal,
    admin::{
        ListUnknownClaimsRequest, ListUnknownClaimsResponse, ResolveClaimRequest, UnknownClaim,
        resolve_claim_request::Outcome,
    },
};
use serde::de::IgnoredAny;

use crate::{
    input::{Irreversible, read_bytes},
    output::{facts, page_notes, table, time},
    remote::Remote,
};

pub(crate) const USUAL_CONTENT_TYPE: &str = "application/json";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the claims whose holders fell silent, so that their outcome is unknown
    List {
        /// Only this tenant's
        #[arg(long)]
        tenant: Option<String>,
        /// Continue an earlier listing
        #[arg(long)]
        page_token: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Record what became of one, after you have looked in the system that does the work
    Resolve(Resolve),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("outcome").required(true).multiple(true))]
pub(crate) struct Resolve {
    /// The id that `claim list` shows
    id: String,
    /// The work was not done, and its holder has stopped. The next retry does it
    #[arg(long, group = "outcome", conflicts_with_all = ["result", "status"])]
    nothing_happened: bool,
    /// The work was done, and retries get this file's bytes; `-` is standard input
    #[arg(long, value_name = "FILE", group = "outcome")]
    result: Option<PathBuf>,
    /// For a request through the proxy: it was done, and retries get this status, with --result as the body
    #[arg(long, group = "outcome")]
    status: Option<String>,
    /// The type of that body
    #[arg(long, value_name = "TYPE", default_value = USUAL_CONTENT_TYPE, requires = "status")]
    content_type: String,
    #[command(flatten)]
    step: Irreversible,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { tenant, page_token, remote } => {
            let (tenant_id, page_token) = (tenant.unwrap_or_default(), page_token.unwrap_or_default());
            let request = ListUnknownClaimsRequest { tenant_id, page_token, id: String::new() };
            remote.show(&remote.answer(remote.admin().await?.list_unknown_claims(request).await)?, page_in_words)
        }
        Command::Resolve(args) => resolve(args).await,
    }
}

async fn resolve(
    Resolve { id, nothing_happened, result, status, content_type, step, remote }: Resolve,
) -> anyhow::Result<()> {
    let result = result.as_deref().map(read_bytes).transpose()?.unwrap_or_default();
    let outcome = outcome(nothing_happened, (&status.unwrap_or_default(), &content_type), result)?;
    let mut admin = remote.admin().await?;
    let found = remote
        .answer(admin.list_unknown_claims(ListUnknownClaimsRequest { id: id.clone(), ..Default::default() }).await)?;
    let claim =
        found.claims.first().with_context(|| format!("no unknown claim has the id {id}; it may have been settled"))?;
    let plan = format!("{}\n\n{}", facts(rows(claim)), consequence(&outcome, claim));
    if step.dry_run {
        return remote.show(claim, |_| Irreversible::only_planned(&plan));
    }
    step.consent.ask(&plan, "Record this?")?;
    let request = ResolveClaimRequest { id, outcome: Some(outcome), reason: step.reason(), ..Default::default() };
    remote.show(&remote.answer(admin.resolve_claim(request).await)?, |_| "Recorded.".to_owned())
}

/// With a status, the result is the body of a response for the proxy.
pub(crate) fn outcome(
    nothing_happened: bool,
    (status, content_type): (&str, &str),
    result: Vec<u8>,
) -> Result<Outcome, Refusal> {
    Ok(match status.trim() {
        _ if nothing_happened => Outcome::NothingHappened(true),
        "" => Outcome::Result(result),
        status => {
            let status = status.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16()));
            let status = status.ok_or_else(|| Refusal::invalid("status", "must be from 200 to 599"))?;
            let content_type =
                content_type.trim().parse().map_err(|_| Refusal::invalid("content_type", "must be one line"))?;
            Outcome::Result(homeward_proxy::result_for(status, content_type, &result))
        }
    })
}

pub(crate) fn consequence(outcome: &Outcome, claim: &UnknownClaim) -> String {
    let Outcome::Result(result) = outcome else {
        return "The next retry will do the work. Nothing checks this: if it was done, or is still running, it happens twice.".into();
    };
    let seems_proxied = ["POST /", "PATCH /"].iter().any(|start| claim.note.starts_with(start));
    let doubt = match () {
        () if result.starts_with(b"HTTP/") => "",
        () if seems_proxied => " It has no status, so a proxy will answer 410 in its place.",
        () if serde_json::from_slice::<IgnoredAny>(result).is_err() => {
            " It is not JSON, so the client libraries cannot read it."
        }
        () => "",
    };
    format!("Every retry will get this result. Nothing checks this: if the work was not done, it never will be.{doubt}")
}

pub(crate) fn rows(claim: &UnknownClaim) -> [(&'static str, String); 6] {
    [
        ("tenant", claim.tenant_id.clone()),
        ("scope", claim.scope.clone()),
        ("key", claim.idempotency_key.clone()),
        ("note", claim.note.clone()),
        ("claimed", time(claim.claim_time)),
        ("lease ended", time(claim.lease_end_time)),
    ]
}

fn page_in_words(page: &ListUnknownClaimsResponse) -> String {
    let row = |it: &UnknownClaim| {
        [&it.id, &it.tenant_id, &it.scope, &it.idempotency_key, &time(it.claim_time), &it.note].map(String::clone)
    };
    let claims = match page.claims.as_slice() {
        [] => "No claim has an unknown outcome.".to_owned(),
        claims => table(&["ID", "TENANT", "SCOPE", "KEY", "CLAIMED", "NOTE"], claims.iter().map(row)),
    };
    claims + &page_notes(&page.gaps, &page.next_page_token)
}
