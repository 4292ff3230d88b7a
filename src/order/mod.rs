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

use homeward_proto::{
    admin::GetTimelineRequest,
    v1::{GetOrderRequest, ListOrdersRequest, Order},
};

pub(crate) use self::words::{money, order_rows};
use self::{filter::Filter, words::page_in_words};
use crate::{output::table, remote::Remote};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create an order, or a file of them. A key that has been used replays its answer
    Create(Box<create::Args>),
    /// Show an order as it is now
    Get {
        /// The order's id
        #[arg(required_unless_present = "reference")]
        order_id: Option<String>,
        /// A client reference, instead of an order id
        #[arg(long, conflicts_with = "order_id")]
        reference: Option<String>,
        /// The order's tenant. Not needed with an order id, if your token is for every tenant
        #[arg(long, required_unless_present = "order_id")]
        tenant: Option<String>,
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
        /// How many to show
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
            let [order_id, client_reference] = [order_id, reference].map(Option::unwrap_or_default);
            let tenant_id = match tenant {
                Some(tenant) => tenant,
                None => order_with_id(&remote, &order_id).await?.tenant_id,
            };
            let request = GetOrderRequest { tenant_id, order_id, client_reference };
            let response = remote.answer(remote.orders().await?.get_order(request).await)?;
            remote.show(&response, |response| table(&[], response.order.iter().flat_map(order_rows)))
        }
        Command::Export(args) => export::run(args).await,
        Command::Import(args) => import::run(args).await,
        Command::List { filter, allow_partial, page_size, page_token, remote } => {
            let page_token = page_token.unwrap_or_default();
            let request = ListOrdersRequest { page_size, page_token, allow_partial, ..filter.request() };
            remote.check_understood([&request]).await?;
            remote.show(&remote.answer(remote.orders().await?.list_orders(request).await)?, page_in_words)
        }
    }
}

/// Of any tenant.
async fn order_with_id(remote: &Remote, id: &str) -> anyhow::Result<Order> {
    let request = GetTimelineRequest { order_id: id.to_owned(), ..GetTimelineRequest::default() };
    Ok(remote.answer(remote.admin().await?.get_timeline(request).await)?.order.unwrap_or_default())
}

fn parse_entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("must be KEY=VALUE")
}
