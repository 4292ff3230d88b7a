//! Removing content: a customer's when an operator asks, and what is old if a retention is set.
//!
//! Neither removes the memory that a key or a reference was used.

mod eraser;
mod erasures;
mod retention;

use std::sync::Arc;

use homeward_client::Homes;
use homeward_runtime::Stage;

pub(crate) use self::erasures::Erasures;
use self::{eraser::Eraser, retention::Retention};
use crate::{ownership::membership::Membership, settings::RetentionSettings, store::Database};

pub(crate) fn start(
    settings: &RetentionSettings,
    database: &Database,
    homes: &Homes,
    membership: &Arc<Membership>,
    stage: &Stage,
) -> Erasures {
    let erasures = Erasures { database: database.clone(), membership: membership.clone() };
    stage.drive(membership.unless_a_copy(Eraser { here: erasures.clone(), homes: homes.clone() }));
    for (kind, length) in settings.that_are_set() {
        stage.drive(Retention::new(database.clone(), membership.clone(), kind, length));
    }
    erasures
}
