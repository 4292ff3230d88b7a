//! The cluster's level, and the one gate that keeps newer features from older servers.
//!
//! Whatever release 1's `.proto` files lack belongs to level 2, unless it is listed here as safe. So a new RPC, field
//! or enum value needs no check of its own.

use std::{collections::HashSet, sync::LazyLock};

use prost::Name;
use prost_reflect::DescriptorPool;

use crate::{
    Call, Reason, Refusal, Reply,
    descriptors::{self, THIS_RELEASE},
    peer::ExchangeRequest,
    strict::{self, Unreadable},
    v1::Order,
};

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// It names neither itself nor its level.
pub const RELEASE_1: &str = "0.1.0";
pub const FIRST: u32 = 1;
/// The highest that this release knows.
pub const NEWEST: u32 = 2;

const SAFE_AT_LEVEL_1: [&str; 12] = [
    // The upgrade itself.
    "homeward.admin.v1.AdminService.GetUpgrade",
    "homeward.admin.v1.AdminService.FinishUpgrade",
    "homeward.peer.v1.ExchangeRequest.read_upgrade",
    "homeward.peer.v1.Topology.level",
    // Release 1 refuses it, and it goes to the region's next node.
    "homeward.peer.v1.ExchangeRequest.confirm_mark",
    // An entry without them is shown to fewer tokens.
    "homeward.admin.v1.AuditEntry.tenant_id",
    "homeward.admin.v1.AuditEntry.about_topology",
    // The gateway applies these itself.
    "homeward.admin.v1.ListAuditRequest.action",
    "homeward.admin.v1.ListAuditRequest.text",
    "homeward.admin.v1.ListAuditRequest.result",
    "homeward.admin.v1.ListAuditRequest.since",
    "homeward.admin.v1.ListAuditRequest.until",
];

/// Full names.
static OF_LEVEL_2: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let old = descriptors::release_1();
    let old_names: HashSet<_> = members(&old).map(|(_, name)| name).collect();
    // Whether a new type may be used is decided by the field that holds it.
    let is_new_type = |parent: &str| {
        old.get_message_by_name(parent).is_none()
            && old.get_enum_by_name(parent).is_none()
            && THIS_RELEASE.get_service_by_name(parent).is_none()
    };
    members(&THIS_RELEASE)
        .filter(|(parent, name)| {
            !old_names.contains(name) && !is_new_type(parent) && !SAFE_AT_LEVEL_1.contains(&&**name)
        })
        .map(|(_, name)| name)
        .collect()
});

tokio::task_local! {
    /// A gateway sets it around each call, so that the codec can hold the request to it.
    pub static OF_THIS_CALL: u32;
}

/// A level as a message gives it, where zero is release 1's silence.
pub fn of_wire(level: u32) -> u32 {
    level.max(FIRST)
}

/// The level at which an order was last stored. Only level 2 dates its changes.
pub fn of_order(order: &Order) -> u32 {
    if order.update_time.is_some() { FIRST + 1 } else { FIRST }
}

/// The same, for the answer to one of release 1's commands.
pub fn of_reply(reply: &Reply) -> u32 {
    let order = match reply {
        Reply::CreateOrder(answer) => answer.order.as_ref(),
        Reply::CancelOrder(answer) => answer.order.as_ref(),
        Reply::UpdateOrderStatus(answer) => answer.order.as_ref(),
        _ => None,
    };
    order.map_or(FIRST, of_order)
}

/// `path` is gRPC's: `/homeward.v1.OrderService/CreateOrder`.
pub fn admit_rpc(path: &str, level: u32) -> Result<(), Refusal> {
    if level < NEWEST && OF_LEVEL_2.contains(&path.trim_start_matches('/').replace('/', ".")) {
        return Err(pending(path.rsplit('/').next().unwrap_or(path), level));
    }
    Ok(())
}

/// The caller checks, because a node of release 1 would not. The node checks too, because its database may be behind.
pub fn admit_call(call: &Call, level: u32) -> Result<(), Refusal> {
    if level >= NEWEST {
        return Ok(());
    }
    let mut bytes = Vec::new();
    call.encode(&mut bytes);
    admit_fields::<ExchangeRequest>(&bytes, level)
}

