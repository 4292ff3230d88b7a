//! Making data directories. `initdb` takes a second or more, so it runs once and each region gets a copy.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use uuid::Uuid;

use super::{PASSWORD_FILE, STANDBY_SIGNAL, USER, installation::Installation};

/// Makes a data directory at each of `destinations`, none of which may exist.
pub(super) fn create_data_dirs(
    installation: &Installation,
    cache: Option<&Path>,
    destinations: &[PathBuf],
) -> anyhow::Result<()> {
    let hand_over = |paths: &[PathBuf]| paths.iter().try_for_each(|path| installation.hand_over(path));
    if let Some(cache) = cache {
        let template = cached(installation, cache)?;
        return destinations.iter().try_for_each(|destination| install(&template, destination, hand_over));
    }
    let template = initdb(installation)?;
    // In a pass of its own: between other changes, each flush would wait for a journal commit.
    let flush = |paths: &[PathBuf]| paths.iter().try_for_each(|path| File::open(path)?.sync_all());
    let finish = |paths: &[PathBuf]| hand_over(paths).and_then(|()| flush(paths));
    destinations.iter().try_for_each(|destination| install(template.path(), destination, finish))
}

/// The primary must not be running, so that a plain copy of its directory is consistent.
pub(super) fn create_standby_dir(
    installation: &Installation,
    primary: &Path,
    destination: &Path,
    flushes: bool,
) -> anyhow::Result<()> {
    install(primary, destination, |paths| {
        let signal = paths.last().map(|root| root.join(STANDBY_SIGNAL)).unwrap_or_default();
        File::create(&signal)?;
        paths.iter().chain([&signal]).try_for_each(|path| installation.hand_over(path))?;
        paths.iter().filter(|_| flushes).try_for_each(|path| File::open(path)?.sync_all())
    })
}

/// Not flushed to disk.
pub(super) fn create_from_backup(
    installation: &Installation,
    server: SocketAddr,
    password: &str,
    destination: &Path,
) -> anyhow::Result<()> {
    // As this user, because Postgres' account may not be able to reach the destination.
    let mut backup = Command::new(installation.program("pg_basebackup"));
    backup.args(["--checkpoint=fast", "--no-sync", "--no-manifest", "--username", USER]).env("PGPASSWORD", password);
    backup.args(["--host", &server.ip().to_string(), "--port", &server.port().to_string(), "--pgdata"]);
    let output = backup.arg(destination).output().context("cannot run pg_basebackup")?;
    ensure!(output.status.success(), "pg_basebackup failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(hand_over_tree(installation, destination)?)
}

fn hand_over_tree(installation: &Installation, path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over_tree(installation, &entry?.path()))?;
    }
    installation.hand_over(path)
}

fn cached(installation: &Installation, cache: &Path) -> anyhow::Result<PathBuf> {
    let template = cache.join(format!("initdb-{}", installation.version));
    fs::create_dir_all(cache)?;
    let lock = File::create(template.with_extension("lock"))?;
    lock.lock()?;
    if !template.exists() {
        install(initdb(installation)?.path(), &template, |_| Ok(()))?;
    }
    Ok(template)
}

fn initdb(installation: &Installation) -> anyhow::Result<TempDir> {
    // Root's own temporary directory may be closed to the account that runs Postgres.
    let parent = if installation.account.is_some() { "/tmp".into() } else { env::temp_dir() };
    let data = tempfile::tempdir_in(&parent)?;
    let password_file = tempfile::NamedTempFile::new_in(&parent)?;
    let password = Uuid::new_v4().simple().to_string();
    fs::write(&password_file, scram_verifier(&password)?)?;
    installation.hand_over(data.path())?;
    installation.hand_over(password_file.path())?;

    let mut initdb = installation.command("initdb");

    initdb.args(["--no-sync", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", "--username", USER]);
    initdb.arg("--pwfile").arg(password_file.path()).arg(data.path());
    let output = initdb.output().with_context(|| {
        let user = installation.account.as_ref().map_or("this user", |user| &user.name);
        format!("cannot run {} as {user}", initdb.get_program().display())
    })?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    let mut kept = File::options().write(true).create_new(true).mode(0o600).open(data.path().join(PASSWORD_FILE))?;
    kept.write_all(password.as_bytes())?;
    Ok(data)
}

/// With one round, in place of the 4,096 that would slow every connection. A random password needs no stretching.
fn scram_verifier(password: &str) -> anyhow::Result<String> {
    let mac = |key: &[u8], text: &[u8]| {
        Hmac::<Sha256>::new_from_slice(key).map(|mac| mac.chain_update(text).finalize().into_bytes())
    };
    let salt = Uuid::new_v4().into_bytes();
    let salted = mac(password.as_bytes(), &[&salt[..], &1u32.to_be_bytes()].concat())?;
    let (stored_key, server_key) = (Sha256::digest(mac(&salted, b"Client Key")?), mac(&salted, b"Server Key")?);
    let [salt, stored_key, server_key] =
        [&salt[..], &stored_key, &server_key].map(|bytes| BASE64_STANDARD.encode(bytes));
    Ok(format!("SCRAM-SHA-256$1:{salt}${stored_key}:{server_key}"))
}

/// Copies and finishes under another name, so that an interrupted copy is never taken for a database.
fn install(template: &Path, destination: &Path, finish: impl Fn(&[PathBuf]) -> io::Result<()>) -> anyhow::Result<()> {
    let partial = destination.with_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    copy_tree(template, partial.clone())
        .and_then(|paths| finish(&paths))
        .and_then(|()| fs::rename(&partial, destination))
        .with_context(|| format!("cannot create {}", destination.display()))
}

/// Returns every file and directory that it made, with `to` last.
fn copy_tree(from: &Path, to: PathBuf) -> io::Result<Vec<PathBuf>> {
    let mut made = Vec::new();
    if from.is_dir() {
        DirBuilder::new().mode(0o700).create(&to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            made.extend(copy_tree(&from.join(&name), to.join(&name))?);
        }
    } else {
        fs::copy(from, &to)?;
    }
    made.push(to);
    Ok(made)
}
