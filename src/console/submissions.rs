//! Makes a double click, a reload and the Back button safe on every form.
//!
//! A POST runs to its end even if the browser leaves, and its answer is kept. The same submission again gets that
//! answer, and does not run. A browser is sent on to fetch the answer by GET, so its history never holds a POST.

use std::{
    collections::VecDeque,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{
        HeaderMap, Method, StatusCode,
        header::{ACCEPT, AUTHORIZATION, LOCATION},
        response::Parts,
    },
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use homeward_proto::{Reason, Refusal};
use maud::{Markup, Render, html};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Console, html::when, problem::Problem, sessions::id_in};

/// The field that makes each showing of a form a submission of its own.
pub(super) const SUBMISSION: &str = "submission";
/// The parameter of an address that names a kept answer. `live.js` knows both names.
const ANSWER: &str = "answer";
/// The largest request of the admin service, with every byte escaped.
pub(super) const MAX_FORM_BYTES: usize = 3 * 256 * 1024;
/// Past any of these three, the oldest answer is forgotten.
const MAX_ANSWERS: usize = 256;
const MAX_KEPT_BYTES: usize = 32 << 20;
const KEEP_FOR: Duration = Duration::from_hours(1);

/// The outcome of a change, for the top of the page that follows it.
#[derive(Clone)]
pub(super) struct Notice(pub(super) Markup);

/// Ends a change: on to the page at `path`, with a notice of what was done.
pub(super) fn done(path: &str, what: impl Render) -> Response {
    done_with(path, html! { p.notice.good role="status" { (what) } })
}

pub(super) fn done_with(path: &str, notice: Markup) -> Response {
    // The same notice is shown again after a reload, or for a form that is sent again much later.
    let notice = html! { (notice) p.muted { "That was at " (when(Some(SystemTime::now()))) " UTC." } };
    (axum::Extension(Notice(notice)), Redirect::to(path)).into_response()
}

type Answer = Arc<(Parts, Bytes)>;

#[derive(Clone)]
struct Submission {
    id: Uuid,
    time: Instant,
    visitor: Vec<u8>,
    /// Of the path and the form. Only a form that changes something has one.
    digest: Option<Vec<u8>>,
    answer: Shared<BoxFuture<'static, Answer>>,
}

#[derive(Default)]
pub(super) struct Submissions(Mutex<VecDeque<Submission>>);

pub(super) async fn keep(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    if request.method() == Method::POST {
        submit(&console, request, next).await.into_response()
    } else {
        recall(&console, request, next).await
    }
}

async fn submit(console: &Console, request: Request, next: Next) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let too_large =
        |_| Refusal::invalid("form", format!("must arrive whole, and be at most {} KiB", MAX_FORM_BYTES >> 10));
    let form = to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?;
    let (path, visitor) = (head.uri.path().to_owned(), visitor_of(&head.headers));
    let is_browser = head.headers.get(ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    let digest =
        value_in(&form, SUBMISSION).map(|_| Sha256::new_with_prefix(&path).chain_update(&form).finalize().to_vec());
    let run = || next.run(Request::from_parts(head, form.into()));
    let Submission { id, answer, .. } = console.submissions.join_or_start(visitor, digest, run)?;

    let answer = answer.await;
    let onward = answer.0.headers.get(LOCATION).and_then(|location| location.to_str().ok());
    Ok(match onward {
        Some(onward) if answer.0.extensions.get::<Notice>().is_some() => to_answer(onward, id),
        None if is_browser => to_answer(&path, id),
        _ => response_of(&answer),
    })
}

async fn recall(console: &Console, mut request: Request, next: Next) -> Response {
    let id = value_in(request.uri().query().unwrap_or_default().as_bytes(), ANSWER).and_then(|id| id.parse().ok());
    if let Some(answer) = id.and_then(|id| console.submissions.find(id, &visitor_of(request.headers()))) {
        if let Some(notice) = answer.0.extensions.get::<Notice>() {
            request.extensions_mut().insert(notice.clone());
        } else if console.sessions.find(request.headers()).is_ok() || answer.0.status == StatusCode::FORBIDDEN {
            return response_of(&answer);
        }
    }
    next.run(request).await
}