/// `bytes` is an encoded `T`.
pub fn admit_fields<T: Name>(bytes: &[u8], level: u32) -> Result<(), Refusal> {
    let Some(message) = (level < NEWEST).then(descriptors::of::<T>).flatten() else { return Ok(()) };
    match strict::check(bytes, &message, &|name| !OF_LEVEL_2.contains(name)) {
        Err(Unreadable::Unknown(newer)) => Err(pending(&newer.to_string(), level)),
        Ok(()) | Err(Unreadable::Damaged(_)) => Ok(()),
    }
}

/// Shuts out a server whose release is too old. The error says why.
pub fn admit_server(its_newest: u32, level: u32) -> Result<(), String> {
    let too_old =
        || format!("the cluster is at level {level}, and this server's release is too old for it; upgrade it");
    (of_wire(its_newest) >= level).then_some(()).ok_or_else(too_old)
}

/// The refusal of something that needs the newest level.
pub fn pending(what: &str, level: u32) -> Refusal {
    let why =
        format!("{what} needs level {NEWEST}, and the cluster is at level {level} until `homeward upgrade finish`");
    Refusal::new(Reason::UpgradePending, why)
}

/// The refusal of something that finds orders by the columns that level 2 fills in.
pub fn backfill_pending(what: &str) -> Refusal {
    let why =
        format!("{what} needs a backfill or an index that is not done; `homeward upgrade status` shows how far it is");
    Refusal::new(Reason::UpgradePending, why)
}

/// The full name of each RPC, field and enum value, after that of its service or type.
fn members(pool: &DescriptorPool) -> impl Iterator<Item = (String, String)> {
    let mut all = Vec::new();
    for service in pool.services() {
        all.extend(service.methods().map(|rpc| (service.full_name().to_owned(), rpc.full_name().to_owned())));
    }
    for message in pool.all_messages() {
        all.extend(message.fields().map(|field| (message.full_name().to_owned(), field.full_name().to_owned())));
    }
    for values in pool.all_enums() {
        all.extend(values.values().map(|value| (values.full_name().to_owned(), value.full_name().to_owned())));
    }
    all.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        admin::AuditEntry,
        peer::{AppendAudit, Chunk, ConfirmMark, Mark, YieldSlots},
        v1::{CreateOrderRequest, CreateOrderResponse, Payment},
    };

    #[test]
    fn level_1_admits_only_what_release_1_can_handle() {
        let paid = CreateOrderRequest { payment: Some(Payment::default()), ..Default::default() };
        let audit = AppendAudit { entry: Some(AuditEntry { about_topology: true, ..Default::default() }) };
        for old in [paid.into(), audit.into(), ConfirmMark { mark: Some(Mark::default()) }.into()] {
            assert_eq!(admit_call(&old, 1), Ok(()));
        }
        let new_field = Chunk { of_level: 2, ..Chunk::default() }.into();
        for (new, what) in [(YieldSlots::default().into(), "field yield_slots "), (new_field, "field chunk.of_level ")]
        {
            let refusal = admit_call(&new, 1).unwrap_err();
            assert!(refusal.reason() == Reason::UpgradePending && refusal.message.starts_with(what), "{refusal}");
            assert_eq!(admit_call(&new, 2), Ok(()));
        }
        assert!(OF_LEVEL_2.contains("homeward.peer.v1.REASON_UPGRADE_PENDING"));

        let admits = |rpc, level| admit_rpc(&format!("/homeward.admin.v1.AdminService/{rpc}"), level).is_ok();
        assert!(admits("Verify", 1) && admits("FinishUpgrade", 1) && admits("RepairSlots", 2));
        assert!(!admits("RepairSlots", 1));
    }

    #[test]
    fn release_1_is_never_given_an_order_that_it_would_cut_short() {
        let admits = |update_time| {
            let order = Some(Order { update_time, ..Order::default() });
            admit_server(0, of_reply(&CreateOrderResponse { order, ..Default::default() }.into())).is_ok()
        };
        assert!(admits(None) && !admits(Some(std::time::UNIX_EPOCH.into())));
    }

    #[test]
    fn every_exception_names_something() {
        let names: HashSet<_> = members(&THIS_RELEASE).map(|(_, name)| name).collect();
        assert!(SAFE_AT_LEVEL_1.iter().all(|name| names.contains(*name)));
    }
}
