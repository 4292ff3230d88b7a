//! `homeward order`.

mod address;
mod batch;
mod change;
mod create;
mod export;
mod file;
mod filter;
mod import;
mod words;

use homeward_proto::v1::{GetOrderRequest, ListOrdersRequest};

pub(crate) use self::words::{money, order_rows};
use self::{filter::Filter, words::page_in_words};
use crate::{output::table, remote::Remote};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create an order, or a file of them. A key that has been used replays its answer
    Create(Box<create::Args>),
    /// Show an order as it is now
    Get {
        #[arg(required_unless_present = "reference")]
        order_id: Option<String>,
        /// A client reference, instead of an order id
        #[arg(long, conflicts_with = "order_id")]
        reference: Option<String>,
        #[arg(long)]
        tenant: String,
        #[command(flatten)]
        remote: Remote,
    },
    #[command(flatten)]
    Change(change::Command),
    /// List a tenant's orders from all regions, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// While a region is down, list the orders of the others
        #[arg(long)]
        allow_partial: bool,
        #[arg(long, default_value_t = 50)]
        page_size: i32,
        /// Continue an earlier listing
        #[arg(long)]
        page_token: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Write all of a tenant's orders in a range of time as CSV or JSON Lines, newest first
    Export(export::Args),
    /// Store a file of orders that another system took. Nothing is charged or announced, and their keys replay
    Import(import::Args),
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create(args) => create::run(*args).await,
        Command::Change(change) => change::run(change).await,
        Command::Get { order_id, reference, tenant, remote } => {
            let request = GetOrderRequest {
                tenant_id: tenant,
                order_id: order_id.unwrap_or_default(),
                client_reference: reference.unwrap_or_default(),
            };
            let response = remote.answer(remote.orders().await?.get_order(request).await)?;
            remote.show(&response, |response| table(&[], response.order.iter().flat_map(order_rows)))
        }
        Command::Export(args) => export::run(args).await,
        Command::Import(args) => import::run(args).await,
        Command::List { filter, allow_partial, page_size, page_token, remote } => {
            let page_token = page_token.unwrap_or_default();
            let request = ListOrdersRequest { page_size, page_token, allow_partial, ..filter.request() };
            remote.show(&remote.answer(remote.orders().await?.list_orders(request).await)?, page_in_words)
        }
    }
}

fn parse_entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("must be KEY=VALUE")
}
