# For `promtool test rules`. Each case has series that must fire, and near misses that must not.
rule_files: [../../deploy/helm/homeward/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a home is down only when no server of a region can use it
    interval: 1m
    input_series:
      - {series: 'homeward_usable_nodes{region="us",home="eu",instance="a"}', values: 1 0x5}
      - {series: 'homeward_usable_nodes{region="us",home="eu",instance="b"}', values: 1 0x5}
      - {series: 'homeward_usable_nodes{region="us",home="ap",instance="a"}', values: 0x6}
      - {series: 'homeward_usable_nodes{region="us",home="ap",instance="b"}', values: 1x6}
    alert_rule_test:
      - {alertname: HomewardHomeDown, eval_time: 1m, exp_alerts: []}
      - alertname: HomewardHomeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, region: us, home: eu}
            exp_annotations:
              summary: No server in us can use region eu
              runbook_url: docs/runbook.md#a-region-is-down

  - name: a server is down, not one that restarts or another job's
    interval: 1m
    input_series:
      - {series: 'up{job="homeward",region="us",instance="a"}', values: 0x6}
      - {series: 'up{job="homeward",region="us",instance="b"}', values: 0 0 1x4}
      - {series: 'up{job="other",region="us",instance="c"}', values: 0x6}
    alert_rule_test:
      - {alertname: HomewardServerDown, eval_time: 4m, exp_alerts: []}
      - alertname: HomewardServerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, job: homeward, instance: a}
            exp_annotations:
              summary: a in us cannot be scraped
              runbook_url: docs/runbook.md#a-server-is-down

  - name: a region's last router is gone, not one of two, and not a region that never had one
    interval: 1m
    input_series:
      - {series: 'homeward_usable_nodes{region="us",instance="router-a"}', values: 1 stale}
      - {series: 'homeward_usable_nodes{region="us",instance="node-a"}', values: 1x5}
      - {series: 'homeward_pool_connections{region="us",instance="node-a"}', values: 1x5}
      - {series: 'homeward_usable_nodes{region="eu",instance="router-b"}', values: 1 stale}
      - {series: 'homeward_usable_nodes{region="eu",instance="router-c"}', values: 1x5}
      - {series: 'homeward_usable_nodes{region="ap",instance="node-b"}', values: 1 stale}
      - {series: 'homeward_pool_connections{region="ap",instance="node-b"}', values: 1 stale}
    alert_rule_test:
      - {alertname: HomewardRoutersGone, eval_time: 2m, exp_alerts: []}
      - alertname: HomewardRoutersGone
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: Region us has no router left
              runbook_url: docs/runbook.md#a-server-is-down

  - name: faults and shed calls count, and refusals do not
    interval: 1m
    input_series:
      - {series: 'homeward_calls_total{region="us",outcome="OK"}', values: 0+980x10}
      - {series: 'homeward_calls_total{region="us",outcome="INTERNAL"}', values: 0+10x10}
      - {series: 'homeward_calls_total{region="us",outcome="OVERLOADED"}', values: 0+10x10}
      - {series: 'homeward_calls_total{region="eu",outcome="PAYMENT_DECLINED"}', values: 0+995x10}
      - {series: 'homeward_calls_total{region="eu",outcome="INTERNAL"}', values: 0+5x10}
    alert_rule_test:
      - {alertname: HomewardCallsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: HomewardCallsFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: 2% of calls in us fail or are shed
              runbook_url: docs/runbook.md#calls-are-failing

  - name: a move is stuck unless some node moves slots or moves are paused
    interval: 1m
    input_series:
      - {series: 'homeward_slots_to_move{region="us",instance="a"}', values: 40x370}
      - {series: 'homeward_slots_to_move{region="us",instance="b"}', values: 40x370}
      - {series: 'homeward_slots_moved_total{region="us",instance="a"}', values: 7x370}
      - {series: 'homeward_moves_paused{region="us"}', values: 0x370}
      - {series: 'homeward_slots_to_move{region="eu"}', values: 900-1x370}
      - {series: 'homeward_slots_moved_total{region="eu",instance="a"}', values: 0x370}
      - {series: 'homeward_slots_moved_total{region="eu",instance="b"}', values: 0+1x370}
      - {series: 'homeward_slots_to_move{region="ap"}', values: 9x370}
      - {series: 'homeward_moves_paused{region="ap"}', values: 1x370}
      - {series: 'homeward_slots_to_move{region="sa"}', values: 0x370}
      - {series: 'homeward_moves_paused{region="sa"}', values: 1x370}
      - {series: 'homeward_slots_to_move{region="af"}', values: 0x370}
    alert_rule_test:
      - {alertname: HomewardMoveStuck, eval_time: 9m, exp_alerts: []}
      - alertname: HomewardMoveStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: 40 slots should leave us, and none is moving
              runbook_url: docs/runbook.md#a-move-is-stuck
      - {alertname: HomewardMovesLeftPaused, eval_time: 5h, exp_alerts: []}
      - alertname: HomewardMovesLeftPaused
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: info, region: ap}
            exp_annotations:
              summary: 9 slots should leave ap, and moves are paused
              runbook_url: docs/runbook.md#a-move-is-stuck

  - name: stuck payments are counted once, and a short wait passes
    interval: 1m
    input_series:
      - {series: 'homeward_stuck_commands{region="us",instance="a"}', values: 3x6}
      - {series: 'homeward_stuck_commands{region="us",instance="b"}', values: 3x6}
      - {series: 'homeward_stuck_commands{region="eu"}', values: 1 1 0x4}
    alert_rule_test:
      - {alertname: HomewardPaymentsStuck, eval_time: 4m, exp_alerts: []}
      - alertname: HomewardPaymentsStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: 3 payments or refunds in us have been processing for over a minute
              runbook_url: docs/runbook.md#payments-are-stuck

  - name: an outcome stays unknown
    interval: 1m
    input_series:
      - {series: 'homeward_oldest_unknown_outcome_seconds{region="us"}', values: 0+60x15}
      - {series: 'homeward_oldest_unknown_outcome_seconds{region="eu"}', values: 0+60x9 0x5}
    alert_rule_test:
      - {alertname: HomewardPaymentOutcomeUnknown, eval_time: 10m, exp_alerts: []}
      - alertname: HomewardPaymentOutcomeUnknown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: A payment or refund in us has an unknown outcome after 12m 0s
              runbook_url: docs/runbook.md#a-payments-outcome-is-unknown

  - name: a claim stays unknown for longer than a proxy tries to report
    interval: 1m
    input_series:
      - {series: 'homeward_unknown_claims{region="us"}', values: 2x12}
      - {series: 'homeward_unknown_claims{region="eu"}', values: 1x8 0x4}
    alert_rule_test:
      - {alertname: HomewardClaimsUnknown, eval_time: 9m, exp_alerts: []}
      - alertname: HomewardClaimsUnknown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: 2 claims in us have an unknown outcome
              runbook_url: docs/runbook.md#a-claims-outcome-is-unknown

  - name: the provider has refused a call for a fault of the account's or of Homeward's
    interval: 1m
    input_series:
      - {series: 'homeward_provider_account_errors_total{region="us"}', values: 0x3 1x3}
      - {series: 'homeward_provider_account_errors_total{region="eu"}', values: 4x7}
    alert_rule_test:
      - {alertname: HomewardProviderAccountError, eval_time: 3m, exp_alerts: []}
      - alertname: HomewardProviderAccountError
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: The payment provider refuses calls from us for a fault of the account
              runbook_url: docs/runbook.md#the-provider-refuses-the-account

  - name: a report has found a difference
    interval: 1m
    input_series:
      - {series: 'homeward_reconciliation_differences_total{region="us"}', values: 0x3 1x3}
      - {series: 'homeward_reconciliation_differences_total{region="eu"}', values: 4x7}
    alert_rule_test:
      - {alertname: HomewardPaymentsDiffer, eval_time: 3m, exp_alerts: []}
      - alertname: HomewardPaymentsDiffer
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: A report in us has found orders that differ from the provider
              runbook_url: docs/runbook.md#compare-orders-with-the-provider

  - name: a hold has come within hold_warning of its end
    interval: 1m
    input_series:
      - {series: 'homeward_hold_warnings_total{region="us"}', values: 0x3 1x3}
      - {series: 'homeward_hold_warnings_total{region="eu"}', values: 4x7}
    alert_rule_test:
      - {alertname: HomewardHoldExpiring, eval_time: 3m, exp_alerts: []}
      - alertname: HomewardHoldExpiring
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: A hold in us will soon expire
              runbook_url: docs/runbook.md#a-payment-needs-a-person

  - name: a refund has failed after it was accepted
    interval: 1m
    input_series:
      - {series: 'homeward_late_refund_failures_total{region="us"}', values: 0x3 1x3}
      - {series: 'homeward_late_refund_failures_total{region="eu"}', values: 4x7}
    alert_rule_test:
      - {alertname: HomewardRefundFailedLater, eval_time: 3m, exp_alerts: []}
      - alertname: HomewardRefundFailedLater
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: A refund in us has failed after it was accepted
              runbook_url: docs/runbook.md#a-payment-needs-a-person

  - name: a dispute was opened or has changed
    interval: 1m
    input_series:
      - {series: 'homeward_dispute_changes_total{region="us"}', values: 0x3 1x3}
      - {series: 'homeward_dispute_changes_total{region="eu"}', values: 4x7}
    alert_rule_test:
      - {alertname: HomewardDispute, eval_time: 3m, exp_alerts: []}
      - alertname: HomewardDispute
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, region: us}
            exp_annotations:
              summary: A dispute in us was opened or has changed
              runbook_url: docs/runbook.md#a-payment-needs-a-person

  - name: the provider's events are no longer read
    interval: 1m
    input_series:
      - {series: 'homeward_provider_events_lag_seconds{region="us"}', values: 0+60x25}
      - {series: 'homeward_provider_events_lag_seconds{region="eu"}', values: 60x25}
    alert_rule_test:
      - {alertname: HomewardProviderEventsLate, eval_time: 20m, exp_alerts: []}
      - alertname: HomewardProviderEventsLate
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: us has not read the payment provider's events for over 15 minutes
              runbook_url: docs/runbook.md#the-providers-events-are-not-read

  - name: the scheduled report stops finishing
    interval: 1m
    input_series:
      - {series: 'homeward_scheduled_reconciliations_total{region="us"}', values: 0x59 1x400}
      - {series: 'homeward_provider_events_lag_seconds{region="us"}', values: 5x460}
    alert_rule_test:
      - {alertname: HomewardReconciliationStopped, eval_time: 5h, exp_alerts: []}
      - alertname: HomewardReconciliationStopped
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No scheduled comparison with the payment provider has finished for hours
              runbook_url: docs/runbook.md#compare-orders-with-the-provider

  - name: one subscription's outbox grows old
    interval: 1m
    input_series:
      - {series: 'homeward_outbox_oldest_seconds{region="us",subscription="billing"}', values: 0+60x15}
      - {series: 'homeward_outbox_oldest_seconds{region="us",subscription="mail"}', values: 290x15}
    alert_rule_test:
      - {alertname: HomewardOutboxOld, eval_time: 10m, exp_alerts: []}
      - alertname: HomewardOutboxOld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, subscription: billing}
            exp_annotations:
              summary: An event for billing has waited 11m 0s in us
              runbook_url: docs/runbook.md#events-are-not-arriving

  - name: one dead letter is enough, unless it is a business refusal
    interval: 1m
    input_series:
      - {series: 'homeward_dead_letters{region="us",class="poison"}', values: 1x16}
      - {series: 'homeward_dead_letters{region="us",class="transient"}', values: 0x16}
      - {series: 'homeward_dead_letters{region="us",class="business"}', values: 101x16}
      - {series: 'homeward_dead_letters{region="eu",class="business",instance="a"}', values: 100x16}
      - {series: 'homeward_dead_letters{region="eu",class="business",instance="b"}', values: 100x16}
    alert_rule_test:
      - {alertname: HomewardDeadLetters, eval_time: 14m, exp_alerts: []}
      - alertname: HomewardDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, class: poison}
            exp_annotations:
              summary: 1 poison dead letters are open in us
              runbook_url: docs/runbook.md#dead-letters-are-gathering
          - exp_labels: {severity: warning, region: us, class: business}
            exp_annotations:
              summary: 101 business dead letters are open in us
              runbook_url: docs/runbook.md#dead-letters-are-gathering

  - name: a dead letter is over a week old
    interval: 1m
    input_series:
      - {series: 'homeward_oldest_dead_letter_seconds{region="us",class="poison"}', values: 691200x6}
      - {series: 'homeward_oldest_dead_letter_seconds{region="eu",class="poison"}', values: 600000x6}
    alert_rule_test:
      - {alertname: HomewardDeadLetterOld, eval_time: 4m, exp_alerts: []}
      - alertname: HomewardDeadLetterOld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, class: poison}
            exp_annotations:
              summary: A poison dead letter in us is 8d 0h 0m 0s old
              runbook_url: docs/runbook.md#dead-letters-are-gathering

  - name: a replay is paused, not running
    interval: 1m
    input_series:
      - {series: 'homeward_replay_batches{region="us",state="paused"}', values: 1x6}
      - {series: 'homeward_replay_batches{region="eu",state="paused"}', values: 0x6}
      - {series: 'homeward_replay_batches{region="eu",state="running"}', values: 1x6}
    alert_rule_test:
      - {alertname: HomewardReplayPaused, eval_time: 4m, exp_alerts: []}
      - alertname: HomewardReplayPaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: A replay in us has paused
              runbook_url: docs/runbook.md#a-replay-has-paused

  - name: a replay fails too often, and an idle region does not
    interval: 1m
    input_series:
      - {series: 'homeward_replayed_messages_total{region="us",result="failed"}', values: 0+8x6}
      - {series: 'homeward_replayed_messages_total{region="us",result="replayed"}', values: 0+92x6}
      - {series: 'homeward_replayed_messages_total{region="eu",result="failed"}', values: 0+4x6}
      - {series: 'homeward_replayed_messages_total{region="eu",result="duplicate"}', values: 0+96x6}
      - {series: 'homeward_replayed_messages_total{region="ap",result="failed"}', values: 5x6}
    alert_rule_test:
      - {alertname: HomewardReplayFailing, eval_time: 2m, exp_alerts: []}
      - alertname: HomewardReplayFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: 8% of replayed messages in us fail again
              runbook_url: docs/runbook.md#a-replay-is-failing

  - name: each kind of duplicate has its own alert
    interval: 1m
    input_series:
      - {series: 'homeward_queue_duplicates_total{region="us"}', values: 0+120x25}
      - {series: 'homeward_business_duplicates_total{region="us"}', values: 0+30x25}
      - {series: 'homeward_queue_duplicates_total{region="eu"}', values: 0+30x25}
      - {series: 'homeward_business_duplicates_total{region="eu"}', values: 0+180x25}
    alert_rule_test:
      - {alertname: HomewardQueueDuplicates, eval_time: 15m, exp_alerts: []}
      - alertname: HomewardQueueDuplicates
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: The queue repeats 2 messages a second in us
              runbook_url: docs/runbook.md#the-queue-repeats-messages
      - {alertname: HomewardBusinessDuplicates, eval_time: 15m, exp_alerts: []}
      - alertname: HomewardBusinessDuplicates
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, region: eu}
            exp_annotations:
              summary: Producers repeat 3 commands a second in eu
              runbook_url: docs/runbook.md#producers-repeat-commands

  - name: the provider is slow for one call in ten, not one in a hundred
    interval: 1m
    input_series:
      - {series: 'homeward_provider_duration_seconds_bucket{region="us",le="5"}', values: 0+90x20}
      - {series: 'homeward_provider_duration_seconds_bucket{region="us",le="10"}', values: 0+100x20}
      - {series: 'homeward_provider_duration_seconds_bucket{region="us",le="+Inf"}', values: 0+100x20}
      - {series: 'homeward_provider_duration_seconds_bucket{region="eu",le="5"}', values: 0+99x20}
      - {series: 'homeward_provider_duration_seconds_bucket{region="eu",le="10"}', values: 0+100x20}
      - {series: 'homeward_provider_duration_seconds_bucket{region="eu",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: HomewardProviderSlow, eval_time: 10m, exp_alerts: []}
      - alertname: HomewardProviderSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: One call in twenty from us to the payment provider takes over 5 s
              runbook_url: docs/runbook.md#a-dependency-is-slow

  - name: a subscription is slow for one event in ten, not one in a hundred
    interval: 1m
    input_series:
      - {series: 'homeward_downstream_duration_seconds_bucket{region="us",subscription="billing",le="2.5"}', values: 0+90x20}
      - {series: 'homeward_downstream_duration_seconds_bucket{region="us",subscription="billing",le="5"}', values: 0+100x20}
      - {series: 'homeward_downstream_duration_seconds_bucket{region="us",subscription="billing",le="+Inf"}', values: 0+100x20}
      - {series: 'homeward_downstream_duration_seconds_bucket{region="eu",subscription="billing",le="2.5"}', values: 0+99x20}
      - {series: 'homeward_downstream_duration_seconds_bucket{region="eu",subscription="billing",le="5"}', values: 0+100x20}
      - {series: 'homeward_downstream_duration_seconds_bucket{region="eu",subscription="billing",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: HomewardSubscriptionSlow, eval_time: 10m, exp_alerts: []}
      - alertname: HomewardSubscriptionSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, subscription: billing}
            exp_annotations:
              summary: One event in twenty from us to billing takes over 2.5 s
              runbook_url: docs/runbook.md#a-dependency-is-slow

  - name: work keeps queueing for a pool, not for a moment
    interval: 1m
    input_series:
      - {series: 'homeward_pool_connections{region="us",pool="reads",state="waiting"}', values: 8x12}
      - {series: 'homeward_pool_connections{region="eu",pool="reads",state="waiting"}', values: 50 0x11}
      - {series: 'homeward_pool_connections{region="eu",pool="reads",state="busy"}', values: 8x12}
    alert_rule_test:
      - {alertname: HomewardDatabaseSlow, eval_time: 9m, exp_alerts: []}
      - alertname: HomewardDatabaseSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, pool: reads}
            exp_annotations:
              summary: Work in us queues for the database pool reads
              runbook_url: docs/runbook.md#a-dependency-is-slow

  - name: one server that sees two homes is enough
    interval: 1m
    input_series:
      - {series: 'homeward_slots_with_two_homes{region="us",instance="a"}', values: 0 7x5}
      - {series: 'homeward_slots_with_two_homes{region="us",instance="b"}', values: 0x6}
    alert_rule_test:
      - {alertname: HomewardSlotsWithTwoHomes, eval_time: 1m, exp_alerts: []}
      - alertname: HomewardSlotsWithTwoHomes
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: Servers in us see 7 slots with two homes
              runbook_url: docs/runbook.md#a-slot-has-two-homes

  - name: writes keep failing, not only during a migration
    interval: 1m
    input_series:
      - {series: 'homeward_writes_failing{region="us"}', values: 0 1x5}
      - {series: 'homeward_writes_failing{region="eu"}', values: 0 1 0x4}
    alert_rule_test:
      - {alertname: HomewardWritesFailing, eval_time: 1m, exp_alerts: []}
      - alertname: HomewardWritesFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: The database of us answers, but orders cannot be written
              runbook_url: docs/runbook.md#a-region-cannot-write

  - name: callers are held back for minutes, not only in a burst
    interval: 1m
    input_series:
      - {series: 'homeward_held_back_connections{region="us"}', values: 0x5 2x15}
      - {series: 'homeward_held_back_connections{region="eu"}', values: 0x10 1 0x9}
    alert_rule_test:
      - {alertname: HomewardCallersHeldBack, eval_time: 8m, exp_alerts: []}
      - alertname: HomewardCallersHeldBack
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: A server in us is short of CPU, and calls wait in their clients
              runbook_url: docs/runbook.md#calls-are-failing

  - name: a database stays stopped, not only while its nodes confirm a promotion
    interval: 1m
    input_series:
      - {series: 'homeward_went_back{region="us"}', values: 0 1x5}
      - {series: 'homeward_went_back{region="eu"}', values: 0 1 0x4}
    alert_rule_test:
      - {alertname: HomewardDatabaseWentBack, eval_time: 1m, exp_alerts: []}
      - alertname: HomewardDatabaseWentBack
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: The database of us has lost commits, or may have, and serves nothing
              runbook_url: docs/runbook.md#a-database-has-gone-back-in-time

  - name: a region had synchronous standbys, also by the word of a node that is gone
    interval: 1m
    input_series:
      - {series: 'homeward_commits_synchronous{region="us",instance="a"}', values: 1 stale}
      - {series: 'homeward_commits_synchronous{region="us",instance="b"}', values: _ 0x5}
      - {series: 'homeward_commits_synchronous{region="eu",instance="c"}', values: 0x6}
      - {series: 'homeward_commits_synchronous{region="ap",instance="d"}', values: 1x6}
    alert_rule_test:
      - {alertname: HomewardProtectionLost, eval_time: 2m, exp_alerts: []}
      - alertname: HomewardProtectionLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: Commits in us no longer wait for a standby
              runbook_url: docs/runbook.md#commits-are-not-protected

  - name: a database does not flush
    interval: 1m
    input_series:
      - {series: 'homeward_database_fsync{region="us"}', values: 0x3}
      - {series: 'homeward_database_fsync{region="eu"}', values: 1x3}
    alert_rule_test:
      - {alertname: HomewardFsyncOff, eval_time: 1m, exp_alerts: []}
      - alertname: HomewardFsyncOff
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, region: us}
            exp_annotations:
              summary: The database of us does not flush its commits to disk
              runbook_url: docs/runbook.md#commits-are-not-protected

  - name: a certificate has six days left, not eight
    interval: 1m
    input_series:
      - {series: 'homeward_certificate_expiry_timestamp_seconds{region="us",setting="peer_cert"}', values: 518400x16}
      - {series: 'homeward_certificate_expiry_timestamp_seconds{region="us",setting="peer_ca"}', values: 691200x16}
    alert_rule_test:
      - {alertname: HomewardCertificateExpiring, eval_time: 14m, exp_alerts: []}
      - alertname: HomewardCertificateExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, region: us, setting: peer_cert}
            exp_annotations:
              summary: A peer_cert in us expires within a week
              runbook_url: docs/runbook.md#a-certificate-is-expiring

  - name: a clock differs by seconds, in either direction
    interval: 1m
    input_series:
      - {series: 'homeward_database_clock_offset_seconds{region="us"}', values: -30x6}
      - {series: 'homeward_peer_clock_offset_seconds{region="eu",home="ap"}', values: 5x6}
      - {series: 'homeward_peer_clock_offset_seconds{region="ap",home="us"}', values: -1x6}
    alert_rule_test:
      - {alertname: HomewardClocksDiffer, eval_time: 4m, exp_alerts: []}
      - alertname: HomewardClocksDiffer
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, region: us}
            exp_annotations:
              summary: A clock in us is 30s from its database's or a peer's
              runbook_url: docs/runbook.md#clocks-differ
          - exp_labels: {severity: warning, region: eu}
            exp_annotations:
              summary: A clock in eu is 5s from its database's or a peer's
              runbook_url: docs/runbook.md#clocks-differ
