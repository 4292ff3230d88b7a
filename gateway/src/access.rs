//! Who may make which call. A handler asks here before it looks anything up, so a refusal says nothing of what exists.

use std::{collections::BTreeSet, sync::Arc};

use homeward_proto::{Reason, Refusal, admin::Permissions};
use homeward_runtime::{Credentials, Identity, Role, Security, TokenError};
use http::header::AUTHORIZATION;

/// What a call is about to do.
#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    /// Of this tenant.
    ChangeOrders(&'a str),
    /// Also to read them, because a result is meant only for whoever asked for the work.
    UseClaims(&'a str),
    ReadOrders(&'a str),
    ImportOrders(&'a str),
    EraseCustomer(&'a str),
    /// To see what operators see of this tenant.
    Inspect(&'a str),
    ReadCluster,
    ChangeCluster,
    /// To settle payments and claims, and decide where events go and what becomes of dead letters.
    OperateOnEveryTenant,
    ApproveReplay,
    /// Of dead letters. An approver must see what a replay would send.
    ReadPayloads,
}

/// Whoever made a call. It holds no identity on a server that uses no tokens.
#[derive(Clone)]
pub(crate) struct Bearer(Option<Arc<Identity>>);

/// The name that a call gives for its maker. It counts only where no token names one.
pub(crate) fn claimed_actor<T>(request: &tonic::Request<T>) -> Option<String> {
    let name = request.metadata().get_bin(Credentials::ACTOR_HEADER)?.to_bytes().ok()?;
    Some(String::from_utf8_lossy(&name).into_owned()).filter(|name| !name.is_empty())
}

impl Bearer {
    pub(crate) fn attach<B>(mut request: http::Request<B>, security: &Security) -> Result<http::Request<B>, Refusal> {
        let header = request.headers().get(AUTHORIZATION).map(|value| value.as_bytes());
        let identity = security.authenticate(header).map_err(|error| {
            // That is this server's trouble, so the caller should try again, or another.
            let reason = if error == TokenError::NoKeys { Reason::HomeUnavailable } else { Reason::Unauthenticated };
            Refusal::new(reason, error.to_string())
        })?;
        request.extensions_mut().insert(Self(identity));
        Ok(request)
    }

    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Result<&Self, Refusal> {
        request.extensions().get().ok_or_else(|| Refusal::new(Reason::Internal, "the call was not authenticated"))
    }

    pub(crate) fn subject(&self) -> Option<&str> {
        self.0.as_ref().map(|identity| identity.subject.as_str())
    }

    pub(crate) fn permissions(&self) -> Permissions {
        let may = |action| self.may(action).is_ok();
        let see_every_tenant = may(Action::Inspect(Identity::EVERY_TENANT));
        let named = self.0.iter().filter(|_| !see_every_tenant).flat_map(|identity| identity.tenants());
        let tenants: BTreeSet<_> = named.filter(|tenant| may(Action::Inspect(tenant))).collect();
        Permissions {
            change_cluster: may(Action::ChangeCluster),
            operate: may(Action::OperateOnEveryTenant),
            approve_replays: may(Action::ApproveReplay),
            see_every_tenant,
            tenant_ids: tenants.into_iter().map(str::to_owned).collect(),
        }
    }

    pub(crate) fn may(&self, action: Action<'_>) -> Result<(), Refusal> {
        use Role::{Approver, Caller, Operator, Viewer};

        let Some(identity) = &self.0 else { return Ok(()) };
        let (roles, tenant): (&[Role], _) = match action {
            Action::ChangeOrders(tenant) | Action::UseClaims(tenant) => (&[Caller], Some(tenant)),
            Action::ReadOrders(tenant) => (&[Caller, Viewer, Operator, Approver], Some(tenant)),
            Action::ImportOrders(tenant) => (&[Caller, Operator], Some(tenant)),
            Action::EraseCustomer(tenant) => (&[Operator], Some(tenant)),
            Action::Inspect(tenant) => (&[Viewer, Operator, Approver], Some(tenant)),
            Action::ReadCluster => (&[Viewer, Operator, Approver], None),
            Action::ChangeCluster => (&[Operator], None),
            Action::OperateOnEveryTenant => (&[Operator], Some(Identity::EVERY_TENANT)),
            Action::ReadPayloads => (&[Operator, Approver], Some(Identity::EVERY_TENANT)),
            Action::ApproveReplay => (&[Approver], Some(Identity::EVERY_TENANT)),
        };
        let denied = |why: String| Err(Refusal::new(Reason::PermissionDenied, why));
        if !roles.iter().any(|&role| identity.has_role(role)) {
            let names: Vec<_> = roles.iter().map(Role::to_string).collect();
            return denied(format!("this call needs the role {}", names.join(" or ")));
        }
        if tenant.is_some_and(|tenant| !roles.iter().any(|&role| identity.has_role_for(role, tenant))) {
            let whom = if tenant == Some(Identity::EVERY_TENANT) { "every tenant" } else { "this tenant" };
            return denied(format!("the token is not for {whom}"));
        }
        Ok(())
    }
}
