//! `homeward dlq`.

mod bulk;
mod filter;
mod words;

use std::path::PathBuf;

use homeward_proto::admin::{
    GetDeadLetterRequest, GroupDeadLettersRequest, ListDeadLettersRequest, RepairDeadLetterRequest,
};

pub(crate) use self::{
    filter::Filter,
    words::{consumer, group_table, letter_facts, short_type},
};
use crate::{
    input::{Consent, Why, read_input},
    output::print_exactly,
    remote::Remote,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List dead letters from all regions, newest first
    List {
        /// How many to show
        #[arg(long, default_value_t = 50)]
        page_size: u32,
        /// Continue an earlier listing
        #[arg(long)]
        page_token: Option<String>,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        remote: Remote,
    },
    /// Count dead letters by cause
    Group {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show one dead letter
    Show {
        /// The dead letter's id
        id: String,
        /// Print its payload instead, which needs the operator or the approver role
        #[arg(long)]
        payload: bool,
        #[command(flatten)]
        remote: Remote,
    },
    /// Print dead letters with their payloads, as one JSON object a line
    Export {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        remote: Remote,
    },
    /// Make a corrected copy that takes a dead letter's place. A replay then sends it
    Repair {
        /// The dead letter's id
        id: String,
        /// The whole corrected message, or - for standard input
        #[arg(long)]
        file: PathBuf,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        remote: Remote,
    },
    /// Give dead letters up for good, and release the events that are held behind them
    Discard(bulk::Discard),
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { page_size, page_token, filter, remote } => {
            let request = ListDeadLettersRequest {
                filter: Some(filter.into()),
                page_size,
                page_token: page_token.unwrap_or_default(),
            };
            remote.show(&remote.answer(remote.admin().await?.list_dead_letters(request).await)?, words::page)
        }
        Command::Group { filter, remote } => {
            let request = GroupDeadLettersRequest { filter: Some(filter.into()) };
            remote.show(&remote.answer(remote.admin().await?.group_dead_letters(request).await)?, words::groups)
        }
        Command::Show { id, payload, remote } => {
            let found = remote.answer(
                remote.admin().await?.get_dead_letter(GetDeadLetterRequest { id, with_payload: payload }).await,
            )?;
            match payload && !remote.json {
                true => print_exactly(words::payload(&found.payload)),
                false => remote.show(&found, |found| found.dead_letter.iter().map(words::letter).collect()),
            }
        }
        Command::Export { filter, remote } => bulk::export(filter.into(), &remote).await,
        Command::Repair { id, file, consent, why, remote } => {
            let payload = read_input(&file)?;
            consent.ask(
                &format!("Put a corrected copy in the place of dead letter {id}. Nothing is sent yet."),
                "Go ahead?",
            )?;
            let request = RepairDeadLetterRequest { id, payload, reason: why.reason, ..Default::default() };
            remote.show(&remote.answer(remote.admin().await?.repair_dead_letter(request).await)?, |response| {
                let id = response.dead_letter.as_ref().map_or("", |letter| &letter.id);
                format!("The repair is dead letter {id}. To send it: homeward replay create {id} --reason ...")
            })
        }
        Command::Discard(discard) => discard.run().await,
    }
}
