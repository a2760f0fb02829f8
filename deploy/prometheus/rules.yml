# Faultline's own health. Alerts about GPUs and drivers come from Faultline itself, through its receivers.
groups:
  - name: faultline-aggregator
    rules:
      - alert: FaultlineDown
        expr: up{job="faultline"} == 0 or absent(up{job="faultline"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The aggregator does not answer, so it raises no GPU alert. Agents keep their faults until it is back.

      - alert: FaultlineStoreDown
        expr: faultline_store_up == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The aggregator cannot reach ClickHouse. Its log says why.

      - alert: FaultlineStoreDamaged
        expr: faultline_store_trouble{problem="damaged"} == 1
        labels: { severity: critical }
        annotations:
          summary: Part of the store cannot be read. The alert StoreDamaged, and the aggregator's log, say which.

      - alert: FaultlineWritesFailing
        expr: increase(faultline_ingest_write_errors_total[5m]) > 0 and faultline_store_up == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: ClickHouse answers but keeps refusing writes. Check its disk and the aggregator's log.

      - alert: FaultlineRulesStalled
        expr: time() - faultline_rules_evaluated_timestamp_seconds > 300 and faultline_store_up == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Faults are stored but the alert rules are not running on them. The aggregator's log says why.

      - alert: FaultlineIngestBehind
        expr: increase(faultline_ingest_batches_deferred_total[5m]) > 0 and faultline_store_up == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: ClickHouse is slower than the fleet, so faults wait in the agents' spools.

      - alert: FaultlineRecordsRefused
        expr: increase(faultline_ingest_records_refused_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The aggregator refused records for good. The logs of the agents that sent them say why.

      - alert: FaultlineNoAgents
        expr: sum(faultline_agents_connected) == 0 and sum(faultline_nodes{status!~"retired|imported"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No agent is connected. Check the network, the server's address and the certificates' expiry.

      - alert: FaultlineFleetUnobserved
        expr: |
          sum without (status) (faultline_nodes{status=~"blind|silent"})
            / sum without (status) (faultline_nodes{status!~"retired|imported|maintenance"}) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the fleet is blind or silent. See `faultline nodes --status blind,silent`.

      - alert: FaultlineDeliveriesStuck
        expr: |
          faultline_deliveries_pending > 0
            and ignoring (outcome) increase(faultline_delivery_attempts_total{outcome="failed"}[15m]) > 0
            unless ignoring (outcome) increase(faultline_delivery_attempts_total{outcome="delivered"}[15m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Alerts are not reaching {{ $labels.receiver }}. See `faultline deliveries`."

      - alert: FaultlineDeliveriesAbandoned
        expr: increase(faultline_deliveries_abandoned_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Some alerts will never reach {{ $labels.receiver }}. See `faultline deliveries`."

  - name: faultline-agent
    rules:
      - alert: FaultlineAgentNotDelivering
        # The time is zero until a first delivery, which `for` allows for.
        expr: time() - faultline_agent_last_delivery_timestamp_seconds > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No aggregator acknowledges this agent, and its spool is filling.

      - alert: FaultlineAgentSourceDown
        expr: faultline_agent_source_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The agent's {{ $labels.source }} source has failed. `faultline doctor` on the node says why."

      - alert: FaultlineAgentLosingData
        # A reason has no series before its first loss, so a new series is a rise too.
        expr: |
          increase(faultline_agent_losses_total[30m]) > 0
            or (
              faultline_agent_losses_total > 0 unless faultline_agent_losses_total offset 30m
                and ignoring (reason) faultline_agent_spool_backlog_bytes offset 30m
            )
        labels: { severity: warning }
        annotations:
          summary: "The agent discarded or missed something: {{ $labels.reason }}."
