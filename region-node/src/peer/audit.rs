//! This region's share of the audit log.

use homeward_proto::{
    admin::AuditEntry,
    peer::{Done, ScanAudit, ScannedAudit},
};
use tokio::time::Instant;

use crate::{
    call::CallError,
    call::{parse_id, parse_optional_id},
    ownership::slot_wait::SlotWait,
    store::{self, Database},
};

pub(crate) async fn append(database: &Database, entry: AuditEntry, deadline: Instant) -> Result<Done, CallError> {
    let id = parse_id(&entry.id)?;
    let wait = SlotWait::new(database, id.slot(), deadline);
    while !store::audit::append(&mut database.connection().await?, id, &entry).await? {
        wait.until_worth_retrying().await?;
    }
    Ok(Done {})
}

pub(crate) async fn scan(database: &Database, scan: ScanAudit) -> Result<ScannedAudit, CallError> {
    Ok(store::audit::scan(&mut database.listing_connection("").await?, &scan, parse_optional_id(&scan.before_id)?)
        .await?)
}
