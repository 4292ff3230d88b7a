//! Whoever asked for a page, with a way to call the cluster as them.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, Method, header::AUTHORIZATION, request::Parts},
};
use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    admin::{GetStatusRequest, GetStatusResponse, Permissions, admin_service_client::AdminServiceClient},
    levels,
    v1::order_service_client::OrderServiceClient,
};
use homeward_runtime::Authorized;
use maud::{Markup, html};
use tokio::time::timeout;
use tonic::{Response, Status};
use uuid::Uuid;

use super::{
    Console,
    frame::{Viewer, layout},
    html::{link, tab_bar},
    problem::Problem,
    sessions::Session,
    submissions::SUBMISSION,
};
use crate::remote::{is_final, missing_port};

/// A server answers `GetStatus` from memory, so one that takes longer is taken for hung.
const STATUS_WITHIN: Duration = Duration::from_secs(3);

pub(super) struct Operator {
    channel: Authorized,
    pub(super) status: GetStatusResponse,
    /// The address of the server that answers.
    pub(super) server: String,
    viewer: Viewer,
}

impl Operator {
    pub(super) fn admin(&self) -> AdminServiceClient<Authorized> {
        AdminServiceClient::new(self.channel.clone())
    }

    pub(super) fn orders(&self) -> OrderServiceClient<Authorized> {
        OrderServiceClient::new(self.channel.clone())
    }

    /// Unwraps a call's answer, or makes its status a page.
    pub(super) fn answer<T>(&self, result: Result<Response<T>, Status>) -> Result<T, Problem> {
        result.map(Response::into_inner).map_err(|status| self.problem(status))
    }

    pub(super) fn problem(&self, cause: impl Into<Problem>) -> Problem {
        cause.into().seen_by(self.viewer.clone())
    }

    pub(super) fn name(&self) -> &str {
        &self.viewer.name
    }

    pub(super) fn may(&self) -> &Permissions {
        &self.viewer.may
    }

    /// The tenant that was typed. Without one, the first of a token that sees only some, or else none.
    pub(super) fn tenant_or_own(&self, typed: String) -> String {
        self.may().tenant_ids.first().filter(|_| typed.is_empty()).cloned().unwrap_or(typed)
    }

    /// For a token that sees several tenants, and so must look at one at a time.
    pub(super) fn tenant_tabs(&self, path: &str, current: &str) -> Markup {
        let tenants = &self.may().tenant_ids;
        let tabs = tenants.iter().map(|tenant| (link(path, [("tenant", tenant)]), tenant.as_str(), tenant == current));
        html! { @if tenants.len() > 1 { (tab_bar("Which tenant", tabs)) } }
    }

    /// For a form that changes something, so that two clicks are one change. The request id also covers a console that
    /// restarts. A cluster at level 1 would refuse it, and so would one in which the id's home is down.
    pub(super) fn once(&self) -> Markup {
        let can_remember = self.status.level > levels::FIRST && self.status.slots_available as usize == Slot::COUNT;
        let id = Uuid::new_v4();
        html! {
            input type="hidden" name=(SUBMISSION) value=(id);
            @if can_remember { input type="hidden" name="request_id" value=(id); }
        }
    }

    pub(super) fn page(&self, title: &str, content: Markup) -> Markup {
        layout(title, Some(&self.viewer), content)
    }
}

impl FromRequestParts<Arc<Console>> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, console: &Arc<Console>) -> Result<Self, Problem> {
        let path = request.uri.path_and_query().filter(|_| request.method == Method::GET).map(|path| path.as_str());
        let meet = async { console.meet(console.session_of(&request.headers)?, request.uri.path()).await };
        let mut operator = meet.await.map_err(|problem| problem.on_the_way_to(path))?;
        operator.viewer.notice = request.extensions.remove();
        Ok(operator)
    }
}

impl Console {
    fn session_of(&self, request: &HeaderMap) -> Result<Option<Session>, Refusal> {
        // As a sign-on proxy sends it.
        let from_header =
            || self.session_with(request.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?).ok();
        Ok(self.sessions.find(request)?.or_else(from_header))
    }

    pub(super) fn session_with(&self, token: &str) -> Result<Session, Refusal> {
        let refused = |why: String| Refusal::new(Reason::Unauthenticated, why);
        let credentials = self.credentials.bearing(token).ok_or_else(|| refused("that is not a token".to_owned()))?;
        for (address, _) in &self.servers {
            credentials.check_safe_to_send(address).map_err(|error| refused(error.to_string()))?;
        }
        Ok(Session { credentials, name: self.name.clone() })
    }

    /// Finds a server that answers, which also says whether it accepts the visitor.
    pub(super) async fn meet(&self, session: Option<Session>, path: &str) -> Result<Operator, Problem> {
        let is_signed_in = session.is_some();
        let Session { credentials, name } =
            session.unwrap_or_else(|| Session { credentials: self.credentials.clone(), name: self.name.clone() });
        let (credentials, first) = (credentials.acting_as(&name), self.current_server.load(Ordering::Relaxed));
        let mut failures = Vec::new();
        for index in (first..self.servers.len()).chain(0..first) {
            let (server, channel) = self.servers[index].clone();
            let channel = credentials.authorize(channel);
            let mut admin = AdminServiceClient::new(channel.clone());
            match timeout(STATUS_WITHIN, admin.get_status(GetStatusRequest {})).await {
                Ok(Ok(status)) => {
                    let status = status.into_inner();
                    // A server that is cut off from every region answers, but another may see more.
                    let next = if status.slots_available == 0 { index + 1 } else { index };
                    self.current_server.store(next % self.servers.len(), Ordering::Relaxed);
                    let viewer = Viewer::new(&status, name, is_signed_in, path);
                    return Ok(Operator { channel, status, server, viewer });
                }
                Ok(Err(status)) if is_final(&status) => return Err(status.into()),
                Ok(Err(status)) => {
                    failures.push(format!("{server}: {}", missing_port(&server).unwrap_or(status.message())))
                }
                Err(_) => failures.push(format!("{server}: no answer in time")),
            }
        }
        Err(Status::unavailable(failures.join("; ")).into())
    }
}
