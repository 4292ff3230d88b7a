//! What operators may do with open commands. Their word goes through the same commits as the provider's.

use std::time::Duration;

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    admin::{ReconcileRequest, ReconcileResponse, Sighting},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Commands,
    driver::{Driver, Lost},
    listing::view,
};
use crate::{
    call::{CallContext, CallError, parse_id},
    domain::sighting,
    store::{
        self,
        commands::{Aged, LeastRest},
    },
};

const TRY_TO_TAKE_EVERY: Duration = Duration::from_millis(100);

impl Commands {
    pub(crate) async fn reconcile(
        &self,
        request: ReconcileRequest,
        context: CallContext<'_>,
    ) -> Result<ReconcileResponse, CallError> {
        let room = self.room_for_driver("", false, 1)?;
        let mut driver =
            Driver::new(self, self.take_open(parse_id(&request.order_id)?, context.deadline).await?, context.actor);
        let mut was_checked = None;
        match request.sighting {
            None => {
                let finished = timeout_at(context.deadline, driver.resume(room)).await;
                driver = finished.ok().and_then(Result::ok).ok_or(Lost::TakenOver)?;
            }
            Some(sighting) => was_checked = Some(driver.believe(&sighting).await?),
        }
        let age = driver.age();
        Ok(ReconcileResponse { command: Some(view(driver.into_command(), age)), was_checked })
    }

    async fn take_open(&self, order: OrderId, deadline: Instant) -> Result<Aged, CallError> {
        while Instant::now() < deadline {
            let mut connection = self.database.command_connection().await?;
            if let Some(taken) = store::commands::take(&mut connection, order, LeastRest::default(), self.lease).await?
            {
                return Ok(taken);
            }
            let nothing_open = || Refusal::conflict(format!("order {order} has no open command"));
            store::commands::open_for(&mut connection, order).await??.ok_or_else(nothing_open)?;
            drop(connection);
            sleep(TRY_TO_TAKE_EVERY).await;
        }
        Err(Refusal::new(Reason::Processing, "a node is working on the command now").into())
    }
}

impl Driver {
    /// Says whether the provider confirmed the word.
    async fn believe(&mut self, word: &Sighting) -> Result<bool, CallError> {
        let verdict = match sighting::check(&self.command, word, self.is_late()) {
            Ok(question) => {
                let answer = self.perform_under_lease(question).await?;
                let was_checked = sighting::silence(&answer).is_none();
                sighting::believe(self.command_mut(), word, answer).map(|decision| (decision, was_checked))
            }
            Err(objection) => Err(objection),
        };
        match verdict {
            Ok((decision, was_checked)) => Ok(self.run(decision).await.map(|()| was_checked)?),
            Err(objection) => {
                let evidence = self.command.progress.evidence.clone();
                let rest = self.command_mut().rest(evidence);
                // If this fails, the lease runs out instead.
                let _ = self.run(rest).await;
                Err(objection.into())
            }
        }
    }
}

impl From<Lost> for CallError {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::TakenOver => Refusal::new(Reason::Processing, "the command is being settled; look again").into(),
            Lost::Unsaved(why) => why,
        }
    }
}
