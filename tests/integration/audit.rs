//! The audit log.

use homeward_placement::AuditId;
use homeward_testbed::cluster::{Member, REGIONS};
use serde_json::Value;

use crate::harness::{TestCluster, eventually};

fn columns<'a>(page: &'a Value, names: [&str; 4]) -> Vec<[&'a str; 4]> {
    page["entries"].as_array().unwrap().iter().map(|entry| names.map(|name| entry[name].as_str().unwrap())).collect()
}

#[tokio::test]
async fn actions_are_recorded_for_good_and_move_with_their_slots() {
    let cluster = TestCluster::new().await;
    cluster.operate("rebalance pause --yes --as ada --reason incident-7").await;
    cluster.operate("rebalance resume --dry-run --as ada").await;
    cluster.operate("rebalance resume --yes --as \u{1b}[2Jbob").await;
    let log = cluster.operate("audit").await;
    let expected = [
        ["\u{1b}[2Jbob", "rebalance.resume", "", "OK"],
        ["ada", "rebalance.pause", "incident-7", "OK"],
        ["homeward dev", "cluster.init", "", "OK"],
    ];
    assert_eq!(columns(&log, ["actor", "action", "reason", "result"]), expected);
    assert!(!cluster.run("audit").await.stdout.contains(&0x1b), "a name must not steer the terminal");
    let first = cluster.operate("audit --page-size 2").await;
    let second = cluster.operate(&format!("audit --page-token {}", first["next_page_token"].as_str().unwrap())).await;
    assert_eq!((&second["entries"][0], &second["next_page_token"]), (&log["entries"][2], &"".into()));

    let adas = cluster.operate("audit --actor ada").await;
    let slot = adas["entries"][0]["id"].as_str().unwrap().parse::<AuditId>().unwrap().slot();
    for region in REGIONS {
        cluster.operate(&format!("rebalance pin {slot} {region} --yes")).await;
        assert_eq!(cluster.operate("audit --actor ada").await, adas);
        for statement in ["delete from audit_log", "update audit_log set actor = ''", "truncate audit_log"] {
            let error = cluster.database(region).await.batch_execute(statement).await.unwrap_err();
            assert_eq!(error.as_db_error().unwrap().message(), "the audit log is append-only");
        }
    }

    cluster.kill(Member::Node("us", 0)).await.unwrap();
    eventually("the gap is named", async || cluster.operate("audit").await["gaps"].to_string().contains("region us"))
        .await;
    assert_eq!(cluster.operate("audit --actor ada").await["entries"], adas["entries"]);
}

#[tokio::test]
async fn the_token_names_the_actor_and_a_refused_attempt_is_recorded_too() {
    let cluster = TestCluster::secure().await;
    let as_role = |role: &str| {
        format!(
            "--ca {} --token-file {}",
            cluster.keys().ca_file().display(),
            cluster.keys().token_files()[role].display()
        )
    };
    cluster.operate(&format!("rebalance pause --yes --as someone-else {}", as_role("operator"))).await;
    assert!(
        cluster.refused(&format!("region drain eu --yes {}", as_role("viewer"))).await.contains("PERMISSION_DENIED")
    );

    let log = cluster.operate(&format!("audit --page-size 2 {}", as_role("viewer"))).await;
    let expected = [
        ["dev-viewer", "rebalance.weights", "eu=0", "PERMISSION_DENIED: this call needs the role operator"],
        ["dev-operator", "rebalance.pause", "", "OK"],
    ];
    assert_eq!(columns(&log, ["actor", "action", "detail", "result"]), expected);
    assert_eq!(log["entries"][1]["authenticated"], true);
}

#[tokio::test]
async fn nothing_is_changed_that_cannot_be_recorded() {
    let cluster = TestCluster::new().await;
    for region in REGIONS {
        cluster.execute(region, "alter table audit_log add constraint is_full check (false) not valid").await;
    }
    assert!(cluster.refused("rebalance pause --yes").await.contains("the audit log cannot be written"));
    assert!(!cluster.rebalance_status().await.paused);
}
