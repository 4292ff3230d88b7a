//! What an operator gives: files, times, reasons and consent.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, ensure};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

/// A file's text; `-` is standard input.
pub(crate) fn read_input(path: &Path) -> anyhow::Result<String> {
    String::from_utf8(read_bytes(path)?).with_context(|| format!("cannot read {} as UTF-8", path.display()))
}

pub(crate) fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    const MAX_MIB: u64 = 256;
    let read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let (mut source, mut bytes) = (source.take((MAX_MIB << 20) + 1), Vec::new());
        source.read_to_end(&mut bytes)?;
        ensure!(source.limit() > 0, "it is larger than {MAX_MIB} MiB; split it");
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// For every flag that takes a time: RFC 3339, a date, or an age. Without an offset it is UTC.
pub(crate) fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let text = text.trim();
    let instant = ["", "Z", "T00:00:00Z"]
        .into_iter()
        .find_map(|rest| OffsetDateTime::parse(&format!("{text}{rest}"), &Rfc3339).ok());
    let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH);
    let time = instant.map(SystemTime::from).or_else(|| humantime::parse_duration(text).ok().map(ago));
    time.map(|time| time.max(UNIX_EPOCH))
        .ok_or("must be a time such as 2026-01-31T09:00:00+02:00, a date such as 2026-01-31, or an age such as 2h")
}

/// The flags of a step that cannot be undone.
#[derive(clap::Args)]
pub(crate) struct Irreversible {
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    reason: Option<String>,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) consent: Consent,
}

impl Irreversible {
    pub(crate) fn reason(&self) -> String {
        self.reason.clone().unwrap_or_default()
    }

    pub(crate) fn only_planned(plan: &str) -> String {
        format!("{plan}\nThis was a dry run; nothing was changed.")
    }
}

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub(crate) struct Why {
    /// Why, for the record
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub(crate) reason: String,
}

impl Consent {
    /// Shows the plan on standard error, and fails unless the operator agrees.
    pub(crate) fn ask(&self, plan: &str, question: &str) -> anyhow::Result<()> {
        eprintln!("{plan}");
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "nothing was changed: there is no terminal to ask at, so pass --yes");
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_is_the_instant_that_it_names() {
        for (text, utc) in [
            ("2026-12-27T10:42:42.775+02:00", "2026-12-27T08:42:42.775Z"),
            ("2026-12-27 23:30:00-05:30", "2026-12-28T05:00:00Z"),
            (" 2026-12-27t10:42:42z ", "2026-12-27T10:42:42Z"),
            ("2026-12-27 10:42:42", "2026-12-27T10:42:42Z"),
            ("2026-12-27", "2026-12-27T00:00:00Z"),
        ] {
            assert_eq!(parse_time(text), Ok(humantime::parse_rfc3339(utc).unwrap()), "{text}");
        }
        assert!(parse_time("2h").unwrap().elapsed().unwrap() >= Duration::from_secs(7200));
        for unclear in ["", "2026-12-27T10:42:42.775+0200", "2026-12-27T10:42:42.7 CET", "2026-02-30", "27.12.2026"] {
            assert!(parse_time(unclear).is_err(), "{unclear}");
        }
    }
}
