//! Settings come from flags, then `HOMEWARD_*` variables, then a TOML file, then defaults.
//!
//! The flags are the one definition: `--key-retention` is `HOMEWARD_KEY_RETENTION` and `key_retention`. Every flag of
//! a server is a setting. For other commands, only the flags that declare a variable are.

use std::{collections::BTreeMap, env, error::Error, fs, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{
    Arg, Command, Parser,
    error::{ContextKind, ContextValue},
};
use toml::{Table, Value};

const PREFIX: &str = "HOMEWARD_";
const SERVERS: [&str; 3] = ["router", "node", "proxy"];
const CONFIG: &str = "config";

pub(crate) fn command<T: Parser>() -> Command {
    SERVERS.into_iter().fold(T::command(), |command, server| command.mut_subcommand(server, as_server))
}

/// Also returns the file of settings, if there is one.
pub(crate) fn parse<T: Parser>() -> anyhow::Result<(T, Option<PathBuf>)> {
    let mut command = command::<T>();
    refuse_unknown_variables(&command)?;
    let Some((server, path)) = config_file(&command) else {
        return Ok((T::from_arg_matches(&command.get_matches())?, None));
    };
    let in_file = || format!("cannot use {}", path.display());
    let known = command.find_subcommand(&server).context("no such command")?;
    let settings = read_settings(&fs::read_to_string(&path).with_context(in_file)?, known).with_context(in_file)?;
    let apply = |server: Command, (id, values): (&String, &Vec<String>)| {
        server.mut_arg(id, |arg| arg.default_values(values).hide_default_value(true).required(false))
    };
    command = command.mut_subcommand(server, |server| settings.iter().fold(server, apply));
    match command.try_get_matches() {
        Ok(matches) => Ok((T::from_arg_matches(&matches)?, Some(path))),
        Err(error) => Err(fault_in(&settings, &error).unwrap_or_else(|| error.exit()).context(in_file())),
    }
}

/// The parser's own message would name a flag that nobody typed, and quote a value that may be a secret.
fn fault_in(settings: &BTreeMap<String, Vec<String>>, error: &clap::Error) -> Option<anyhow::Error> {
    let [flag, value] =
        [ContextKind::InvalidArg, ContextKind::InvalidValue].map(|kind| Some(error.get(kind)?.to_string()));
    let (name, value) = (flag?.trim_start_matches('-').split([' ', '=', '[']).next()?.replace('-', "_"), value?);
    settings.get(&name)?.iter().find(|given| given.contains(&value))?;
    let choices = || format!("it must be one of {}", error.get(ContextKind::ValidValue).unwrap_or(&ContextValue::None));
    Some(anyhow!("`{name}` is not valid: {}", error.source().map_or_else(choices, ToString::to_string)))
}

fn as_server(server: Command) -> Command {
    let config =
        Arg::new(CONFIG).long(CONFIG).value_name("FILE").help("A TOML file of settings, named as these flags are");
    server.next_help_heading(None).arg(config.value_parser(clap::value_parser!(PathBuf))).mut_args(|arg| {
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
        anyhow!("line {line}: {}", error.message())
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

    /// A flattened group's heading runs on to the flags that follow it, unless they name their own.
    #[test]
    fn every_flag_has_help_and_stands_under_its_own_heading() {
        fn faults(command: &Command) -> Vec<String> {
            let is_faulty = |arg: &&Arg| {
                let group: &[&str] = match arg.get_help_heading() {
                    Some("Cluster") => &["endpoint", "token_file", "ca", "acting_as", "json"],
                    Some("Shipping address") => {
                        &["ship_to", "address_line", "city", "address_region", "postal_code", "country"]
                    }
                    _ => &[arg.get_id().as_str()],
                };
                !group.contains(&arg.get_id().as_str())
                    || arg.get_help().is_none_or(|help| help.to_string().starts_with('['))
            };
            let own =
                command.get_arguments().filter(is_faulty).map(|arg| format!("{} {}", command.get_name(), arg.get_id()));
            own.chain(command.get_subcommands().flat_map(faults)).collect()
        }
        assert_eq!(faults(&command::<crate::Cli>()), [""; 0]);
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
