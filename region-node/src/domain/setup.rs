//! What a Postgres' own settings mean for the promise.

/// The settings that a session cannot change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setup {
    pub(crate) encoding: String,
    pub(crate) fsync: bool,
    pub(crate) full_page_writes: bool,
}

impl Setup {
    /// Why the database may not join a cluster.
    pub(crate) fn unfit(&self) -> Option<String> {
        let Self { encoding, .. } = self;
        (encoding != "UTF8").then(|| format!("the database's encoding is {encoding}, and must be UTF8"))
    }

    /// For a database that serves all the same.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let fsync = "fsync is off, so a crash of the database's host can lose acknowledged orders";
        let pages = "full_page_writes is off, which is safe only on storage that never tears a page";
        let encoding = self.unfit().map(|why| format!("{why}; text that it cannot store is refused"));
        let settings = [(self.fsync, fsync), (self.full_page_writes, pages)].into_iter().filter(|(is_on, _)| !is_on);
        settings.map(|(_, warning)| warning.to_owned()).chain(encoding).collect()
    }
}
