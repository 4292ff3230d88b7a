//! Flow control for listings. A page costs far more to make than to ask for, so pages are made only a little ahead of
//! what their connection has read.

use std::time::Duration;

use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout_at},
};

const BYTES_AHEAD: usize = 2 << 20;
/// Until a connection has had a page, each is taken to be of the largest size.
const FULL_PAGE_BYTES: usize = 1 << 20;
/// However small its last pages were, the next may be large.
const LEAST_PAGE_BYTES: usize = 64 << 10;
/// A page that takes so long is slow and not large, and is no reason to hold up the next.
const SLOW_PAGE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct ReadAhead {
    line: Mutex<()>,
    pages: watch::Sender<Pages>,
}

#[derive(Default)]
struct Pages {
    being_made: usize,
    usual_bytes: Option<usize>,
    last_made: Option<Instant>,
    unread_bytes: usize,
}

/// Keep it until the page is written.
pub struct Page {
    pages: watch::Sender<Pages>,
    bytes: Option<usize>,
}

impl Pages {
    fn expected_bytes(&self) -> usize {
        self.unread_bytes + self.being_made * self.usual_bytes.unwrap_or(FULL_PAGE_BYTES).max(LEAST_PAGE_BYTES)
    }
}

impl ReadAhead {
    /// Waits for as long as the connection has too much to read.
    pub async fn begin_page(&self) -> Page {
        let (arrival, _first_in_line, mut pages) = (Instant::now(), self.line.lock().await, self.pages.subscribe());
        let since = pages.borrow().last_made.map_or(arrival, |made| made.max(arrival));
        drop(timeout_at(since + SLOW_PAGE, pages.wait_for(|it| it.expected_bytes() < BYTES_AHEAD)).await);
        drop(pages.wait_for(|it| it.unread_bytes < BYTES_AHEAD).await);
        self.pages.send_modify(|it| it.being_made += 1);
        Page { pages: self.pages.clone(), bytes: None }
    }
}

impl Page {
    #[must_use]
    pub fn made(mut self, bytes: usize) -> Self {
        if self.bytes.replace(bytes).is_none() {
            self.pages.send_modify(|it| {
                (it.being_made, it.unread_bytes) = (it.being_made - 1, it.unread_bytes + bytes);
                it.last_made = Some(Instant::now());
                // Large and small pages may alternate.
                it.usual_bytes = Some(bytes.max(it.usual_bytes.unwrap_or_default() * 7 / 8));
            });
        }
        self
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.pages.send_modify(|it| match self.bytes {
            Some(bytes) => it.unread_bytes -= bytes,
            None => it.being_made -= 1,
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::time::timeout;

    use super::*;

    fn begin_at_once(connection: &ReadAhead) -> Vec<Page> {
        std::iter::from_fn(|| tokio::task::unconstrained(connection.begin_page()).now_or_never()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn many_small_pages_are_made_at_once_and_large_ones_wait_to_be_read() {
        let connection = ReadAhead::default();
        let first = begin_at_once(&connection);
        assert_eq!(first.len(), 2);
        first.into_iter().for_each(|page| drop(page.made(16 << 10)));
        assert_eq!(begin_at_once(&connection).len(), 32);

        let unread = [connection.begin_page().await, connection.begin_page().await].map(|page| page.made(1 << 20));
        assert!(timeout(Duration::from_secs(60), connection.begin_page()).await.is_err());
        drop(unread);
        let slow = begin_at_once(&connection);
        assert_eq!(slow.len(), 2);
        let behind_them = join_all((0..20).map(|_| connection.begin_page()));
        assert!(timeout(2 * SLOW_PAGE, behind_them).await.is_ok());
    }
}
