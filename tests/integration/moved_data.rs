//! What a move carries: every table, every late write, and nothing that it has not checked.

use homeward_placement::Slot;
use homeward_proto::{
    Reason, Reply,
    peer::{BeginMove, Chunk, Phase, SlotState},
    v1::CreateOrderRequest,
};
use homeward_testbed::cluster::{Member, REGIONS};

use crate::harness::{
    Gate, TestCluster, create, create_with_retries, eventually, keys_in, order_request, peer_call, refusal,
};

const WAITING_FOR_A_SLOT: &str = "pg_stat_activity where wait_event = 'advisory'";

/// Runs statements as a writer must: behind the slot's fence.
async fn write(cluster: &TestCluster, slot: Slot, statements: &str) {
    let fenced = format!("do $$ begin assert fence('{{{slot}}}') <> '{{}}'; {statements}; end $$");
    cluster.execute("us", &fenced).await;
}

#[tokio::test]
async fn every_table_either_moves_with_its_slot_or_is_known_to_stay() {
    let cluster = TestCluster::new().await;
    let left_out = "select array(
        select tablename::text from pg_tables where schemaname = 'public'
        except select name from slot_tables where logs_changes and key_columns[1] = 'slot' order by 1)";
    let staying: Vec<String> = cluster.database("us").await.query_one(left_out, &[]).await.unwrap().get(0);
    assert_eq!(
        staying,
        [
            "backfills",
            "erasures",
            "lives",
            "membership",
            "move_problems",
            "mover",
            "outages",
            "receipts",
            "refinery_schema_history",
            "release_pace",
            "slot_changes",
            "slots",
            "wanted_indexes"
        ]
    );
    let own_types = "pg_attribute join slot_tables on attrelid = id where attnum > 0 and atttypid >= 16384";
    assert_eq!(cluster.count_in("us", own_types).await, 0, "a column's type must be built in");
}

