//! `homeward slot`.

use anyhow::ensure;
use homeward_proto::{
    admin::{MergeConflict, Move, RepairSlotsRequest, RepairSlotsResponse},
    counted,
};

use crate::{
    input::Irreversible,
    output::{printable, table},
    remote::Remote,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Merge each slot that has two homes into one of them, and list the keys that ran twice
    Repair {
        #[command(flatten)]
        step: Irreversible,
        #[command(flatten)]
        remote: Remote,
    },
}

pub(crate) async fn run(Command::Repair { step, remote }: Command) -> anyhow::Result<()> {
    let mut admin = remote.admin().await?;
    let mut repair = async |dry_run| {
        remote.answer(
            admin.repair_slots(RepairSlotsRequest { reason: step.reason(), dry_run, ..Default::default() }).await,
        )
    };
    let plan = repair(true).await?;
    if plan.merges.is_empty() {
        return remote.show(&plan, |plan| "No slot was found with two homes.".to_owned() + &problems_in_words(plan));
    }
    if step.dry_run {
        return remote.show(&plan, |plan| Irreversible::only_planned(&plan_in_words(plan)));
    }
    step.consent.ask(&plan_in_words(&plan), "Merge these slots?")?;

    let mut total = RepairSlotsResponse { slots_left: plan.slots_left, ..RepairSlotsResponse::default() };
    // After an error, the conflicts of the earlier parts must still be shown.
    let outcome = loop {
        let part = match repair(false).await {
            Ok(part) => part,
            Err(error) => break Err(error),
        };
        let is_last = part.merges.is_empty() || part.slots_left == 0;
        total.merges.extend(part.merges);
        total.conflicts.extend(part.conflicts);
        (total.slots_left, total.problems) = (part.slots_left, part.problems);
        if is_last {
            break Ok(());
        }
    };
    if outcome.is_ok() || !total.merges.is_empty() {
        remote.show(&total, result_in_words)?;
    }
    outcome?;
    ensure!(
        total.slots_left == 0,
        "two homes remain for {}; it is safe to run this again",
        counted(total.slots_left, "slot")
    );
    Ok(())
}

fn plan_in_words(plan: &RepairSlotsResponse) -> String {
    let row = |merge: &Move| [merge.slots.len().to_string(), merge.source.clone(), merge.target.clone()];
    format!(
        "Every order of both homes is kept. A key that ran in both will lead to the order of the home that stays.\n\n{}{}",
        table(&["SLOTS", "MERGED FROM", "INTO"], plan.merges.iter().map(row)),
        problems_in_words(plan)
    )
}

fn result_in_words(result: &RepairSlotsResponse) -> String {
    let merged: usize = result.merges.iter().map(|merge| merge.slots.len()).sum();
    let row = |conflict: &MergeConflict| {
        let subject = if conflict.claim.is_empty() { &conflict.order_id } else { &conflict.claim };
        [conflict.kind().name(), &conflict.tenant_id, subject, &conflict.other_order_id].map(str::to_owned)
    };
    let conflicts = match result.conflicts.as_slice() {
        [] => "In those, nothing ran in both homes.".to_owned(),
        all => format!(
            "Look into each of these:\n\n{}",
            table(&["CONFLICT", "TENANT", "ORDER OR CLAIM", "OTHER ORDER"], all.iter().map(row))
        ),
    };
    format!("Merged {}. {conflicts}{}", counted(merged, "slot"), problems_in_words(result))
}

fn problems_in_words(response: &RepairSlotsResponse) -> String {
    response.problems.iter().map(|problem| format!("\n\nLeft out: {}", printable(problem))).collect()
}
