//! What every command that talks to a cluster shares: where it is, and how an answer or an error is shown.

use std::{env, path::PathBuf, time::Duration};

use anyhow::anyhow;
use homeward_proto::{
    Refusal,
    admin::{FindCommandsRequest, admin_service_client::AdminServiceClient},
    levels,
    v1::order_service_client::OrderServiceClient,
};
use homeward_runtime::{Authorized, Credentials};
use nix::unistd::{Uid, User};
use prost::Name;
use serde_json::{Value, json};
use tonic::{Code, Response, Status, transport::Uri};

use crate::output::print;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// Above the servers' own limits, so that their reason arrives first.
pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(35);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Remote {
    /// Any router or node
    #[arg(long, env = "HOMEWARD_ENDPOINT", value_name = "HOST:PORT", default_value = "127.0.0.1:7100")]
    endpoint: String,

    #[command(flatten)]
    keys: KeyFiles,

    /// The name for the audit log and for timelines, where no token gives one [default: your login name]
    #[arg(long = "as", value_name = "NAME")]
    acting_as: Option<String>,

    /// Print the answer, or the error, as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct KeyFiles {
    /// A file that holds your token
    #[arg(long, env = "HOMEWARD_TOKEN_FILE", value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,

    /// Use TLS, and trust this authority. For the system's authorities, start the endpoint with https://
    #[arg(long, env = "HOMEWARD_CA", value_name = "FILE")]
    pub(crate) ca: Option<PathBuf>,
}

impl KeyFiles {
    pub(crate) fn read(&self) -> anyhow::Result<Credentials> {
        Credentials::read(self.ca.as_deref(), self.token_file.as_deref())
    }
}

/// Such an endpoint means port 80 or 443, which may be right, but seldom is.
pub(crate) fn missing_port(endpoint: &str) -> Option<&'static str> {
    let has_none = endpoint.parse::<Uri>().is_ok_and(|uri| uri.port().is_none() && uri.scheme().is_none());
    has_none.then_some("the endpoint has no port: write HOST:PORT, such as 127.0.0.1:7100")
}

pub(crate) fn login_name() -> String {
    let of_user = || User::from_uid(Uid::current()).ok().flatten().map(|user| user.name);
    env::var("LOGNAME").ok().or_else(of_user).unwrap_or_default()
}

/// An error as `--json` shows it.
pub(crate) fn error_as_json(reason: &str, Refusal { message, details, violations, .. }: &Refusal) -> Value {
    let violations: Vec<_> =
        violations.iter().map(|v| json!({"field": v.field, "description": v.description})).collect();
    json!({"error": {"reason": reason, "message": message, "metadata": details, "violations": violations}})
}

/// What a person needs of an error's metadata, each after a `separator`.
pub(crate) fn details_in_words(refusal: &Refusal, separator: &str) -> String {
    let shown = ["order_id", "redirect_url", "client_secret"]
        .into_iter()
        .filter_map(|name| Some((name, refusal.details.get(name)?)));
    shown
        .filter(|(_, value)| !refusal.message.contains(*value))
        .map(|(name, value)| format!("{separator}{name}: {value}"))
        .collect()
}

/// Whether asking again would only get the same refusal.
pub(crate) fn is_final(status: &Status) -> bool {
    Refusal::from_status(status).is_some_and(|refusal| refusal.reason().retry_after().is_none())
}

impl Remote {
    pub(crate) async fn orders(&self) -> anyhow::Result<OrderServiceClient<Authorized>> {
        Ok(OrderServiceClient::new(self.connect().await?))
    }

    pub(crate) async fn admin(&self) -> anyhow::Result<AdminServiceClient<Authorized>> {
        Ok(AdminServiceClient::new(self.connect().await?))
    }

    /// Fails if one of these has a field that a server of release 1 would drop, and this server is one.
    pub(crate) async fn check_understood<'a, T: Name + 'a>(
        &self,
        requests: impl IntoIterator<Item = &'a T>,
    ) -> anyhow::Result<()> {
        let mut verdicts = requests.into_iter().map(|it| levels::admit_fields::<T>(&it.encode_to_vec(), levels::FIRST));
        let Some(too_new) = verdicts.find_map(Result::err) else { return Ok(()) };
        // A later release refuses this empty request at once, whatever the token.
        match self.admin().await?.find_commands(FindCommandsRequest::default()).await {
            Err(status) if status.code() == Code::Unimplemented => self.answer(Err(too_new.into())),
            _ => Ok(()),
        }
    }

    async fn connect(&self) -> anyhow::Result<Authorized> {
        let credentials = self.keys.read()?.acting_as(&self.acting_as.clone().unwrap_or_else(login_name));
        let endpoint = credentials.endpoint(&self.endpoint)?.connect_timeout(CONNECT_WITHIN).timeout(ANSWER_WITHIN);
        let channel = endpoint.connect().await.map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            let guess =
                missing_port(&self.endpoint).unwrap_or("is `homeward dev` running, or --endpoint or --ca wrong?");
            self.no_answer(format!("cannot reach {}: {cause}; {guess}", self.endpoint))
        })?;
        Ok(credentials.authorize(channel))
    }

    /// Unwraps a call's answer, or turns its status into the command's error.
    pub(crate) fn answer<T>(&self, result: Result<Response<T>, Status>) -> anyhow::Result<T> {
        result.map(Response::into_inner).map_err(|status| match Refusal::from_status(&status) {
            Some(refusal) => {
                self.print_error(refusal.reason().name(), &refusal);
                let advice = match refusal.details.get(Refusal::OVERRIDE) {
                    Some(field) => format!(", or pass --{}", field.replace('_', "-")),
                    None if refusal.reason().retry_after().is_some() => "; it is safe to run this again".to_owned(),
                    None => String::new(),
                };
                anyhow!("{refusal}{advice}{}", details_in_words(&refusal, "\n"))
            }
            None if status.code() == Code::Unimplemented => self.no_answer(format!(
                "{} does not have this command, so it runs an earlier release; ask a server that is upgraded",
                self.endpoint
            )),
            None => self.no_answer(format!(
                "no answer from {}: {}; it is safe to run this again, with --ca if the server uses TLS",
                self.endpoint,
                status.message()
            )),
        })
    }

    fn no_answer(&self, message: String) -> anyhow::Error {
        self.print_error("NO_ANSWER", &Refusal { message: message.clone(), ..Refusal::default() });
        anyhow!(message)
    }

    fn print_error(&self, reason: &str, refusal: &Refusal) {
        if self.json {
            // The error itself matters more than a failure to print it.
            let _ = print(format_args!("{:#}", error_as_json(reason, refusal)));
        }
    }

    pub(crate) fn show<T: Name>(&self, message: &T, in_words: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        if self.json {
            print(format_args!("{:#}", homeward_proto::json::to_value(message)?))
        } else {
            print(in_words(message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_host_is_said_to_lack_its_port() {
        let endpoints = ["localhost", "127.0.0.1", "[::1]", "localhost:7100", "[::1]:7100", "https://orders.example"];
        assert_eq!(endpoints.map(|it| missing_port(it).is_some()), [true, true, true, false, false, false]);
    }
}
