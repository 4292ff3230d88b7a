//! A failure, in an operator's words, and as a page that says what to do next.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use homeward_proto::{Reason, Refusal, Violation};
use maud::{Markup, html};
use tonic::Status;

use super::{
    frame::{Viewer, layout},
    html::link,
};

#[derive(Clone)]
pub(super) struct Problem(Box<Details>);

#[derive(Clone)]
struct Details {
    /// Its reason is unspecified if no server answered.
    refusal: Refusal,
    viewer: Option<Viewer>,
    /// The page that was asked for, to go on to after signing in. A change is never repeated unasked.
    next: Option<String>,
    /// The fields of a form that is safe to send again.
    retry: Option<Markup>,
}

impl Problem {
    pub(super) fn seen_by(mut self, viewer: Viewer) -> Self {
        self.0.viewer = Some(viewer);
        self
    }

    pub(super) fn on_the_way_to(mut self, path: Option<&str>) -> Self {
        self.0.next = path.map(str::to_owned);
        self
    }

    pub(super) fn with_retry(mut self, fields: Markup) -> Self {
        self.0.retry = Some(fields);
        self
    }

    pub(super) fn is_about_identity(&self) -> bool {
        matches!(self.0.refusal.reason(), Reason::Unauthenticated | Reason::PermissionDenied)
    }

    pub(super) fn is_about_input(&self) -> bool {
        self.0.refusal.reason() == Reason::InvalidRequest
    }

    /// Whether the request was refused as it stands, and so changed nothing.
    pub(super) fn is_final(&self) -> bool {
        !self.status().is_server_error()
    }

    pub(super) fn status(&self) -> StatusCode {
        self.kind().0
    }

    /// A sentence, without the API's names for fields.
    pub(super) fn in_words(&self) -> String {
        let Refusal { message, violations, .. } = &self.0.refusal;
        let in_words =
            |fault: &Violation| format!("the {} {}", field_of(fault).replace(['_', '.'], " "), fault.description);
        let text = match self.0.refusal.reason() {
            Reason::InvalidRequest if !violations.is_empty() => {
                Vec::from_iter(violations.iter().map(in_words)).join("; ")
            }
            _ => message.clone(),
        };
        format!("{}.", text.trim_end_matches('.'))
    }

    /// What to show beside the form's field of this name.
    pub(super) fn fault_of(&self, name: &str) -> Option<String> {
        let Refusal { violations, details, .. } = &self.0.refusal;
        if details.get(Refusal::OVERRIDE).is_some_and(|field| field == name) {
            return Some("Tick this to go ahead anyway.".to_owned());
        }
        violations.iter().find(|fault| field_of(fault) == name).map(|fault| format!("This {}.", fault.description))
    }

    /// The status, the title and the advice.
    fn kind(&self) -> (StatusCode, &'static str, &'static str) {
        const UNSURE: &str = "If you asked for a change, it may have been made: look before you ask again.";
        const UNCHANGED: &str = "Nothing was changed.";
        match self.0.refusal.reason() {
            Reason::Unspecified => (StatusCode::SERVICE_UNAVAILABLE, "No server answers", UNSURE),
            Reason::Unauthenticated => {
                (StatusCode::FORBIDDEN, "Signed out", "Nothing was changed. Sign in, and do it again.")
            }
            Reason::PermissionDenied => {
                (StatusCode::FORBIDDEN, "Not allowed", "Nothing was changed. Sign in as someone who may do this.")
            }
            Reason::NotFound | Reason::OrderNotFound => (StatusCode::NOT_FOUND, "Not found", "Check the address."),
            Reason::InvalidRequest => (StatusCode::BAD_REQUEST, "That cannot be done as asked", UNCHANGED),
            Reason::Internal => (StatusCode::BAD_GATEWAY, "The cluster failed", "The node's log has the cause."),
            reason if reason.retry_after().is_none() => (StatusCode::CONFLICT, "The cluster refused", UNCHANGED),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "The cluster cannot answer this now", UNSURE),
        }
    }
}

/// The forms' name for a field of the API. Forms are flat, so they leave out the message that holds it.
fn field_of(fault: &Violation) -> &str {
    match ["sighting.", "plan.", "filter."]
        .iter()
        .fold(&*fault.field, |field, message| field.trim_start_matches(message))
    {
        "tenant_id" => "tenant",
        "subscription" => "consumer",
        "error_class" => "class",
        "replay_id" => "replay",
        "ids" => "id",
        field => field,
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self(Box::new(Details { refusal, viewer: None, next: None, retry: None }))
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        Refusal::from_status(&status).unwrap_or_else(|| Refusal::new(Reason::Unspecified, status.message())).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (Details { refusal, viewer, next, retry }, (code, title, advice)) = (&*self.0, self.kind());
        if refusal.reason() == Reason::Unauthenticated && next.is_some() {
            return Redirect::to(&link("/sign-in", [("next", next)])).into_response();
        }
        let content = html! {
            form.card method="post" {
                p.notice.bad role="alert" { (self.in_words()) }
                p { (advice) }
                p.row {
                    @if let Some(fields) = retry { (fields) button.primary { "Send it again" } }
                    a.button href="/" { "Overview" }
                    @if code == StatusCode::FORBIDDEN { a.button href="/sign-in" { "Sign in" } }
                }
            }
        };
        (code, layout(title, viewer.as_ref(), content)).into_response()
    }
}
