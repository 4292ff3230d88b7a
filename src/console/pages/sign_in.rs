//! A token where the cluster uses tokens, and otherwise a name for the audit log.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header::SET_COOKIE},
    response::{IntoResponse, Redirect},
};
use homeward_proto::{Reason, Refusal};
use maud::{Markup, html};
use uuid::Uuid;

use super::{Outcome, Page};
use crate::console::{
    Console, form::Form, frame::layout, problem::Problem, sessions::Session, submissions::SUBMISSION,
};

const MAX_NAME_BYTES: usize = 255;
const PASS_IS_SPENT: &str =
    "This address signs in only once, and is no longer valid. Paste a token, or start the console again.";

pub(super) async fn show(State(console): State<Arc<Console>>, form: Form) -> Page {
    let next = form.text("next");
    if form.has("pass") {
        if console.owner_with(&form.text("pass")).is_none() {
            return Ok(page(true, &next, Some(PASS_IS_SPENT)));
        }
        let content = html! {
            form.card.narrow method="post" action="/sign-in" {
                input type="hidden" name="pass" value=(form.text("pass"));
                input type="hidden" name=(SUBMISSION) value=(Uuid::new_v4());
                p { "You will act with the token that this console was started with. This address works once." }
                button.primary autofocus { "Sign in" }
            }
        };
        return Ok(layout("Sign in", None, content));
    }
    let needs_token = match console.meet(None, "").await {
        Ok(operator) => !operator.status.subject.is_empty(),
        Err(problem) if problem.is_about_identity() => true,
        Err(problem) => return Err(problem),
    };
    Ok(page(needs_token, &next, None))
}

fn page(needs_token: bool, next: &str, refusal: Option<&str>) -> Markup {
    let content = html! {
        form.card.narrow method="post" action="/sign-in" {
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (refusal) } }
            input type="hidden" name="next" value=(next);
            @if needs_token {
                p { "Paste your token. You can do here what its roles allow on the command line." }
                label.field { "Token" input type="password" name="token" autocomplete="off" required autofocus; }
            } @else {
                p { "This cluster uses no tokens. Your name goes into the audit log, unverified." }
                label.field { "Name" input name="name" required autofocus; }
            }
            button.primary { "Sign in" }
        }
    };
    layout("Sign in", None, content)
}

pub(super) async fn submit(State(console): State<Arc<Console>>, headers: HeaderMap, form: Form) -> Outcome {
    let spent = || Refusal::new(Reason::Unauthenticated, PASS_IS_SPENT);
    let admit = async {
        let session = if form.has("pass") {
            console.owner_with(&form.text("pass")).ok_or_else(spent)?
        } else if form.has("token") {
            console.session_with(&form.text("token"))?
        } else {
            let name = form.text("name");
            Session {
                credentials: console.credentials.clone(),
                name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
            }
        };
        // First, so that a cluster that does not answer leaves the pass unspent.
        console.meet(Some(session.clone()), "").await?;
        if form.has("pass") {
            console.owner.lock().take().ok_or_else(spent)?;
        }
        Ok::<_, Problem>(session)
    };
    let (next, is_signed_in) = (form.text("next"), matches!(console.sessions.find(&headers), Ok(Some(_))));
    // The second half of a double click may already carry the cookie that the first half earned.
    if is_signed_in && form.has("pass") && console.owner.lock().is_none() {
        return Ok(Redirect::to(local(&next)).into_response());
    }
    match admit.await {
        Ok(session) => {
            Ok(([(SET_COOKIE, console.sessions.start(&headers, session))], Redirect::to(local(&next))).into_response())
        }
        Err(problem) if problem.is_about_identity() => {
            Ok((StatusCode::FORBIDDEN, page(true, &next, Some(&problem.in_words()))).into_response())
        }
        Err(problem) => Err(problem),
    }
}

impl Console {
    fn owner_with(&self, pass: &str) -> Option<Session> {
        let (own_pass, credentials) = self.owner.lock().clone()?;
        (pass.parse() == Ok(own_pass)).then(|| Session { credentials, name: self.name.clone() })
    }
}

pub(super) async fn leave(State(console): State<Arc<Console>>, headers: HeaderMap) -> impl IntoResponse {
    ([(SET_COOKIE, console.sessions.end(&headers))], Redirect::to("/"))
}

/// So that a link to this page cannot send an operator to another site.
fn local(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_only_to_the_consoles_own_pages() {
        assert_eq!(local("/search?q=a%20b"), "/search?q=a%20b");
        for other in ["", "//other.example", "/\\other.example", "/\t/other.example", "https://other.example", "/\n"] {
            assert_eq!(local(other), "/", "{other:?}");
        }
    }
}
