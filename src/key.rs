//! `homeward key`.

use anyhow::ensure;
use homeward_proto::v1::{AbandonKeyRequest, KeyState, LookupKeyRequest, LookupKeyResponse, MintKeysRequest};

use crate::{
    input::Consent,
    output::{table, time},
    remote::Remote,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show what became of a key, without running anything
    Lookup {
        /// For the key of a command on this order. Without it, the key is one of `order create`
        #[arg(long, value_name = "ORDER_ID")]
        order: Option<String>,
        /// cancel, status, refund, capture or amend, if the key was used for several of them
        #[arg(long, requires = "order")]
        command: Option<String>,
        /// The tenant that uses the key
        #[arg(long)]
        tenant: String,
        /// The idempotency key
        #[arg(long)]
        key: String,
        #[command(flatten)]
        remote: Remote,
    },
    /// Make sure that a CreateOrder key never makes an order; fails if it is too late
    Abandon {
        /// The tenant that uses the key
        #[arg(long)]
        tenant: String,
        /// The idempotency key
        #[arg(long)]
        key: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        remote: Remote,
    },
    /// Print fresh keys whose home is the nearest healthy region
    Mint {
        /// The tenant that uses the key
        #[arg(long)]
        tenant: String,
        /// How many keys
        #[arg(long, default_value_t = 1)]
        count: i32,
        /// Mint for this region instead
        #[arg(long)]
        region: Option<String>,
        /// Print a client reference with the same home beside each key
        #[arg(long)]
        with_references: bool,
        #[command(flatten)]
        remote: Remote,
    },
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Lookup { tenant, key, order, command, remote } => {
            let [order_id, command] = [order, command].map(Option::unwrap_or_default);
            let is_for_create = order_id.is_empty();
            let request = LookupKeyRequest { tenant_id: tenant, idempotency_key: key, order_id, command };
            remote.check_understood([&request]).await?;
            remote.show(&remote.answer(remote.orders().await?.lookup_key(request).await)?, |key| {
                lookup_in_words(key, is_for_create)
            })
        }
        Command::Abandon { tenant, key, consent, remote } => {
            consent.ask("Seal the key for good, unless its order is already paid for or made.", "Go ahead?")?;
            let request = AbandonKeyRequest { tenant_id: tenant, idempotency_key: key };
            let answer = remote.answer(remote.orders().await?.abandon_key(request).await)?;
            remote.show(&answer, |key| match key.state() {
                KeyState::Abandoned => "The key is abandoned, and will never make an order.".to_owned(),
                state => {
                    format!("Too late: the key is {}, with order {}.", state.name(), key.order_id)
                }
            })?;
            // Or a script would go on to order again under a new key.
            ensure!(answer.state() == KeyState::Abandoned, "the key was not abandoned");
            Ok(())
        }
        Command::Mint { tenant, count, region, with_references, remote } => {
            let request =
                MintKeysRequest { tenant_id: tenant, count, region: region.unwrap_or_default(), with_references };
            remote.check_understood([&request]).await?;
            remote.show(&remote.answer(remote.orders().await?.mint_keys(request).await)?, |minted| {
                let line = |(index, key): (usize, &String)| match minted.client_references.get(index) {
                    Some(reference) => format!("{key} {reference}"),
                    None => key.clone(),
                };
                Vec::from_iter(minted.keys.iter().enumerate().map(line)).join("\n")
            })
        }
    }
}

fn lookup_in_words(key: &LookupKeyResponse, is_for_create: bool) -> String {
    let mut state = key.state().name().to_owned();
    if key.state() == KeyState::NotSeen {
        state.push_str(" (a call may still be on its way, so retry with this key and no other)");
    }
    let rows = [
        ["state", &state],
        ["command", &key.command],
        ["home", &key.home_region],
        ["order", &key.order_id],
        ["expires", &time(key.expire_time)],
    ];
    let hint = "\n\nThis is about `order create`. For the key of a cancel or another command, add --order, or use `homeward timeline --key`.";
    table(&[], rows.into_iter().filter(|[_, value]| !value.is_empty()))
        + if is_for_create && key.state() == KeyState::NotSeen { hint } else { "" }
}
