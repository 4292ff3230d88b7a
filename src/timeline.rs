//! `homeward timeline`.

use anyhow::bail;
use homeward_proto::admin::{FindCommandsRequest, GetTimelineRequest, GetTimelineResponse, Transition};
use tonic::Code;

use crate::{
    order::order_rows,
    output::{printable, table, time},
    remote::Remote,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(crate) struct Args {
    /// Not needed with --order, if your token is for every tenant
    #[arg(long)]
    tenant: Option<String>,
    /// The order's id
    #[arg(long, group = "which", value_name = "ORDER_ID")]
    order: Option<String>,
    /// The idempotency key that created the order, or that of a cancel, a refund or another command on it
    #[arg(long, group = "which", requires = "tenant")]
    key: Option<String>,
    /// The order's client reference
    #[arg(long, group = "which", requires = "tenant")]
    reference: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn run(Args { tenant, order, key, reference, remote }: Args) -> anyhow::Result<()> {
    let [tenant_id, order_id, idempotency_key, client_reference] =
        [tenant, order, key, reference].map(Option::unwrap_or_default);
    let request = GetTimelineRequest { tenant_id, idempotency_key, order_id, client_reference };
    let mut admin = remote.admin().await?;
    let mut timeline = admin.get_timeline(request.clone()).await;
    if timeline.as_ref().is_err_and(|status| status.code() == Code::NotFound) && !request.idempotency_key.is_empty() {
        let GetTimelineRequest { tenant_id, idempotency_key, .. } = request;
        let found = admin.find_commands(FindCommandsRequest { tenant_id: tenant_id.clone(), idempotency_key }).await;
        match found.as_ref().map(|found| (&found.get_ref().order_ids[..], &found.get_ref().gaps[..])) {
            Ok(([], [])) => {}
            Ok(([], [gap, ..])) => eprintln!("Not all commands were searched: {}", printable(gap)),
            Err(status) => eprintln!("The keys of commands were not searched: {}", printable(status.message())),
            Ok(([only], _)) => {
                timeline = admin
                    .get_timeline(GetTimelineRequest { tenant_id, order_id: only.clone(), ..Default::default() })
                    .await;
            }
            Ok((several, _)) => {
                bail!("that key was used on several orders; choose one with --order:\n{}", several.join("\n"))
            }
        }
    }
    remote.show(&remote.answer(timeline)?, in_words)
}

fn in_words(timeline: &GetTimelineResponse) -> String {
    let row = |step: &Transition| {
        [
            time(step.time),
            step.region.clone(),
            if step.actor.is_empty() { "a caller".to_owned() } else { step.actor.clone() },
            format!("{} {}", step.command, step.idempotency_key),
            step.key_state().name().to_owned(),
            step.order_status().name().to_owned(),
            step.payment_state().name().to_owned(),
            step.trace_id.clone(),
            step.note.clone(),
        ]
    };
    let header = ["TIME", "REGION", "ACTOR", "COMMAND", "KEY", "ORDER", "PAYMENT", "TRACE", "NOTE"];
    format!(
        "{}\n\n{}",
        table(&[], timeline.order.iter().flat_map(order_rows)),
        table(&header, timeline.transitions.iter().map(row))
    )
}
