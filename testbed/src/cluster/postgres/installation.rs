//! The Postgres programs on this machine, and the account that runs them.

use std::{
    env, fs, io,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use nix::unistd::{Uid, User};

const OLDEST_VERSION: u32 = 15;
/// Packages that keep `initdb` off the PATH: a directory, and how each version's name starts there.
const PACKAGE_DIRS: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];
const INSTALL_COMMANDS: [(&str, &str); 4] = [
    ("apt-get", "sudo apt-get install postgresql"),
    ("dnf", "sudo dnf install postgresql-server"),
    ("pacman", "sudo pacman -S postgresql"),
    ("brew", "brew install postgresql@17"),
];

#[derive(Clone)]
pub(super) struct Installation {
    bin: PathBuf,
    pub(super) version: u32,
    /// Set when this process is root, as which Postgres refuses to run.
    pub(super) account: Option<User>,
}

impl Installation {
    /// `data_version` is that of existing databases, which no other version can open.
    pub(super) fn find(explicit: Option<&Path>, data_version: Option<u32>) -> anyhow::Result<Self> {
        let candidates = explicit.map_or_else(likely_dirs, |bin| Vec::from_iter(bin.canonicalize()));
        let suits = |version| data_version.map_or(version >= OLDEST_VERSION, |needed| version == needed);
        let found = candidates.into_iter().find_map(|bin| Some((version_in(&bin).filter(|&v| suits(v))?, bin)));
        let (version, bin) = found.with_context(|| not_found(explicit, data_version))?;
        Ok(Self { bin, version, account: unprivileged_account()? })
    }

    pub(super) fn command(&self, program: &str) -> Command {
        self.as_account(Command::new(self.program(program)))
    }

    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    pub(super) fn can_enter(&self, dir: &Path) -> io::Result<bool> {
        Ok(self.as_account(Command::new("test")).arg("-x").arg(dir).status()?.success())
    }

    pub(super) fn hand_over(&self, path: &Path) -> io::Result<()> {
        self.account.as_ref().map_or(Ok(()), |user| chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())))
    }

    fn as_account(&self, mut command: Command) -> Command {
        if let Some(user) = &self.account {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        // Postgres must be able to enter its working directory, and on macOS it needs a valid locale.
        command.current_dir("/").env("LC_ALL", "C");
        command
    }
}

fn unprivileged_account() -> anyhow::Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    ensure!(user.is_some(), "Postgres cannot run as root, and there is no user `postgres` or `nobody`");
    Ok(user)
}

/// In order of preference.
fn likely_dirs() -> Vec<PathBuf> {
    let on_path = on_path("initdb").and_then(|initdb| Some(initdb.parent()?.to_owned()));
    let configured = output_of(Command::new("pg_config").arg("--bindir")).map(|dir| PathBuf::from(dir.trim()));
    let mut packaged = Vec::new();
    for (parent, prefix) in PACKAGE_DIRS {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let versions = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        packaged.extend(versions.map(|entry| entry.path().join("bin")));
    }
    packaged.sort();
    on_path.into_iter().chain(configured).chain(packaged.into_iter().rev()).collect()
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find_map(|dir| dir.join(program).canonicalize().ok())
}

/// `None` if the directory has no server, as when only the client is installed.
fn version_in(bin: &Path) -> Option<u32> {
    let banner = output_of(Command::new(bin.join("postgres")).arg("--version"))?;
    major_version(&banner).filter(|_| bin.join("initdb").exists())
}

fn major_version(banner: &str) -> Option<u32> {
    banner.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

fn output_of(command: &mut Command) -> Option<String> {
    String::from_utf8(command.output().ok().filter(|output| output.status.success())?.stdout).ok()
}

fn not_found(explicit: Option<&Path>, data_version: Option<u32>) -> String {
    let wanted = match data_version {
        Some(version) => format!("Postgres {version}, which made this cluster's databases,"),
        None => format!("Postgres {OLDEST_VERSION} or later"),
    };
    let place = explicit.map_or_else(|| "on this machine".to_owned(), |bin| format!("in {}", bin.display()));
    let install = INSTALL_COMMANDS.into_iter().find(|(manager, _)| on_path(manager).is_some());
    let how = install.map_or_else(String::new, |(_, command)| format!(" with `{command}`"));
    format!("{wanted} was not found {place}; install it{how}, or give the directory of its initdb as --postgres-bin")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_version_is_read_from_any_packagers_banner() {
        assert_eq!(major_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n"), Some(15));
        assert_eq!(major_version("postgres (PostgreSQL) 18beta1"), Some(18));
        assert_eq!(major_version("command not found"), None);
    }
}
