//! `homeward reference`.

use homeward_proto::admin::ReleaseReferenceRequest;

use crate::{input::Irreversible, remote::Remote};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Free a client reference whose order was lost, so that a new order can take it
    Release {
        /// The reference's tenant
        #[arg(long)]
        tenant: String,
        /// The client reference to free
        #[arg(long)]
        reference: String,
        #[command(flatten)]
        step: Irreversible,
        #[command(flatten)]
        remote: Remote,
    },
}

pub(crate) async fn run(Command::Release { tenant, reference, step, remote }: Command) -> anyhow::Result<()> {
    let mut admin = remote.admin().await?;
    let request = ReleaseReferenceRequest {
        tenant_id: tenant,
        client_reference: reference,
        reason: step.reason(),
        dry_run: true,
        ..Default::default()
    };
    let holder = remote.answer(admin.release_reference(request.clone()).await)?;
    let plan = format!(
        "Order {} has the reference, and was lost. If it was charged, refund it first: the next order with this \
         reference is charged anew.",
        holder.order_id
    );
    if step.dry_run {
        return remote.show(&holder, |_| Irreversible::only_planned(&plan));
    }
    step.consent.ask(&plan, "Release the reference?")?;
    let released =
        remote.answer(admin.release_reference(ReleaseReferenceRequest { dry_run: false, ..request }).await)?;
    remote.show(&released, |_| "Released. A new key can now take the reference.".to_owned())
}
