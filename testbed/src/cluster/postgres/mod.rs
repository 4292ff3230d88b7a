//! Each region's own Postgres server, run from the installed programs.

mod installation;
mod template;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tokio_postgres::Client;

use self::installation::Installation;
use super::{ClusterOptions, Layout, Member, Secrets};
use crate::database;

const USER: &str = "homeward";
const DATABASE: &str = "postgres";
/// Kept in the data directory, so that the two cannot be parted.
const PASSWORD_FILE: &str = "homeward_password";
const SETTINGS: [&str; 5] = [
    "fsync=on",
    "unix_socket_directories=",
    "shared_buffers=512MB",
    // Keeps checkpoints, and the full-page writes that follow them, rare under load.
    "max_wal_size=4GB",
    "checkpoint_timeout=15min",
];

/// Every server has them, so that a promoted standby is as safe as the primary was.
const REPLICATION_SETTINGS: [&str; 2] = ["synchronous_standby_names=ANY 1 (*)", "wal_keep_size=2GB"];
const STANDBY_SIGNAL: &str = "standby.signal";

#[derive(Clone)]
pub(super) struct Postgres {
    installation: Installation,
    data_dir: PathBuf,
    address: SocketAddr,
    password: String,
    /// The authority of its certificate, if it has one.
    ca_file: Option<PathBuf>,
    /// Where a standby of its region finds the primary, if the region has any.
    upstream: Option<SocketAddr>,
    /// Beside the usual ones.
    settings: Vec<String>,
}

impl Postgres {
    /// Finds or creates every region's data directory. It blocks, and the caller must hold the cluster's lock.
    pub(super) fn prepare_all(
        options: &ClusterOptions,
        layout: Layout,
        secrets: Option<&Secrets>,
    ) -> anyhow::Result<BTreeMap<Member, Self>> {
        let data_dir = |region: &str| options.dir.join(region);
        let version_of = |region| fs::read_to_string(data_dir(region).join("PG_VERSION")).ok()?.trim().parse().ok();
        let data_version = layout.regions().find_map(version_of);
        let installation = Installation::find(options.postgres_bin.as_deref(), data_version)?;

        let missing: Vec<_> = layout.regions().filter(|region| version_of(region).is_none()).map(data_dir).collect();
        if !missing.is_empty() {
            template::create_data_dirs(&installation, options.initdb_cache.as_deref(), &missing)?;
        }
        let open = |member: Member| {
            let region = member.region();
            let dir = data_dir(&if let Member::Standby(..) = member { member.to_string() } else { region.to_owned() });
            if !dir.exists() {
                template::create_standby_dir(&installation, &data_dir(region), &dir, options.initdb_cache.is_none())?;
            }
            let upstream = layout.standbys(region).next().map(|_| layout.replication_address(region));
            let replication = upstream.iter().flat_map(|_| REPLICATION_SETTINGS.map(String::from));
            let settings = replication.chain(options.postgres_settings.clone()).collect();
            Ok((
                member,
                Self { upstream, settings, ..Self::open(installation.clone(), dir, layout.address(member))? }
                    .secured_by(secrets)?,
            ))
        };
        layout.members().filter(|member| member.is_postgres()).map(open).collect()
    }

    fn open(installation: Installation, data_dir: PathBuf, address: SocketAddr) -> anyhow::Result<Self> {
        let password_file = data_dir.join(PASSWORD_FILE);
        let password =
            fs::read_to_string(&password_file).with_context(|| format!("cannot read {}", password_file.display()))?;
        // After a reboot, the id in a stale file may be another region's Postgres, and this one would never start.
        // Postgres still refuses a directory that is in use: it finds the old server's shared memory.
        let _ = fs::remove_file(data_dir.join("postmaster.pid"));
        Ok(Self { installation, data_dir, address, password, ca_file: None, upstream: None, settings: Vec::new() })
    }

