# Scrape every server in the job `homeward`, with the label `region`. All nodes of a region report the same gauges,
# so those are joined with max, never with sum.
groups:
  - name: homeward-regions
    rules:
      - alert: HomewardHomeDown
        expr: max by (region, home) (homeward_usable_nodes) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server in {{ $labels.region }} can use region {{ $labels.home }}"
          runbook_url: "docs/runbook.md#a-region-is-down"
      - alert: HomewardWritesFailing
        expr: max by (region) (homeward_writes_failing) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.region }} answers, but orders cannot be written"
          runbook_url: "docs/runbook.md#a-region-cannot-write"
      - alert: HomewardCallersHeldBack
        expr: max by (region) (avg_over_time(homeward_held_back_connections[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A server in {{ $labels.region }} is short of CPU, and calls wait in their clients"
          runbook_url: "docs/runbook.md#calls-are-failing"
      - alert: HomewardServerDown
        expr: up{job="homeward"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} in {{ $labels.region }} cannot be scraped"
          runbook_url: "docs/runbook.md#a-server-is-down"
      # A pod that is gone is no longer a target, so `up` says nothing of it. Only nodes have pools.
      - alert: HomewardRoutersGone
        expr: |
          group by (region) (
            last_over_time(homeward_usable_nodes[6h]) unless on (instance) last_over_time(homeward_pool_connections[6h])
          )
            unless group by (region) (homeward_usable_nodes unless on (instance) homeward_pool_connections)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Region {{ $labels.region }} has no router left"
          runbook_url: "docs/runbook.md#a-server-is-down"
      - alert: HomewardCallsFailing
        expr: |
          sum by (region) (rate(homeward_calls_total{outcome=~"INTERNAL|OVERLOADED"}[5m]))
            / sum by (region) (rate(homeward_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls in {{ $labels.region }} fail or are shed"
          runbook_url: "docs/runbook.md#calls-are-failing"
      - alert: HomewardMoveStuck
        expr: |
          max by (region) (homeward_slots_to_move) > 0
            unless sum by (region) (increase(homeward_slots_moved_total[5m])) > 0
            unless max by (region) (homeward_moves_paused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} slots should leave {{ $labels.region }}, and none is moving"
          runbook_url: "docs/runbook.md#a-move-is-stuck"
      - alert: HomewardMovesLeftPaused
        expr: max by (region) (homeward_slots_to_move) > 0 and max by (region) (homeward_moves_paused) == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} slots should leave {{ $labels.region }}, and moves are paused"
          runbook_url: "docs/runbook.md#a-move-is-stuck"

  - name: homeward-safety
    rules:
      - alert: HomewardSlotsWithTwoHomes
        expr: max by (region) (homeward_slots_with_two_homes) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Servers in {{ $labels.region }} see {{ $value }} slots with two homes"
          runbook_url: "docs/runbook.md#a-slot-has-two-homes"
      - alert: HomewardDatabaseWentBack
        expr: max by (region) (homeward_went_back) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.region }} has lost commits, or may have, and serves nothing"
          runbook_url: "docs/runbook.md#a-database-has-gone-back-in-time"
      - alert: HomewardProtectionLost
        expr: |
          max by (region) (homeward_commits_synchronous) == 0
            and max by (region) (max_over_time(homeward_commits_synchronous[7d])) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Commits in {{ $labels.region }} no longer wait for a standby"
          runbook_url: "docs/runbook.md#commits-are-not-protected"
      - alert: HomewardFsyncOff
        expr: min by (region) (homeward_database_fsync) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.region }} does not flush its commits to disk"
          runbook_url: "docs/runbook.md#commits-are-not-protected"
      - alert: HomewardCertificateExpiring
        expr: min by (region, setting) (homeward_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.setting }} in {{ $labels.region }} expires within a week"
          runbook_url: "docs/runbook.md#a-certificate-is-expiring"
      - alert: HomewardClocksDiffer
        expr: |
          max by (region) (abs(homeward_database_clock_offset_seconds)) > 2
            or max by (region) (abs(homeward_peer_clock_offset_seconds)) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A clock in {{ $labels.region }} is {{ $value | humanizeDuration }} from its database's or a peer's"
          runbook_url: "docs/runbook.md#clocks-differ"

  - name: homeward-payments
    rules:
      - alert: HomewardPaymentsStuck
        expr: max by (region) (homeward_stuck_commands) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} payments or refunds in {{ $labels.region }} have been processing for over a minute"
          runbook_url: "docs/runbook.md#payments-are-stuck"
      - alert: HomewardPaymentOutcomeUnknown
        expr: max by (region) (homeward_oldest_unknown_outcome_seconds) > 600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A payment or refund in {{ $labels.region }} has an unknown outcome after {{ $value | humanizeDuration }}"
          runbook_url: "docs/runbook.md#a-payments-outcome-is-unknown"
      - alert: HomewardClaimsUnknown
        expr: max by (region) (homeward_unknown_claims) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} claims in {{ $labels.region }} have an unknown outcome"
          runbook_url: "docs/runbook.md#a-claims-outcome-is-unknown"
      - alert: HomewardProviderAccountError
        expr: sum by (region) (increase(homeward_provider_account_errors_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The payment provider refuses calls from {{ $labels.region }} for a fault of the account"
          runbook_url: "docs/runbook.md#the-provider-refuses-the-account"
      - alert: HomewardPaymentsDiffer
        expr: sum by (region) (increase(homeward_reconciliation_differences_total[2h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A report in {{ $labels.region }} has found orders that differ from the provider"
          runbook_url: "docs/runbook.md#compare-orders-with-the-provider"
      - alert: HomewardHoldExpiring
        expr: sum by (region) (increase(homeward_hold_warnings_total[2h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A hold in {{ $labels.region }} will soon expire"
          runbook_url: "docs/runbook.md#a-payment-needs-a-person"
      - alert: HomewardRefundFailedLater
        expr: sum by (region) (increase(homeward_late_refund_failures_total[2h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A refund in {{ $labels.region }} has failed after it was accepted"
          runbook_url: "docs/runbook.md#a-payment-needs-a-person"
      - alert: HomewardDispute
        expr: sum by (region) (increase(homeward_dispute_changes_total[2h])) > 0
        labels: {severity: info}
        annotations:
          summary: "A dispute in {{ $labels.region }} was opened or has changed"
          runbook_url: "docs/runbook.md#a-payment-needs-a-person"
      - alert: HomewardProviderEventsLate
        expr: max by (region) (homeward_provider_events_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} has not read the payment provider's events for over 15 minutes"
          runbook_url: "docs/runbook.md#the-providers-events-are-not-read"
      - alert: HomewardReconciliationStopped
        # Only nodes that have a provider report the lag.
        expr: sum(increase(homeward_scheduled_reconciliations_total[3h])) == 0 and count(homeward_provider_events_lag_seconds)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: No scheduled comparison with the payment provider has finished for hours
          runbook_url: "docs/runbook.md#compare-orders-with-the-provider"

  - name: homeward-messages
    rules:
      - alert: HomewardOutboxOld
        expr: max by (region, subscription) (homeward_outbox_oldest_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event for {{ $labels.subscription }} has waited {{ $value | humanizeDuration }} in {{ $labels.region }}"
          runbook_url: "docs/runbook.md#events-are-not-arriving"
      - alert: HomewardDeadLetters
        # A few business refusals, such as declined cards, are routine.
        expr: |
          max by (region, class) (homeward_dead_letters{class!="business"}) > 0
            or max by (region, class) (homeward_dead_letters{class="business"}) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.class }} dead letters are open in {{ $labels.region }}"
          runbook_url: "docs/runbook.md#dead-letters-are-gathering"
      - alert: HomewardDeadLetterOld
        # Half of the default dead_letter_retention, after which it is discarded.
        expr: max by (region, class) (homeward_oldest_dead_letter_seconds) > 7 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.class }} dead letter in {{ $labels.region }} is {{ $value | humanizeDuration }} old"
          runbook_url: "docs/runbook.md#dead-letters-are-gathering"
      - alert: HomewardReplayPaused
        expr: max by (region) (homeward_replay_batches{state="paused"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A replay in {{ $labels.region }} has paused"
          runbook_url: "docs/runbook.md#a-replay-has-paused"
      - alert: HomewardReplayFailing
        # Below the 10% at which a batch pauses itself by default.
        expr: |
          sum by (region) (rate(homeward_replayed_messages_total{result="failed"}[10m]))
            / sum by (region) (rate(homeward_replayed_messages_total[10m])) > 0.05
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of replayed messages in {{ $labels.region }} fail again"
          runbook_url: "docs/runbook.md#a-replay-is-failing"
      - alert: HomewardQueueDuplicates
        expr: sum by (region) (rate(homeward_queue_duplicates_total[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue repeats {{ $value | humanize }} messages a second in {{ $labels.region }}"
          runbook_url: "docs/runbook.md#the-queue-repeats-messages"
      - alert: HomewardBusinessDuplicates
        expr: sum by (region) (rate(homeward_business_duplicates_total[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Producers repeat {{ $value | humanize }} commands a second in {{ $labels.region }}"
          runbook_url: "docs/runbook.md#producers-repeat-commands"

  - name: homeward-dependencies
    rules:
      - alert: HomewardProviderSlow
        expr: histogram_quantile(0.95, sum by (region, le) (rate(homeward_provider_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in twenty from {{ $labels.region }} to the payment provider takes over 5 s"
          runbook_url: "docs/runbook.md#a-dependency-is-slow"
      - alert: HomewardSubscriptionSlow
        expr: |
          histogram_quantile(0.95,
            sum by (region, subscription, le) (rate(homeward_downstream_duration_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One event in twenty from {{ $labels.region }} to {{ $labels.subscription }} takes over 2.5 s"
          runbook_url: "docs/runbook.md#a-dependency-is-slow"
      - alert: HomewardDatabaseSlow
        expr: max by (region, pool) (avg_over_time(homeward_pool_connections{state="waiting"}[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work in {{ $labels.region }} queues for the database pool {{ $labels.pool }}"
          runbook_url: "docs/runbook.md#a-dependency-is-slow"
