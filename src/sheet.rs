//! CSV that is safe to open in a spreadsheet.

use std::io::Write;

pub(crate) fn writer<W: Write>(out: W) -> csv::Writer<W> {
    csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out)
}

/// A spreadsheet runs a cell that starts like a formula, quoted or not. An apostrophe stops that.
pub(crate) fn as_text(cell: &str) -> String {
    let looks_like_formula = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{cell}", if looks_like_formula { "'" } else { "" })
}
