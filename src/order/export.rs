//! `homeward order export`. It holds two pages at a time: one that it writes, and the next.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use homeward_proto::{
    Refusal,
    v1::{
        AdjustmentKind, DisputeState, ListOrdersRequest, ListOrdersResponse, Order,
        order_service_client::OrderServiceClient,
    },
};
use homeward_runtime::Authorized;
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use super::Filter;
use crate::{
    output::time,
    remote::{Remote, is_final},
    sheet::{self, as_text},
};

const PAGE_SIZE: i32 = 1000;
/// Long enough for a failover.
const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Where there is no terminal to draw on.
const REPORT_EVERY: Duration = Duration::from_secs(10);

type Column = (&'static str, fn(&Order) -> String);

/// Later releases add columns only at the end.
const COLUMNS: [Column; 18] = [
    ("order_id", |order| order.id.clone()),
    ("create_time", |order| time(order.create_time)),
    ("status", |order| order.status().name().to_owned()),
    ("payment_state", |order| order.payment_state().name().to_owned()),
    ("customer_id", |order| as_text(&order.customer_id)),
    ("client_reference", |order| as_text(&order.client_reference)),
    ("currency", |order| order.currency.clone()),
    ("total_minor", |order| order.total_minor.to_string()),
    ("tax_minor", |order| sum_of(order, AdjustmentKind::Tax)),
    ("shipping_minor", |order| sum_of(order, AdjustmentKind::Shipping)),
    ("fee_minor", |order| sum_of(order, AdjustmentKind::Fee)),
    ("discount_minor", |order| sum_of(order, AdjustmentKind::Discount)),
    ("captured_minor", |order| order.captured_minor.to_string()),
    ("refunded_minor", |order| order.refunded_minor.to_string()),
    ("dispute_state", |order| match order.dispute_state() {
        DisputeState::Unspecified => String::new(),
        state => state.name().to_owned(),
    }),
    ("provider_reference", |order| as_text(&order.provider_reference)),
    ("provider_account", |order| as_text(&order.provider_account)),
    ("update_time", |order| time(order.update_time)),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    /// CSV has one row of amounts for each order, and JSON Lines has whole orders [default: jsonl with --json or
    /// for a file named so, and otherwise csv]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write this file, which appears only once it is whole [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    // A link stays, and the file that it leads to is replaced.
    let count = match &args.output.as_ref().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone())) {
        None => match args.write_to(io::stdout()).await {
            // A reader such as `head` has seen enough.
            Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::BrokenPipe) => {
                return Ok(());
            }
            written => written?,
        },
        // A device, a pipe or a link to nothing must not be replaced.
        Some(path) if path.is_symlink() || (path.exists() && !path.is_file()) => {
            args.write_to(File::create(path).with_context(|| format!("cannot write {}", path.display()))?).await?
        }
        Some(path) => {
            let cannot_write = || format!("cannot write {}", path.display());
            let draft = NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).with_context(cannot_write)?;
            let count = args.write_to(draft.as_file()).await?;
            draft
                .persist(path)
                .map_err(|error| error.error)
                .and_then(|file: File| file.sync_all())
                .with_context(cannot_write)?;
            count
        }
    };
    eprintln!("Orders exported: {count}.");
    Ok(())
}

impl Args {
    fn format(&self) -> Format {
        let extension = self.output.as_deref().and_then(Path::extension).unwrap_or_default();
        let is_json =
            self.remote.json || ["jsonl", "ndjson", "json"].iter().any(|name| extension.eq_ignore_ascii_case(name));
        self.format.unwrap_or(if is_json { Format::Jsonl } else { Format::Csv })
    }

    /// Says how many orders it has written.
    async fn write_to(&self, out: impl Write) -> anyhow::Result<u64> {
        self.remote.check_understood([&self.filter.request()]).await?;
        let (client, mut out) = (self.remote.orders().await?, BufWriter::new(out));
        let ask = |page_token| {
            let request = ListOrdersRequest { page_size: PAGE_SIZE, page_token, ..self.filter.request() };
            AbortOnDropHandle::new(tokio::spawn(page_with_retries(client.clone(), request)))
        };
        let style = ProgressStyle::with_template("{spinner} {human_pos} orders in {elapsed}, back to {msg}")?;
        let (bar, mut last_report) = (ProgressBar::no_length().with_style(style), Instant::now());
        let mut next = Some(ask(String::new()));
        while let Some(asked) = next {
            let page = self.remote.answer(asked.await?);
            let page = page.with_context(|| format!("the export stopped after {} orders", bar.position()))?;
            next = (!page.next_page_token.is_empty()).then(|| ask(page.next_page_token));
            out.write_all(&self.format().encode(&page.orders, bar.position() == 0)?)?;
            bar.inc(page.orders.len() as u64);
            bar.set_message(time(page.orders.last().and_then(|order| order.create_time)));
            if bar.is_hidden() && last_report.elapsed() >= REPORT_EVERY {
                eprintln!("{} orders, back to {}", bar.position(), bar.message());
                last_report = Instant::now();
            }
        }
        out.flush()?;
        let count = bar.position();
        bar.finish_and_clear();
        Ok(count)
    }
}

impl Format {
    fn encode(self, orders: &[Order], is_first_page: bool) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Jsonl => {
                for order in orders {
                    serde_json::to_writer(&mut bytes, order)?;
                    bytes.push(b'\n');
                }
            }
            Self::Csv => {
                let mut sheet = sheet::writer(&mut bytes);
                if is_first_page {
                    sheet.write_record(COLUMNS.map(|(name, _)| name))?;
                }
                orders.iter().try_for_each(|order| sheet.write_record(COLUMNS.map(|(_, cell)| cell(order))))?;
                sheet.flush()?;
            }
        }
        Ok(bytes)
    }
}

fn sum_of(order: &Order, kind: AdjustmentKind) -> String {
    let amounts = order.adjustments.iter().filter(|it| it.kind() == kind).map(|it| i128::from(it.amount_minor));
    amounts.sum::<i128>().to_string()
}

async fn page_with_retries(
    mut client: OrderServiceClient<Authorized>,
    request: ListOrdersRequest,
) -> Result<Response<ListOrdersResponse>, Status> {
    // Before the first page, nothing is lost by failing at once.
    let give_up = Instant::now() + if request.page_token.is_empty() { RETRY_AFTER * 2 } else { RETRY_FOR };
    loop {
        match client.list_orders(request.clone()).await {
            Err(status) if !is_final(&status) && Instant::now() < give_up => {
                let asked = Refusal::from_status(&status).and_then(|refusal| refusal.reason().retry_after());
                sleep(asked.unwrap_or(RETRY_AFTER)).await;
            }
            answer => return answer,
        }
    }
}
