//! Whether a Postgres is fit for a region.

use homeward_proto::admin::Protection;
use homeward_runtime::clock_warning;

use super::{
    Finding,
    Severity::{self, Failure, Ok as Fine, Warning},
};
use crate::store::{self, Hosts, setup::Examination};

const OLDEST_VERSION: i32 = 15;
const CONNECTIONS_PER_NODE: i32 = crate::store::pools::CONNECTIONS_PER_NODE as i32;

/// Fails only for a URL that cannot be read. A database that cannot be reached is a finding.
pub async fn examine_database(database_url: &str) -> anyhow::Result<Vec<Finding>> {
    Ok(match store::setup::examine(&Hosts::parse(database_url)?).await {
        Ok(found) => findings(&found),
        Err(error) => vec![Finding::of_error("connection", error)],
    })
}

fn findings(found: &Examination) -> Vec<Finding> {
    let or_else = |holds, fine: &str, otherwise: (Severity, &str)| {
        if holds { (Fine, fine.to_owned()) } else { (otherwise.0, otherwise.1.to_owned()) }
    };
    let Examination { major_version, setup, clock_offset, .. } = found;
    let version = format!("Postgres {major_version}");
    let too_old = format!("{version} is too old; use {OLDEST_VERSION} or later");
    let recreate = setup.unfit().map(|why| format!("{why}; create it with `encoding 'UTF8' template template0`"));
    let clock = clock_warning("the database's", *clock_offset);
    let checks = [
        ("connection", (Fine, "a primary that can commit, whose sessions keep their settings".to_owned())),
        ("version", or_else(*major_version >= OLDEST_VERSION, &version, (Failure, &too_old))),
        ("encoding", recreate.map_or((Fine, setup.encoding.clone()), |advice| (Failure, advice))),
        (
            "fsync",
            or_else(setup.fsync, "on", (Failure, "fsync is off, so a crash can lose acknowledged orders; turn it on")),
        ),
        (
            "full_page_writes",
            or_else(setup.full_page_writes, "on", (Warning, "off; turn it on, unless the storage never tears a page")),
        ),
        (
            "privileges",
            or_else(
                found.may_create_tables,
                "the role may create tables",
                (Failure, "the role may not create tables; make it the database's owner"),
            ),
        ),
        ("standbys", standbys(found)),
        ("functions", functions(found)),
        ("max_connections", connections(found.max_connections)),
        (
            "publications",
            or_else(
                !found.publication_blocks_moves,
                "none is in the way",
                (Warning, "one for all tables blocks moves, until a node of this release has updated the schema"),
            ),
        ),
        ("clock", clock.map_or((Fine, "it agrees with this machine's".to_owned()), |warning| (Warning, warning))),
    ];
    checks.map(|(check, verdict)| Finding::new(check, verdict)).into()
}

fn standbys(found: &Examination) -> (Severity, String) {
    match found.protection {
        Protection { synchronous: true, standbys } if found.sees_standby_states => {
            (Fine, format!("synchronous, {standbys} connected"))
        }
        Protection { synchronous: true, .. } => (
            Warning,
            "the role cannot tell a standby from other replication clients; grant it pg_read_all_stats".to_owned(),
        ),
        Protection { standbys: 0, .. } => {
            (Warning, "none, so the region's orders last only as long as this server's storage".to_owned())
        }
        Protection { standbys, .. } => (
            Warning,
            format!(
                "{standbys} asynchronous, so a failover can lose orders and stop the region; set synchronous_standby_names"
            ),
        ),
    }
}

/// With synchronous standbys the connection has already called the function that those need.
fn functions(found: &Examination) -> (Severity, String) {
    let is_exposed = !found.protection.synchronous && found.protection.standbys > 0;
    let timeline = "pg_walfile_name() is refused, which asynchronous standbys need";
    match (found.may_read_timeline, found.may_emit_message) {
        (false, _) if is_exposed => (Failure, format!("{timeline}; grant it, or make the standbys synchronous")),
        (false, _) => (Warning, timeline.to_owned()),
        (_, false) => (Warning, "pg_logical_emit_message() is refused, which synchronous standbys need".to_owned()),
        (true, true) => (Fine, "the role may call all that a node does".to_owned()),
    }
}

fn connections(most: i32) -> (Severity, String) {
    let facts = format!("the role may open {most}, and a node needs {CONNECTIONS_PER_NODE}");
    match most / CONNECTIONS_PER_NODE {
        ..=0 => (Failure, format!("{facts}; raise the limit")),
        1 => (Warning, format!("{facts}; raise the limit before you run a second node")),
        nodes => (Fine, format!("{facts}: enough for {nodes} nodes")),
    }
}
