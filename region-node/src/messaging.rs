//! What the relay, the intake, dead letters and replays share.

use std::sync::Arc;

use homeward_client::Homes;
use homeward_proto::peer::OutboxReport;
use homeward_runtime::Stage;

use crate::{
    intake::Intake,
    letters::Janitor,
    membership::Membership,
    outbox::Relay,
    replays::Replayer,
    settings::MessageSettings,
    store::{self, Database, StoreError},
    transports::Transports,
};

pub(crate) struct Messaging {
    pub(crate) database: Database,
    pub(crate) homes: Homes,
    pub(crate) membership: Arc<Membership>,
    pub(crate) transports: Transports,
    pub(crate) settings: MessageSettings,
}

impl Messaging {
    /// The workers call homes, this node's among them, so their stage must stop before the peer port's.
    pub(crate) fn start(
        settings: MessageSettings,
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        stage: &Stage,
    ) -> anyhow::Result<Arc<Self>> {
        let messaging =
            Arc::new(Self { database, homes, membership, transports: Transports::new(&settings)?, settings });
        Intake::start(messaging.clone(), stage)?;
        stage.drive(messaging.membership.unless_a_copy(Relay::new(messaging.clone(), stage.clone())));
        stage.drive(messaging.membership.unless_a_copy(Replayer::new(messaging.clone())));
        stage.drive(Janitor::new(messaging.clone()));
        Ok(messaging)
    }

    pub(crate) async fn report_outbox(&self) -> Result<OutboxReport, StoreError> {
        Ok(OutboxReport { backlogs: store::deliveries::backlogs(&mut self.database.letter_connection().await?).await? })
    }
}
