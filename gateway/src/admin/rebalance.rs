//! What is left to move, and what is in the way.

use std::collections::BTreeSet;

use homeward_client::Homes;
use homeward_proto::{
    Refusal,
    admin::{GetRebalanceResponse, Move},
    peer::Phase,
};
use tokio::time::Instant;

use super::{
    survey::{REPORT_WITHIN, Survey},
    topology::read_newest_topology,
    weight_check::WeightCheck,
};

pub(super) async fn status(
    homes: &Homes,
    weights: &WeightCheck,
    deadline: Instant,
) -> Result<GetRebalanceResponse, Refusal> {
    // Without slot 0's home this server's copy will do, and the blockers will name that region if it matters.
    let _ = read_newest_topology(homes, deadline.min(Instant::now() + REPORT_WITHIN)).await;
    let survey = Survey::take(homes, false, deadline).await?;
    let topology = &survey.topology;
    let moves = survey.moves_to(topology);
    let count = |phases: &[Phase]| {
        let slots = survey.states().filter(|(_, state)| phases.contains(&state.phase())).map(|(_, state)| state.slot);
        slots.collect::<BTreeSet<_>>().len() as u32
    };
    let slots_in_flight = count(&[Phase::Copying, Phase::Frozen, Phase::Released, Phase::Incoming, Phase::Ready]);
    let slots_cleaning = count(&[Phase::Cleaning]);
    Ok(GetRebalanceResponse {
        topology_version: topology.version,
        done: survey.is_complete() && moves.is_empty() && slots_in_flight == 0 && slots_cleaning == 0,
        paused: topology.moves_paused,
        rate: topology.move_rate,
        blockers: blockers(&survey, &moves),
        moves,
        slots_in_flight,
        slots_cleaning,
        pins: topology.pins.clone(),
        off_weights: weights.difference(topology).unwrap_or_default(),
    })
}

fn blockers(survey: &Survey, moves: &[Move]) -> Vec<String> {
    let mut blockers = Vec::new();
    if survey.topology.moves_paused && !moves.is_empty() {
        blockers.push("moves are paused until someone resumes the rebalance".to_owned());
    }
    for (name, report) in &survey.reports {
        let is_involved = moves.iter().any(|each| each.source == *name || each.target == *name)
            || survey
                .states()
                .any(|(region, state)| state.involves(name) || (region == name && state.phase() == Phase::Cleaning));
        match report {
            Err(refusal) if is_involved || !survey.is_complete() => blockers.push(refusal.message.clone()),
            Ok(report) if is_involved => blockers.extend(
                report.move_problems.iter().map(|problem| format!("region {name}: {}", with_todays_advice(problem))),
            ),
            _ => {}
        }
    }
    blockers
}

/// Release 1 says this of unequal schemas, which keep an upgrade from being finished.
fn with_todays_advice(problem: &str) -> String {
    problem.replace("finish the upgrade first", "run `homeward migrate` of the newest release on both")
}
