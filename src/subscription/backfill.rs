//! `homeward subscription backfill`.

use std::time::SystemTime;

use anyhow::Context;
use homeward_placement::Slot;
use homeward_proto::{
    admin::{ListSubscriptionsRequest, StartBackfill, SubscriptionStatus, change_subscription_request::Change},
    counted,
};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Target, words};
use crate::{
    input::parse_time,
    output::time,
    watch::{Watched, watch},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A time in RFC 3339, a date, or an age such as 24h
    #[arg(long, value_name = "TIME", value_parser = parse_time, required_unless_present = "cancel")]
    since: Option<SystemTime>,
    /// Events a second in the whole cluster [default: 1000]
    #[arg(long, value_name = "EVENTS", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Follow it until it has queued every event. The nodes go on regardless
    #[arg(long)]
    watch: bool,
    /// Stop the backfill that is under way
    #[arg(long, conflicts_with_all = ["since", "rate", "watch"])]
    cancel: bool,
    #[command(flatten)]
    target: Target,
}

struct Progress {
    /// `None` once the subscription is removed.
    status: Option<SubscriptionStatus>,
    gaps: Vec<String>,
}

pub(super) async fn run(Args { since, rate, watch: watches, target, .. }: Args) -> anyhow::Result<()> {
    let (name, remote) = (target.name.clone(), &target.remote);
    let Some(since) = since else {
        return target.change(Change::CancelBackfill(name), "Queue no more past events.").await;
    };
    let plan = format!("Send it every event since {}, also those that it has had.", time(Some(since)));
    let start = StartBackfill { name: name.clone(), since: Some(since.into()), rate: rate.unwrap_or_default() };
    let started = target.ask_for(Change::Backfill(start), &plan).await?;
    if !watches {
        return remote.show(&started, |_| "It is under way. To follow it: homeward subscription list".to_owned());
    }
    let bar =
        ProgressBar::new(Slot::COUNT as u64).with_style(ProgressStyle::with_template("{bar:30} {elapsed} {msg}")?);
    let admin = remote.admin().await?;
    let ask = async || {
        Ok(admin.clone().list_subscriptions(ListSubscriptionsRequest {}).await?.map(|list| Progress {
            status: list.subscriptions.into_iter().find(|status| words::parts(status).0.name == name),
            gaps: list.gaps,
        }))
    };
    let status = watch(remote, &bar, ask).await?.status.filter(|status| words::parts(status).0.backfill.is_some());
    remote.show(&status.context("the backfill was cancelled")?, |status| {
        let backlog = words::parts(status).1;
        format!(
            "It has queued {}, with {} still on the way.",
            counted(backlog.backfilled_events, "event"),
            backlog.undelivered()
        )
    })
}

impl Watched for Progress {
    fn is_done(&self) -> bool {
        self.status
            .as_ref()
            .map(words::parts)
            .is_none_or(|(each, backlog)| each.backfill.is_none() || backlog.is_backfilled())
    }

    fn blockers(&self) -> &[String] {
        &self.gaps
    }

    fn show_on(&self, bar: &ProgressBar) {
        let (subscription, backlog) = self.status.as_ref().map(words::parts).unwrap_or_default();
        bar.set_position(backlog.backfilled_slots.into());
        bar.set_message(format!("{} events; {}", backlog.backfilled_events, words::state(&subscription, &backlog).0));
    }
}