impl Submissions {
    /// A submission that failed may be tried again, so only one that is running or has succeeded is joined.
    fn join_or_start<F: Future<Output = Response> + Send + 'static>(
        &self,
        visitor: Vec<u8>,
        digest: Option<Vec<u8>>,
        run: impl FnOnce() -> F,
    ) -> Result<Submission, Refusal> {
        let mut all = self.0.lock();
        let is_same = |other: &&Submission| digest.is_some() && (&other.visitor, &other.digest) == (&visitor, &digest);
        let stands = |other: &&Submission| other.answer.peek().is_none_or(|answer| answer.0.status.is_redirection());
        if let Some(first) = all.iter().filter(is_same).find(stands) {
            return Ok(first.clone());
        }
        let bytes = |all: &VecDeque<Submission>| {
            all.iter().filter_map(|it| it.answer.peek()).map(|it| it.1.len()).sum::<usize>()
        };
        while let Some(oldest) = all.front()
            && (all.len() >= MAX_ANSWERS || bytes(&all) > MAX_KEPT_BYTES || oldest.time.elapsed() > KEEP_FOR)
        {
            // Anyone can collect refusals, so those go first.
            let is_refusal = |it: &Submission| it.answer.peek().is_some_and(|answer| answer.0.status.is_client_error());
            let place = all.iter().position(is_refusal).or(oldest.answer.peek().map(|_| 0));
            all.remove(
                place.ok_or_else(|| Refusal::new(Reason::Overloaded, "the console is busy with too many forms"))?,
            );
        }
        // A shared future that has panicked would make every later look at the list panic too.
        let or_error =
            |outcome: Result<_, _>| outcome.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response());
        let answer = AssertUnwindSafe(run()).catch_unwind().map(or_error).then(whole).boxed().shared();
        tokio::spawn(answer.clone());
        let submission = Submission { id: Uuid::new_v4(), time: Instant::now(), visitor, digest, answer };
        all.push_back(submission.clone());
        Ok(submission)
    }

    fn find(&self, id: Uuid, visitor: &[u8]) -> Option<Answer> {
        let all = self.0.lock();
        let found = all.iter().find(|it| it.id == id && it.visitor == visitor && it.time.elapsed() < KEEP_FOR)?;
        found.answer.peek().cloned()
    }
}

async fn whole(response: Response) -> Answer {
    let (head, body) = response.into_parts();
    // Every page is in memory already.
    Arc::new((head, to_bytes(body, usize::MAX).await.unwrap_or_default()))
}

fn response_of(answer: &Answer) -> Response {
    Response::from_parts(answer.0.clone(), Body::from(answer.1.clone()))
}

fn to_answer(path: &str, id: Uuid) -> Response {
    // With two slashes, a browser would take the path for another site.
    Redirect::to(&format!("/{}?{ANSWER}={id}", path.trim_start_matches(['/', '\\']))).into_response()
}

/// An answer is only for whoever asked for it.
fn visitor_of(request: &HeaderMap) -> Vec<u8> {
    let token = request.get(AUTHORIZATION).map_or(&[][..], |token| token.as_bytes());
    Sha256::new_with_prefix(id_in(request).unwrap_or_default()).chain_update(token).finalize().to_vec()
}

fn value_in(encoded: &[u8], name: &str) -> Option<String> {
    let fields: Vec<(String, String)> = serde_urlencoded::from_bytes(encoded).ok()?;
    fields.into_iter().find_map(|(field, value)| (field == name).then_some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_submission_runs_again_only_if_it_failed_and_is_kept_only_for_its_visitor() {
        let all = Submissions::default();
        let submit = async |visitor: u8, form: u8, status: StatusCode| {
            let run = || async move { status.into_response() };
            let submission = all.join_or_start(vec![visitor], Some(vec![form]), run).unwrap();
            (submission.id, submission.answer.await.0.status)
        };
        let (ok, refused) = (StatusCode::SEE_OTHER, StatusCode::CONFLICT);
        assert_eq!(submit(1, 1, refused).await.1, refused);
        let first = submit(1, 1, ok).await;
        assert_eq!((first.1, submit(1, 1, refused).await), (ok, first));
        assert_eq!([submit(2, 1, refused).await.1, submit(1, 2, refused).await.1], [refused; 2]);
        assert!(all.find(first.0, &[1]).is_some() && all.find(first.0, &[2]).is_none());
        for _ in 0..MAX_ANSWERS {
            submit(3, 3, refused).await;
        }
        assert!(all.find(first.0, &[1]).is_some());
        for _ in 0..MAX_ANSWERS {
            submit(3, 3, StatusCode::OK).await;
        }
        assert!(all.find(first.0, &[1]).is_none());
    }
}
