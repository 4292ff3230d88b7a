//! What goes through every page of a filter's dead letters.

use std::collections::BTreeSet;

use anyhow::ensure;
use futures::{StreamExt, stream};
use homeward_proto::{
    admin::{
        DeadLetter, DiscardDeadLettersRequest, DiscardDeadLettersResponse, GetDeadLetterRequest, LetterFilter,
        ListDeadLettersRequest,
    },
    counted, json,
};
use indicatif::ProgressBar;

use super::Filter;
use crate::{
    input::Consent,
    output::{page_notes, print},
    remote::Remote,
};

const PAGE_SIZE: u32 = 500;
const IDS_PER_DISCARD: usize = 256;
const READS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Discard {
    /// Discard every open dead letter. Without this, some filter is required
    #[arg(long)]
    all: bool,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    remote: Remote,
}

impl Discard {
    /// Lists first, so that it discards exactly those that the operator agreed to.
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { all, reason, consent, filter, remote } = self;
        let filter = LetterFilter::from(filter);
        ensure!(all || filter != LetterFilter::default(), "name some dead letters, give a filter, or pass --all");
        let (mut ids, mut held) = (Vec::new(), 0);
        let mut gaps = each_page(filter, &remote, async |letters| {
            held += letters.iter().map(|letter| letter.held_events).sum::<u32>();
            ids.extend(letters.into_iter().filter(DeadLetter::is_open).map(|letter| letter.id));
            Ok(())
        })
        .await?;
        ensure!(!ids.is_empty(), "no open dead letter matches{}", page_notes(&Vec::from_iter(gaps), ""));
        consent.ask(
            &format!(
                "Discard {} for good, and release {}.",
                counted(ids.len(), "dead letter"),
                counted(held, "held event")
            ),
            "Go ahead?",
        )?;
        let (mut admin, mut discarded) = (remote.admin().await?, 0);
        for ids in ids.chunks(IDS_PER_DISCARD) {
            let request = DiscardDeadLettersRequest { ids: ids.to_vec(), reason: reason.clone(), ..Default::default() };
            let response = remote.answer(admin.discard_dead_letters(request).await)?;
            discarded += response.discarded;
            gaps.extend(response.gaps);
        }
        let response = DiscardDeadLettersResponse { discarded, gaps: gaps.into_iter().collect() };
        remote.show(&response, |response| format!("Discarded {discarded}.{}", page_notes(&response.gaps, "")))?;
        ensure!(discarded as usize == ids.len(), "the others were in use, moving or closed meanwhile; run this again");
        Ok(())
    }
}

pub(super) async fn export(filter: LetterFilter, remote: &Remote) -> anyhow::Result<()> {
    let admin = remote.admin().await?;
    let read = |letter: DeadLetter| {
        let mut admin = admin.clone();
        async move { admin.get_dead_letter(GetDeadLetterRequest { id: letter.id, with_payload: true }).await }
    };
    let gaps = each_page(filter, remote, async |letters| {
        let mut answers = stream::iter(letters).map(read).buffered(READS_AT_ONCE);
        while let Some(answer) = answers.next().await {
            print(json::to_value(&remote.answer(answer)?)?)?;
        }
        Ok(())
    })
    .await?;
    ensure!(gaps.is_empty(), "the export is not whole: {}", Vec::from_iter(gaps).join("; "));
    Ok(())
}

/// Returns the gaps.
async fn each_page(
    filter: LetterFilter,
    remote: &Remote,
    mut visit: impl AsyncFnMut(Vec<DeadLetter>) -> anyhow::Result<()>,
) -> anyhow::Result<BTreeSet<String>> {
    let (mut admin, mut gaps, progress) = (remote.admin().await?, BTreeSet::new(), ProgressBar::new_spinner());
    let mut request = ListDeadLettersRequest { filter: Some(filter), page_size: PAGE_SIZE, page_token: String::new() };
    loop {
        let page = remote.answer(admin.list_dead_letters(request.clone()).await)?;
        progress.inc(page.dead_letters.len() as u64);
        progress.set_message(counted(progress.position(), "dead letter"));
        gaps.extend(page.gaps);
        visit(page.dead_letters).await?;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            progress.finish_and_clear();
            return Ok(gaps);
        }
    }
}