    fn secured_by(self, secrets: Option<&Secrets>) -> anyhow::Result<Self> {
        let Some(secrets) = secrets else { return Ok(self) };
        let certified = secrets.authority.certify("postgres")?;
        // Postgres looks for these names, and refuses a key that others can read.
        for (name, text) in [("server.crt", certified.certificate), ("server.key", certified.key)] {
            let path = self.data_dir.join(name);
            fs::write(&path, text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
            self.installation.hand_over(&path)?;
        }
        Ok(Self { ca_file: Some(secrets.ca_file()), ..self })
    }

    pub(super) fn command(&self) -> anyhow::Result<Command> {
        let mut command = self.installation.command("postgres");
        command.args(["-h", &self.address.ip().to_string(), "-p", &self.address.port().to_string()]);
        command.args(
            SETTINGS.into_iter().chain(self.ca_file.as_ref().map(|_| "ssl=on")).flat_map(|setting| ["-c", setting]),
        );
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        if let Some(upstream) = self.upstream {
            let primary = format!("primary_conninfo=host={} port={} user={USER}", upstream.ip(), upstream.port());
            command.args(["-c", &primary, "-c", "wal_retrieve_retry_interval=200ms"]).env("PGPASSWORD", &self.password);
        }
        if self.installation.can_enter(&self.data_dir)? {
            command.arg("-D").arg(&self.data_dir).stdin(Stdio::null());
        } else {
            // A parent such as /root is closed to Postgres' account. An open descriptor leads past it to this one
            // directory, and no permission has to be widened.
            let path = self.data_dir.display();
            ensure!(cfg!(target_os = "linux"), "the account that runs Postgres cannot enter {path}; use another --dir");
            command.args(["-D", "/proc/self/fd/0"]).stdin(File::open(&self.data_dir)?);
        }
        Ok(command)
    }

    /// Takes a base backup of the running server. It blocks.
    pub(super) fn back_up(
        &self,
        data_dir: PathBuf,
        address: SocketAddr,
        upstream: Option<SocketAddr>,
    ) -> anyhow::Result<Self> {
        template::create_from_backup(&self.installation, self.address, &self.password, &data_dir)?;
        let copy = Self { data_dir, address, upstream, settings: Vec::new(), ..self.clone() };
        upstream.map_or(Ok(()), |_| copy.make_standby()).map(|()| copy)
    }

    /// From its next start.
    pub(super) fn make_standby(&self) -> anyhow::Result<()> {
        let signal = self.data_dir.join(STANDBY_SIGNAL);
        File::create(&signal)?;
        Ok(self.installation.hand_over(&signal)?)
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn url(&self) -> String {
        self.url_of(DATABASE)
    }

    /// For a node, which is to find the primary among these.
    pub(super) fn url_with_hosts(&self, hosts: impl Iterator<Item = SocketAddr>) -> String {
        let hosts: Vec<_> = hosts.map(|host| host.to_string()).collect();
        self.url().replacen(&format!("@{}", self.address), &format!("@{}", hosts.join(",")), 1)
    }

    pub(super) fn is_standby(&self) -> bool {
        self.data_dir.join(STANDBY_SIGNAL).exists()
    }

    fn url_of(&self, database: &str) -> String {
        let verified = |ca: &PathBuf| {
            format!(
                "?sslmode=verify-full&sslrootcert={}",
                percent_encode(ca.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
            )
        };
        format!(
            "postgres://{USER}:{}@{}/{database}{}",
            self.password,
            self.address,
            self.ca_file.as_ref().map(verified).unwrap_or_default()
        )
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Client> {
        database::connect(&self.url()).await
    }

    /// Replaces the database with an empty one, under the feet of its clients.
    pub(super) async fn wipe(&self) -> anyhow::Result<()> {
        let client = database::connect(&self.url_of("template1")).await?;
        client.batch_execute(&format!("drop database {DATABASE} with (force)")).await?;
        Ok(client.batch_execute(&format!("create database {DATABASE}")).await?)
    }
}
