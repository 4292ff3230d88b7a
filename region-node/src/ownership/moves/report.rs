//! What an operator needs to plan, watch and verify moves.

use homeward_proto::peer::{Phase, SlotReport, Stray};

use super::{Moves, ledger::numbers};
use crate::store::{self, StoreError, slot_tables::SlotTable};

impl Moves {
    pub(crate) async fn report(&self, find_strays: bool) -> Result<SlotReport, StoreError> {
        let mut connection = self.database.connection().await?;
        connection.begin_snapshot().await?;
        let mut report = SlotReport {
            topology_version: store::membership::topology_version(&mut connection).await?,
            states: store::slots::all(&mut connection).await?,
            approximate_rows: store::slot_tables::approximate_rows(&mut connection).await?,
            move_problems: store::mover::problems(&mut connection).await?,
            strays: Vec::new(),
        };
        if find_strays {
            let elsewhere = numbers(&store::slots::in_phases(&mut connection, &[Phase::Elsewhere]).await?);
            // Every slot has such a row, so it would only repeat what is said of the slot.
            let is_data = |table: &SlotTable| table.name != "backfill_progress";
            for table in store::slot_tables::all(&mut connection).await?.into_iter().filter(is_data) {
                let strays = table.used_among(&mut connection, &elsewhere).await?.into_iter();
                report.strays.extend(strays.map(|slot| Stray { slot: slot as u32, table: table.name.clone() }));
            }
        }
        connection.commit().await?;
        Ok(report)
    }
}
