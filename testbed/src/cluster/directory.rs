//! A cluster's directory, held by one process at a time.

use std::{
    fmt::Display,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use tempfile::NamedTempFile;

use crate::ClusterFile;

const LOGS: &str = "logs";

/// `cluster.json` exists only while this does, so a reader never takes the ids of a past run for live ones.
pub(super) struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    pub(super) fn claim(path: &Path) -> anyhow::Result<Self> {
        let open_lock = || fs::create_dir_all(path.join(LOGS)).and_then(|()| File::create(path.join("lock")));
        let lock = open_lock().with_context(|| format!("cannot write to {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("a cluster is already running in {}; stop it, or choose another --dir", path.display())
            }
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
        }
        let directory = Self { path: path.canonicalize()?, _lock: lock };
        directory.withdraw()?;
        Ok(directory)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn log_of(&self, member: impl Display) -> PathBuf {
        self.path.join(LOGS).join(format!("{member}.log"))
    }

    /// The same at every start, so that a consumer need be told it once.
    pub(super) fn webhook_secret(&self) -> anyhow::Result<String> {
        let path = self.path.join("webhook.secret");
        if !path.exists() {
            let mut draft = NamedTempFile::new_in(&self.path)?;
            writeln!(draft, "whsec_{}", STANDARD.encode(rand::random::<[u8; 32]>()))?;
            draft.persist(&path)?;
        }
        Ok(fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned())
    }

    pub(super) fn publish(&self, file: &ClusterFile) -> anyhow::Result<()> {
        file.write(&self.path.join(ClusterFile::NAME))
    }

    fn withdraw(&self) -> io::Result<()> {
        match fs::remove_file(self.path.join(ClusterFile::NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = self.withdraw();
    }
}
