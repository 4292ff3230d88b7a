//! Settings come from flags, then `HOMEWARD_*` variables, then a TOML file, then defaults.
//!
//! The flags are the one definition: `--key-retention` is `HOMEWARD_KEY_RETENTION` and `key_retention`. Every flag of
//! a server is a setting. For other commands, only the flags that declare a variable are.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Arg, Command, Parser};
use toml::{Table, Value};

const PREFIX: &str = "HOMEWARD_";
const SERVERS: [&str; 3] = ["router", "node", "proxy"];
const CONFIG: &str = "config";

pub(crate) fn command<T: Parser>() -> Command {
    SERVERS.into_iter().fold(T::command(), |command, server| command.mut_subcommand(server, as_server))
}

pub(crate) fn parse<T: Parser>() -> anyhow::Result<T> {
    let mut command = command::<T>();
    refuse_unknown_variables(&command)?;
    if let Some((server, path)) = config_file(&command) {
        let known = command.find_subcommand(&server).context("no such command")?;
        let defaults = fs::read_to_string(&path)
            .map_err(anyhow::Error::from)
            .and_then(|text| read_settings(&text, known))
            .with_context(|| format!("cannot use {}", path.display()))?;
        let apply = |server: Command, (id, values): (String, Vec<String>)| {
            server.mut_arg(id, |arg| arg.default_values(values).hide_default_value(true).required(false))
        };
        command = command.mut_subcommand(server, |server| defaults.into_iter().fold(server, apply));
    }
    Ok(T::from_arg_matches(&command.get_matches())?)
}

fn as_server(server: Command) -> Command {
    let config =
        Arg::new(CONFIG).long(CONFIG).value_name("FILE").help("A TOML file of settings, named as these flags are");
    server.arg(config.value_parser(clap::value_parser!(PathBuf))).mut_args(|arg| {
        let variable = format!("{PREFIX}{}", arg.get_id().as_str().to_uppercase());
        // A value may hold a password.
        arg.env(variable).hide_env_values(true)
    })
}

fn refuse_unknown_variables(command: &Command) -> anyhow::Result<()> {
    fn declares(command: &Command, name: &std::ffi::OsStr) -> bool {
        command.get_arguments().any(|arg| arg.get_env() == Some(name))
            || command.get_subcommands().any(|sub| declares(sub, name))
    }
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        ensure!(declares(command, &name), "the environment has an unknown setting, {}", name.display());
    }
    Ok(())
}

/// A first, lenient reading of the command line, because the file may supply flags that are required.
fn config_file(command: &Command) -> Option<(String, PathBuf)> {
    let matches = command.clone().ignore_errors(true).try_get_matches().ok()?;
    let (name, matches) = matches.subcommand()?;
    Some((name.to_owned(), matches.try_get_one::<PathBuf>(CONFIG).ok()??.clone()))
}

/// Each setting's values as they would be typed after its flag.
fn read_settings(text: &str, server: &Command) -> anyhow::Result<BTreeMap<String, Vec<String>>> {
    // The parser's own message would quote the line, which may hold a password.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            error.span().map_or(1, |span| 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
        anyhow::anyhow!("line {line}: {}", error.message())
    })?;
    let mut settings = BTreeMap::new();
    for (name, value) in table {
        let id = name.to_lowercase().replace('-', "_");
        let Some(arg) = server.get_arguments().find(|arg| arg.get_id() == &id && id != CONFIG) else {
            bail!("`{name}` is not a setting of `homeward {}`", server.get_name());
        };
        let values = flag_values(value);
        let is_list = matches!(arg.get_action(), clap::ArgAction::Append);
        ensure!(is_list || values.len() == 1, "`{name}` takes one value");
        ensure!(settings.insert(id, values).is_none(), "`{name}` is set twice");
    }
    Ok(settings)
}

/// A table's entries become `name=value`, so that `[peer]` can list addresses by region.
fn flag_values(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(values) => values.into_iter().flat_map(flag_values).collect(),
        Value::Table(entries) => entries
            .into_iter()
            .flat_map(|(name, value)| flag_values(value).into_iter().map(move |value| format!("{name}={value}")))
            .collect(),
        scalar => vec![scalar.to_string()],
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn read(text: &str) -> Result<Vec<(String, Vec<String>)>, String> {
        let command = crate::Cli::command();
        let settings = read_settings(text, command.find_subcommand("node").unwrap());
        settings.map(Vec::from_iter).map_err(|error| error.to_string())
    }

    #[test]
    fn every_commands_flags_are_consistent() {
        command::<crate::Cli>().debug_assert();
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = read("max_in_flight = 8\n[peer]\neu = ['a:1', 'b:2']\nus = 'c:3'\n").unwrap();
        assert_eq!(clean[0], ("max_in_flight".into(), vec!["8".into()]));
        assert_eq!(clean[1].1, ["eu=a:1", "eu=b:2", "us=c:3"]);
        let typed = "\u{feff}\r\nMax-In-Flight = '8'\r\n\r\npeer = ['eu=a:1', 'eu=b:2', 'us=c:3']";
        assert_eq!(read(typed).unwrap(), clean);
    }

    #[test]
    fn a_fault_names_its_cause_and_quotes_no_secret() {
        assert_eq!(read("key_retension = '1d'").unwrap_err(), "`key_retension` is not a setting of `homeward node`");
        assert_eq!(read("region = ['us', 'eu']").unwrap_err(), "`region` takes one value");
        assert_eq!(read("region = 'us'\nREGION = 'eu'").unwrap_err().to_lowercase(), "`region` is set twice");
        let unquoted = read("\ndatabase_url = postgres://u:secret@h").unwrap_err();
        assert!(unquoted.starts_with("line 2: ") && !unquoted.contains("secret"), "{unquoted}");
    }
}