#[tokio::test]
async fn a_new_table_blocks_moves_until_it_can_move_and_then_its_late_changes_arrive() {
    let cluster = TestCluster::new().await;
    let slot = cluster.slot_in("us").await;
    // The keys that this one gets do not fit into one message.
    let long_names = "create table long_names (slot smallint, id text, primary key (slot, id)); select make_slot_table('long_names')";
    cluster.execute_everywhere(long_names).await;
    let table = r#"create table "Odd notes" (slot smallint, "the id" int, body jsonb, primary key (slot, "the id"))"#;
    let (notes, make_movable) = (r#""Odd notes""#, r#"select make_slot_table('"Odd notes"')"#);
    cluster.execute("us", table).await;
    write(&cluster, slot, &format!("insert into {notes} select {slot}, n, '1' from generate_series(1, 2500) n")).await;

    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    cluster.wait_until_blocked_by("table Odd notes has a slot column").await;
    cluster.execute("us", make_movable).await;
    cluster.wait_until_blocked_by("different schemas").await;

    // These land after the bulk copy has been read, so only the change log can carry them.
    let gate = Gate::before(&cluster, "eu", "chunk").await;
    cluster.execute("eu", &format!("{table}; {make_movable}")).await;
    gate.reached().await;
    let changes = format!(
        r#"delete from {notes} where "the id" <= 700;
           update {notes} set body = null where "the id" <= 1400;
           insert into {notes} values ({slot}, -1, '2');
           insert into long_names select {slot}, repeat('x', 1000) || n from generate_series(1, 6000) n"#
    );
    write(&cluster, slot, &changes).await;
    let epoch = format!("(select epoch from slots where slot = {slot})");
    let moving_at: i64 = cluster.database("us").await.query_one(&format!("select {epoch}"), &[]).await.unwrap().get(0);
    gate.open().await;
    cluster.settle().await;

    for (rows, expected) in [("true", 1801), ("body is null", 700), ("body = '2'", 1)] {
        let in_that_same_move = format!("{notes} where {rows} and {epoch} = {moving_at}");
        assert_eq!(cluster.count_in("eu", &in_that_same_move).await, expected, "{rows}");
    }
    assert_eq!(cluster.count_in("eu", "long_names").await, 6000);
    assert_eq!(cluster.count_in("us", notes).await + cluster.count_in("us", "slot_changes").await, 0);
}

#[tokio::test]
async fn a_copy_that_differs_is_never_served() {
    let cluster = TestCluster::new().await;
    let (slot, router) = (cluster.slot_in("us").await, cluster.orders(Member::Router("us")));
    let key = keys_in(slot).next().unwrap();
    create(&router, &key).await.unwrap();
    let damage = "create function damage() returns trigger language plpgsql as
                      $$ begin new.version := 9; return new; end $$;
                  create trigger damage before insert on orders for each row execute function damage()";
    cluster.execute("eu", damage).await;

    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    cluster.wait_until_blocked_by("the copy of table orders differs").await;
    assert_eq!(create_with_retries(&router, order_request(&key)).await.unwrap().home_region, "us");

    cluster.execute("eu", "alter table orders disable trigger damage").await;
    cluster.settle().await;
    assert_eq!(cluster.count_in("eu", "orders where version = 1").await, 1);

    // The freeze waits for this order's commit, so it is among the last changes.
    let slot = cluster.slot_in("us").await;
    cluster.execute("eu", "alter table orders enable trigger damage").await;
    cluster.hold_orders_in("us").await;
    let gate = Gate::before(&cluster, "eu", "incoming").await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    gate.reached().await;
    let (late, ()) = tokio::join!(create_with_retries(&router, order_request(&keys_in(slot).next().unwrap())), async {
        cluster.wait_until_held("us").await;
        gate.open().await;
        eventually("the freeze waits for it", async || cluster.count_in("us", WAITING_FOR_A_SLOT).await > 0).await;
        cluster.release_orders_in("us").await;
    });
    assert_eq!(late.unwrap().home_region, "us");
    let aborted = format!("slots where slot = {slot} and epoch > 2 and owner = 'us'");
    eventually("the move is aborted", async || cluster.count_in("us", &aborted).await > 0).await;
    cluster.execute("eu", "drop trigger damage on orders").await;
    cluster.settle().await;
    assert_eq!(cluster.count_in("eu", "orders where version = 1").await, 2);
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_large_slot_is_checked_in_ranges_and_a_wave_that_fails_leaves_only_that_slot_behind() {
    let cluster = TestCluster::new().await;
    let slot = cluster.slot_in("us").await;
    let table = "create table notes (slot smallint, id int, body bytea, primary key (slot, id)); select make_slot_table('notes')";
    cluster.execute_everywhere(table).await;
    // Three ranges.
    let rows =
        format!("insert into notes select {slot}, 2 * n, repeat('x', 8000)::bytea from generate_series(1, 1200) n");
    write(&cluster, slot, &rows).await;

    // Each is done to a row that arrived long before, or in a range that the source's rows do not reach.
    let damage = "create sequence tries;
        create function damage() returns trigger language plpgsql as $$ begin
            case nextval('tries')
                when 1 then update notes set body = 'other' where id = 1400;
                when 2 then delete from notes where id = 2;
                when 3 then insert into notes values (new.slot, 1401, '');
                when 4 then insert into notes values (new.slot, 9000, '');
                else null;
            end case;
            return null;
        end $$;
        create trigger damage after insert on notes for each row when (new.id = 2400) execute function damage()";
    cluster.execute_everywhere(damage).await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    cluster.settle().await;
    assert_eq!(cluster.count_in("eu", "tries where last_value = 5").await, 1);
    assert_eq!(cluster.count_in("eu", "notes").await, 1200);
    assert_eq!(cluster.count_in("eu", "notes where length(body) = 8000").await, 1200);

    let small = cluster.slot_in("us").await;
    write(&cluster, small, &format!("insert into notes values ({small}, 1, '')")).await;
    cluster.execute_everywhere("alter table notes add check (id <> 1) not valid").await;
    cluster.operate("region drain us --no-wait --yes").await;
    let still_served = "slot_homes where is_home";
    eventually("all the others have moved", async || cluster.count_in("us", still_served).await == 1).await;
    cluster.wait_until_blocked_by(&format!("cannot move slot {small}")).await;
}

#[tokio::test]
async fn a_slot_far_larger_than_the_others_is_not_read_whole_for_each_page() {
    let cluster = TestCluster::new().await;
    let slot = cluster.slot_in("us").await;
    let table = "create table notes (slot smallint, id uuid, body bytea, primary key (slot, id)); select make_slot_table('notes')";
    cluster.execute_everywhere(table).await;
    let scattered = format!(
        "insert into notes select unnest(array[{slot}, slot]), gen_random_uuid(), repeat('x', 200)::bytea
         from generate_series(1, 40) n, (select slot from slots where phase = 'serving' order by 1 limit 1000) others
         order by random(); analyze notes"
    );
    write(&cluster, slot, &scattered).await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    cluster.settle().await;
    assert_eq!(cluster.count_in("eu", "notes").await, 40_000);

    // A session reports its reads when it ends, at the latest.
    let end_sessions = "select pg_terminate_backend(pid, 5000) from pg_stat_activity
                        where backend_type = 'client backend' and pid <> pg_backend_pid()";
    cluster.execute("us", end_sessions).await;
    let reads = "select idx_tup_read / 40000 from pg_stat_user_indexes where relname = 'notes'";
    let reads_of_each_row: i64 = cluster.database("us").await.query_one(reads, &[]).await.unwrap().get(0);
    assert!((2..10).contains(&reads_of_each_row), "{reads_of_each_row}");
}

#[tokio::test]
async fn a_sender_that_was_replaced_takes_nothing_from_the_next_moves_change_log() {
    let cluster = TestCluster::new().await;
    let (slot, router) = (cluster.slot_in("us").await, cluster.orders(Member::Router("us")));
    let spy = "create table taken (epoch bigint);
        create function spy() returns trigger language plpgsql as $$ begin
            insert into taken select epoch from slots where slot = old.slot and phase = 'copying';
            return null;
        end $$;
        create trigger spy after delete on slot_changes for each row execute function spy()";
    cluster.execute("us", spy).await;
    let gate = Gate::before(&cluster, "eu", "incoming").await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    gate.reached().await;

    // As if another node had aborted the move, and had begun it again.
    cluster.execute("us", &format!("update slots set epoch = 4 where slot = {slot}")).await;
    create(&router, &keys_in(slot).next().unwrap()).await.unwrap();
    assert!(cluster.count_in("us", "slot_changes").await > 0);
    gate.open().await;
    cluster.settle().await;
    assert_eq!(cluster.count_in("us", "taken where epoch = 4").await, 0);
    assert_eq!(cluster.count_in("eu", "orders").await, 1);
}

#[tokio::test]
async fn a_commit_that_is_open_across_the_freeze_is_replayed_at_the_new_home() {
    let cluster = TestCluster::new().await;
    let (slot, router) = (cluster.slot_in("us").await, cluster.orders(Member::Router("ap")));
    let key = keys_in(slot).next().unwrap();
    cluster.hold_orders_in("us").await;
    let gate = Gate::before(&cluster, "eu", "incoming").await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    gate.reached().await;

    let (first, ()) = tokio::join!(create_with_retries(&router, order_request(&key)), async {
        cluster.wait_until_held("us").await;
        gate.open().await;
        eventually("the freeze waits for it", async || cluster.count_in("us", WAITING_FOR_A_SLOT).await > 0).await;
        cluster.release_orders_in("us").await;
    });
    cluster.settle().await;

    let retry = create_with_retries(&router, order_request(&key)).await.unwrap();
    assert_eq!((retry.order, retry.replayed, &*retry.home_region), (first.unwrap().order, true, "eu"));
    assert_eq!(cluster.count("orders").await, 1);
}

#[tokio::test]
async fn large_orders_and_tombstones_move_with_the_slot_that_holds_the_topology() {
    let cluster = TestCluster::with(|options| options.node_flags.push("--key-retention=1s".into())).await;
    let router = cluster.orders(Member::Router("us"));
    let large = |key: &String| CreateOrderRequest {
        metadata: [("note".into(), key.chars().cycle().take(210_000).collect())].into(),
        ..order_request(key)
    };
    let mut created = Vec::new();
    for key in keys_in(Slot::FIRST).take(25) {
        created.push((create_with_retries(&router, large(&key)).await.unwrap().order.unwrap().id, key));
    }
    eventually("all are swept", async || cluster.count("idempotency_keys where answer is null").await == 25).await;

    for region in REGIONS {
        cluster.operate(&format!("rebalance pin 0 {region} --yes")).await;
        assert_eq!(cluster.count_in(region, "orders where length(document) > 200000").await, 25);
        for (id, key) in &created {
            let expired = refusal(create(&router, key).await);
            assert_eq!((expired.reason(), &expired.details["order_id"]), (Reason::KeyExpired, id));
        }
    }
    cluster.settle().await;
}

#[tokio::test]
async fn a_late_begin_or_chunk_changes_nothing() {
    let cluster = TestCluster::new().await;
    let (slot, cluster_id) =
        (cluster.slot_in("us").await, cluster.status(Member::Router("us")).await.unwrap().cluster_id);
    create(&cluster.orders(Member::Router("us")), &keys_in(slot).next().unwrap()).await.unwrap();
    cluster.operate(&format!("rebalance pin {slot} eu --yes")).await;

    let schema = "select string_agg(format('%s(%s)', name, array_to_string(columns, ', ')), '; ' order by name) from slot_tables";
    let schema: String = cluster.database("eu").await.query_one(schema, &[]).await.unwrap().get(0);
    let begin = |slot: Slot, topology_version| {
        let (slot, phase) = (slot.into(), Phase::Copying.into());
        let source = SlotState { slot, epoch: 2, phase, owner: "us".into(), target: "eu".into(), next_chunk: 0 };
        BeginMove { topology_version, slots: vec![source], schema: schema.clone() }.into()
    };
    let chunk = Chunk { epochs: [(slot.into(), 2)].into(), ..Chunk::default() }.into();
    let late: [(homeward_proto::Call, _); 3] = [
        (begin(slot, 2), "is Serving"),
        (chunk, "after its move"),
        (begin(cluster.slot_in("us").await, 1), "older topology"),
    ];
    for (call, why) in late {
        let reply = peer_call(cluster.peer_address("eu"), &cluster_id, call).await;
        assert!(matches!(&reply, Reply::Refusal(refusal) if refusal.message.contains(why)), "{reply:?}");
    }
    assert_eq!(cluster.count_in("eu", "orders").await, 1);
    cluster.settle().await;
}
