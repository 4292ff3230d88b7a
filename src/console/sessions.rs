//! Who has signed in. A token stays in this process; the browser gets only a random id.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, header};
use cookie::{Cookie, SameSite};
use homeward_proto::{Reason, Refusal};
use homeward_runtime::Credentials;
use parking_lot::Mutex;
use uuid::Uuid;

/// Past this, the oldest ends.
const MAX_SESSIONS: usize = 1024;
const LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone)]
pub(super) struct Session {
    pub(super) credentials: Credentials,
    /// For a cluster without tokens.
    pub(super) name: String,
}

pub(super) struct Sessions(Mutex<VecDeque<(Uuid, Instant, Session)>>);

impl Sessions {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Returns the cookie to set.
    pub(super) fn start(&self, request: &HeaderMap, session: Session) -> String {
        self.end(request);
        let (id, mut sessions) = (Uuid::new_v4(), self.0.lock());
        if sessions.len() == MAX_SESSIONS {
            sessions.pop_front();
        }
        sessions.push_back((id, Instant::now(), session));
        let is_https = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let cookie = Cookie::build((cookie_name(request), id.to_string())).path("/").http_only(true);
        cookie.same_site(SameSite::Lax).secure(is_https).to_string()
    }

    /// A session that has ended is an error, so that its forms are not sent in someone else's name.
    pub(super) fn find(&self, request: &HeaderMap) -> Result<Option<Session>, Refusal> {
        let Some(wanted) = id_in(request) else { return Ok(None) };
        let sessions = self.0.lock();
        let found = sessions.iter().find(|(id, start, _)| *id == wanted && start.elapsed() < LIFETIME);
        found
            .map(|(.., session)| Some(session.clone()))
            .ok_or_else(|| Refusal::new(Reason::Unauthenticated, "your session has ended"))
    }

    /// Returns the cookie to set.
    pub(super) fn end(&self, request: &HeaderMap) -> String {
        let ended = id_in(request);
        self.0.lock().retain(|(id, ..)| Some(*id) != ended);
        Cookie::build(cookie_name(request)).path("/").removal().to_string()
    }
}

/// Browsers share cookies between a host's ports, and an operator may have a console for each of several clusters.
fn cookie_name(request: &HeaderMap) -> String {
    let port = || request.get(header::HOST)?.to_str().ok()?.rsplit_once(':')?.1.parse::<u16>().ok();
    format!("homeward-{}", port().unwrap_or_default())
}

pub(super) fn id_in(request: &HeaderMap) -> Option<Uuid> {
    let (name, headers) = (cookie_name(request), request.get_all(header::COOKIE));
    let lines = headers.iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?.value().parse().ok()
}
