//! Showing and following moves.

use homeward_proto::admin::{GetRebalanceRequest, GetRebalanceResponse, Move};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    output::{printable_lines, table},
    remote::Remote,
    watch::{self, Watched},
};

const SLOTS_SHOWN: usize = 6;

pub(super) async fn watch(remote: &Remote) -> anyhow::Result<()> {
    let mut admin = remote.admin().await?;
    let bar =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} slots, {elapsed} {msg}")?);
    let status = watch::watch(remote, &bar, async || admin.get_rebalance(GetRebalanceRequest {}).await).await?;
    remote.show(&status, status_in_words)
}

impl Watched for GetRebalanceResponse {
    fn is_done(&self) -> bool {
        self.done
    }

    fn blockers(&self) -> &[String] {
        &self.blockers
    }

    fn show_on(&self, bar: &ProgressBar) {
        let left = slots_in(&self.moves) as u64;
        let total = bar.length().unwrap_or(0).max(left);
        bar.set_length(total);
        bar.set_position(total - left);
        bar.set_message(if left == 0 { "deleting old copies" } else { "" });
    }
}

fn slots_in(moves: &[Move]) -> usize {
    moves.iter().map(|each| each.slots.len()).sum()
}

pub(crate) fn rows_in_words(each: &Move) -> String {
    if each.rows_are_unknown {
        format!("unknown: {} does not answer", each.source)
    } else {
        each.approximate_rows.to_string()
    }
}

pub(super) fn moves_in_words(moves: &[Move]) -> String {
    if moves.is_empty() {
        return "No slot has to move.".to_owned();
    }
    let row = |each: &Move| {
        let mut which: Vec<_> = each.slots.iter().take(SLOTS_SHOWN).map(u32::to_string).collect();
        which.extend((each.slots.len() > SLOTS_SHOWN).then(|| "... (--json lists all)".to_owned()));
        [each.source.clone(), each.target.clone(), each.slots.len().to_string(), rows_in_words(each), which.join(" ")]
    };
    table(&["FROM", "TO", "SLOTS", "ROWS (ABOUT)", "WHICH"], moves.iter().map(row))
}

pub(super) fn status_in_words(status: &GetRebalanceResponse) -> String {
    let GetRebalanceResponse { moves, slots_in_flight, slots_cleaning, .. } = status;
    let mut lines = vec![match status.done {
        true if !status.off_weights.is_empty() => format!("No slot is moving, but {}.", status.off_weights),
        true => "Every slot is at its wanted home.".to_owned(),
        false => format!(
            "Slots: {} to move, {slots_in_flight} in flight, {slots_cleaning} with an old copy to delete.",
            slots_in(moves)
        ),
    }];
    lines.extend((!moves.is_empty()).then(|| moves_in_words(moves)));
    lines.extend(status.blockers.iter().map(|blocker| format!("Blocked: {}", printable_lines(blocker))));
    lines.extend((status.paused && moves.is_empty()).then(|| "Moves are paused.".to_owned()));
    lines.extend((status.rate > 0).then(|| format!("Each region sends at most {} rows a second.", status.rate)));
    lines.extend(status.pins.iter().map(|(slot, region)| format!("Slot {slot} is pinned to region {region}.")));
    lines.join("\n")
}
