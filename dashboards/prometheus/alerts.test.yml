# promtool test rules alerts.test.yml. Series have a sample a minute.
rule_files: [alerts.yml]

tests:
  - name: every instance is down, and then one is back
    interval: 1m
    external_labels: { docs_base: "https://git.example.com/oncebox/" }
    input_series:
      - { series: 'up{job="oncebox", instance="a"}', values: 0x9 1x5 }
      - { series: 'up{job="oncebox", instance="b"}', values: 0x15 }
      - { series: 'up{job="other", instance="a"}', values: 0x15 }
    alert_rule_test:
      - { alertname: OnceboxDown, eval_time: 1m, exp_alerts: [] }
      - alertname: OnceboxDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox }
            exp_annotations:
              summary: 'No instance of oncebox answers.'
              runbook_url: https://git.example.com/oncebox/docs/operate/runbook.md#onceboxdown
      - { alertname: OnceboxDown, eval_time: 12m, exp_alerts: [] }

  - name: there is no instance to scrape
    interval: 1m
    input_series:
      - { series: 'up{job="other", instance="a"}', values: 1x5 }
    alert_rule_test:
      - alertname: OnceboxDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'No instance of Oncebox answers.'
              runbook_url: docs/operate/runbook.md#onceboxdown

  - name: one instance is down, and then both are
    interval: 1m
    input_series:
      - { series: 'up{job="oncebox", instance="a"}', values: 0x20 }
      - { series: 'up{job="oncebox", instance="b"}', values: 1x14 0x5 }
    alert_rule_test:
      - { alertname: OnceboxInstanceDown, eval_time: 5m, exp_alerts: [] }
      - alertname: OnceboxInstanceDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, instance: a }
            exp_annotations:
              summary: 'a does not answer. Other instances do.'
              runbook_url: docs/operate/runbook.md#onceboxinstancedown
      - { alertname: OnceboxInstanceDown, eval_time: 18m, exp_alerts: [] }

  - name: one instance loses Kafka for ten minutes
    interval: 1m
    input_series:
      - { series: 'oncebox_kafka_up{job="oncebox", instance="a"}', values: 0x9 1x5 }
      - { series: 'oncebox_kafka_up{job="oncebox", instance="b"}', values: 1x15 }
    alert_rule_test:
      - { alertname: OnceboxKafkaUnreachable, eval_time: 3m, exp_alerts: [] }
      - alertname: OnceboxKafkaUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, instance: a }
            exp_annotations:
              summary: 'Kafka does not answer a.'
              runbook_url: docs/operate/runbook.md#onceboxkafkaunreachable
      - { alertname: OnceboxKafkaUnreachable, eval_time: 12m, exp_alerts: [] }

  - name: a shard stops and is repaired
    interval: 1m
    input_series:
      - { series: 'oncebox_shard_stopped{job="oncebox", topic="orders", partition="0", code="SOURCE_GAP"}', values: 1x4 stale }
    alert_rule_test:
      - { alertname: OnceboxShardStopped, eval_time: 0m, exp_alerts: [] }
      - alertname: OnceboxShardStopped
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, topic: orders, partition: "0", code: SOURCE_GAP }
            exp_annotations:
              summary: 'orders-0 has stopped: SOURCE_GAP.'
              runbook_url: docs/operate/runbook.md#onceboxshardstopped
      - { alertname: OnceboxShardStopped, eval_time: 6m, exp_alerts: [] }

  - name: one shard is full, and a person has paused another
    interval: 1m
    input_series:
      - { series: 'oncebox_shard_paused{job="oncebox", topic="orders", partition="0", code="PARKING_FULL"}', values: 1x9 stale }
      - { series: 'oncebox_shard_paused{job="oncebox", topic="orders", partition="1", code="PAUSED"}', values: 1x15 }
    alert_rule_test:
      - { alertname: OnceboxShardPaused, eval_time: 3m, exp_alerts: [] }
      - alertname: OnceboxShardPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, topic: orders, partition: "0", code: PARKING_FULL }
            exp_annotations:
              summary: 'orders-0 reads nothing new: PARKING_FULL.'
              runbook_url: docs/operate/runbook.md#onceboxshardpaused
      - { alertname: OnceboxShardPaused, eval_time: 12m, exp_alerts: [] }

  - name: a long replay, and a short one
    interval: 1m
    input_series:
      - { series: 'oncebox_shards{job="oncebox", instance="a", state="replaying"}', values: 2x19 0x5 }
      - { series: 'oncebox_shards{job="oncebox", instance="b", state="replaying"}', values: 2x5 0x19 }
      - { series: 'oncebox_shards{job="oncebox", instance="b", state="running"}', values: 0x5 2x19 }
    alert_rule_test:
      - { alertname: OnceboxShardNotOpening, eval_time: 10m, exp_alerts: [] }
      - alertname: OnceboxShardNotOpening
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, instance: a }
            exp_annotations:
              summary: 'a has had shards opening for 15 minutes.'
              runbook_url: docs/operate/runbook.md#onceboxshardnotopening
      - { alertname: OnceboxShardNotOpening, eval_time: 22m, exp_alerts: [] }

  - name: one instance is a spare, then the group deals out nothing, then it does again
    interval: 1m
    input_series:
      - { series: 'oncebox_kafka_up{job="oncebox", instance="a"}', values: 1x20 }
      - { series: 'oncebox_kafka_up{job="oncebox", instance="b"}', values: 1x20 }
      - { series: 'oncebox_shards{job="oncebox", instance="a", state="running"}', values: 4x7 0x7 4x4 }
      - { series: 'oncebox_shards{job="oncebox", instance="b", state="running"}', values: 0x20 }
    alert_rule_test:
      - { alertname: OnceboxNoShards, eval_time: 11m, exp_alerts: [] }
      - alertname: OnceboxNoShards
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox }
            exp_annotations:
              summary: 'Kafka answers, and no instance of oncebox has a shard.'
              runbook_url: docs/operate/runbook.md#onceboxnoshards
      - { alertname: OnceboxNoShards, eval_time: 17m, exp_alerts: [] }

  - name: Debezium dies and comes back
    interval: 1m
    input_series:
      - { series: 'oncebox_heartbeat_age_seconds{job="oncebox", instance="a", topic="beats"}', values: 5x4 65+60x5 5x5 }
      - { series: 'oncebox_kafka_up{job="oncebox", instance="a"}', values: 1x16 }
    alert_rule_test:
      - { alertname: OnceboxHeartbeatStale, eval_time: 4m, exp_alerts: [] }
      - alertname: OnceboxHeartbeatStale
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, topic: beats }
            exp_annotations:
              summary: 'No heartbeat on beats for over 2 minutes. Debezium may be dead.'
              runbook_url: docs/operate/runbook.md#onceboxheartbeatstale
      - { alertname: OnceboxHeartbeatStale, eval_time: 13m, exp_alerts: [] }

  - name: one instance misses heartbeats that another sees
    interval: 1m
    input_series:
      - { series: 'oncebox_heartbeat_age_seconds{job="oncebox", instance="a", topic="beats"}', values: 5+60x10 }
      - { series: 'oncebox_heartbeat_age_seconds{job="oncebox", instance="b", topic="beats"}', values: 5x10 }
      - { series: 'oncebox_kafka_up{job="oncebox", instance="a"}', values: 1x10 }
      - { series: 'oncebox_kafka_up{job="oncebox", instance="b"}', values: 1x10 }
    alert_rule_test:
      - { alertname: OnceboxHeartbeatStale, eval_time: 9m, exp_alerts: [] }

  - name: Kafka is down
    interval: 1m
    input_series:
      - { series: 'oncebox_heartbeat_age_seconds{job="oncebox", instance="a", topic="beats"}', values: 5+60x10 }
      - { series: 'oncebox_kafka_up{job="oncebox", instance="a"}', values: 0x10 }
    alert_rule_test:
      - { alertname: OnceboxHeartbeatStale, eval_time: 9m, exp_alerts: [] }

  - name: no heartbeat until the connector is mended
    interval: 1m
    input_series:
      - { series: 'oncebox_heartbeat_seen{job="oncebox", instance="a", topic="beats"}', values: 0x25 }
      - { series: 'oncebox_heartbeat_seen{job="oncebox", instance="b", topic="beats"}', values: 0x19 1x5 }
    alert_rule_test:
      - { alertname: OnceboxHeartbeatMissing, eval_time: 10m, exp_alerts: [] }
      - alertname: OnceboxHeartbeatMissing
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, topic: beats }
            exp_annotations:
              summary: 'No heartbeat has been seen on beats, so a dead Debezium would go unnoticed.'
              runbook_url: docs/operate/runbook.md#onceboxheartbeatmissing
      - { alertname: OnceboxHeartbeatMissing, eval_time: 22m, exp_alerts: [] }

  - name: one target is down, and a person has paused another
    interval: 1m
    input_series:
      - { series: 'oncebox_target_paused{job="oncebox", target="billing"}', values: 1x9 0x5 }
      - { series: 'oncebox_target_paused{job="oncebox", target="mail"}', values: 1x15 }
      - { series: 'oncebox_paused_by_person{job="oncebox", scope="target", name="mail"}', values: 1x15 }
    alert_rule_test:
      - { alertname: OnceboxTargetPaused, eval_time: 3m, exp_alerts: [] }
      - alertname: OnceboxTargetPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, target: billing }
            exp_annotations:
              summary: 'The target billing keeps failing, and is paused.'
              runbook_url: docs/operate/runbook.md#onceboxtargetpaused
      - { alertname: OnceboxTargetPaused, eval_time: 12m, exp_alerts: [] }

  - name: a tenant stays paused
    interval: 1m
    input_series:
      - { series: 'oncebox_target_paused_tenants{job="oncebox", target="billing"}', values: 1x20 0x5 }
    alert_rule_test:
      - { alertname: OnceboxTenantPaused, eval_time: 10m, exp_alerts: [] }
      - alertname: OnceboxTenantPaused
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, target: billing }
            exp_annotations:
              summary: 'A tenant of billing keeps failing, and is paused.'
              runbook_url: docs/operate/runbook.md#onceboxtenantpaused

  - name: one workflow is rejected, and a person has paused another
    interval: 1m
    input_series:
      - { series: 'oncebox_workflow_paused{job="oncebox", workflow="order"}', values: 1x9 0x5 }
      - { series: 'oncebox_workflow_paused{job="oncebox", workflow="refund"}', values: 1x15 }
      - { series: 'oncebox_paused_by_person{job="oncebox", scope="workflow", name="refund"}', values: 1x15 }
    alert_rule_test:
      - { alertname: OnceboxWorkflowPaused, eval_time: 3m, exp_alerts: [] }
      - alertname: OnceboxWorkflowPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, workflow: order }
            exp_annotations:
              summary: 'The requests of order keep being rejected, and it is paused.'
              runbook_url: docs/operate/runbook.md#onceboxworkflowpaused
      - { alertname: OnceboxWorkflowPaused, eval_time: 12m, exp_alerts: [] }

  - name: a pause outlasts the shard's move to another instance
    interval: 1m
    input_series:
      - { series: 'oncebox_paused_by_person{job="oncebox", instance="a", scope="target", name="mail"}', values: 1x59 stale }
      - { series: 'oncebox_paused_by_person{job="oncebox", instance="b", scope="target", name="mail"}', values: _x60 1x70 stale }
    alert_rule_test:
      - { alertname: OnceboxPauseForgotten, eval_time: 110m, exp_alerts: [] }
      - alertname: OnceboxPauseForgotten
        eval_time: 125m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, scope: target, name: mail }
            exp_annotations:
              summary: 'A person paused the target mail over 2 hours ago.'
              runbook_url: docs/operate/runbook.md#onceboxpauseforgotten
      - { alertname: OnceboxPauseForgotten, eval_time: 135m, exp_alerts: [] }

  - name: two charges are in doubt until a person confirms them
    interval: 1m
    input_series:
      - { series: 'oncebox_queue_in_doubt{job="oncebox", instance="a", owner="payments"}', values: 1x9 0x5 }
      - { series: 'oncebox_queue_in_doubt{job="oncebox", instance="b", owner="payments"}', values: 1x9 0x5 }
      - { series: 'oncebox_queue_in_doubt{job="oncebox", instance="a", owner="none"}', values: 0x15 }
    alert_rule_test:
      - { alertname: OnceboxEffectInDoubt, eval_time: 3m, exp_alerts: [] }
      - alertname: OnceboxEffectInDoubt
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: oncebox, owner: payments }
            exp_annotations:
              summary: 'Held operations that may have happened: 2 (owner: payments).'
              runbook_url: docs/operate/runbook.md#onceboxeffectindoubt
      - { alertname: OnceboxEffectInDoubt, eval_time: 12m, exp_alerts: [] }

  - name: a hold passes four hours, and is resolved
    interval: 1m
    input_series:
      - { series: 'oncebox_queue_oldest_seconds{job="oncebox", owner="payments"}', values: 13800+60x20 0x5 }
    alert_rule_test:
      - { alertname: OnceboxQueueAgeing, eval_time: 9m, exp_alerts: [] }
      - alertname: OnceboxQueueAgeing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, owner: payments }
            exp_annotations:
              summary: 'An operation has been held for over 4 hours (owner: payments).'
              runbook_url: docs/operate/runbook.md#onceboxqueueageing
      - { alertname: OnceboxQueueAgeing, eval_time: 23m, exp_alerts: [] }

  - name: a trickle of holds, a flood, and quiet
    interval: 1m
    input_series:
      - { series: 'oncebox_holds_total{job="oncebox", instance="a"}', values: 0+1x19 70+50x9 520x20 }
    alert_rule_test:
      - { alertname: OnceboxManyHolds, eval_time: 19m, exp_alerts: [] }
      - alertname: OnceboxManyHolds
        eval_time: 29m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox }
            exp_annotations:
              summary: 'Over 100 operations were held in 15 minutes.'
              runbook_url: docs/operate/runbook.md#onceboxmanyholds
      - { alertname: OnceboxManyHolds, eval_time: 49m, exp_alerts: [] }

  - name: a restart is no flood
    interval: 1m
    input_series:
      - { series: 'oncebox_holds_total{job="oncebox", instance="a"}', values: 5000x9 0x15 }
    alert_rule_test:
      - { alertname: OnceboxManyHolds, eval_time: 20m, exp_alerts: [] }

  - name: a tenth of one target's calls; few of a busy one's; two of a quiet one's
    interval: 1m
    input_series:
      - { series: 'oncebox_uncertain_total{job="oncebox", target="billing"}', values: 0+10x19 190x15 }
      - { series: 'oncebox_attempts_total{job="oncebox", target="billing"}', values: 0+100x35 }
      - { series: 'oncebox_uncertain_total{job="oncebox", target="busy"}', values: 0+10x35 }
      - { series: 'oncebox_attempts_total{job="oncebox", target="busy"}', values: 0+1000x35 }
      - { series: 'oncebox_uncertain_total{job="oncebox", target="quiet"}', values: 0+0.2x35 }
      - { series: 'oncebox_attempts_total{job="oncebox", target="quiet"}', values: 0+0.2x35 }
    alert_rule_test:
      - { alertname: OnceboxManyUncertain, eval_time: 5m, exp_alerts: [] }
      - alertname: OnceboxManyUncertain
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, target: billing }
            exp_annotations:
              summary: 'Over 5% of the calls to billing leave an operation uncertain.'
              runbook_url: docs/operate/runbook.md#onceboxmanyuncertain
      - { alertname: OnceboxManyUncertain, eval_time: 33m, exp_alerts: [] }

  - name: one lag grows, one is being worked off, and one is small
    interval: 1m
    input_series:
      - { series: 'oncebox_lag_records{job="oncebox", topic="orders", partition="0"}', values: 2000+100x29 0x5 }
      - { series: 'oncebox_lag_records{job="oncebox", topic="backlog", partition="0"}', values: 90000-1000x35 }
      - { series: 'oncebox_lag_records{job="oncebox", topic="small", partition="0"}', values: 0+10x35 }
    alert_rule_test:
      - { alertname: OnceboxLagGrowing, eval_time: 20m, exp_alerts: [] }
      - alertname: OnceboxLagGrowing
        eval_time: 28m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, topic: orders }
            exp_annotations:
              summary: 'The lag on orders is over 1,000 records, and is not shrinking.'
              runbook_url: docs/operate/runbook.md#onceboxlaggrowing
      - { alertname: OnceboxLagGrowing, eval_time: 32m, exp_alerts: [] }

  - name: half of one target's effects are late, and none of another's
    interval: 1m
    input_series:
      - { series: 'oncebox_effect_delay_seconds_bucket{job="oncebox", target="billing", le="60"}', values: 0+5x19 105+10x15 }
      - { series: 'oncebox_effect_delay_seconds_bucket{job="oncebox", target="billing", le="600"}', values: 0+10x35 }
      - { series: 'oncebox_effect_delay_seconds_bucket{job="oncebox", target="billing", le="+Inf"}', values: 0+10x35 }
      - { series: 'oncebox_effect_delay_seconds_bucket{job="oncebox", target="mail", le="60"}', values: 0+10x35 }
      - { series: 'oncebox_effect_delay_seconds_bucket{job="oncebox", target="mail", le="+Inf"}', values: 0+10x35 }
    alert_rule_test:
      - { alertname: OnceboxEffectsLate, eval_time: 10m, exp_alerts: [] }
      - alertname: OnceboxEffectsLate
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, target: billing }
            exp_annotations:
              summary: 'Over 5% of the effects at billing come more than a minute after their row.'
              runbook_url: docs/operate/runbook.md#onceboxeffectslate
      - { alertname: OnceboxEffectsLate, eval_time: 33m, exp_alerts: [] }

  - name: a reload is refused, and a later one applied
    interval: 1m
    input_series:
      - { series: 'oncebox_reload_refused{job="oncebox", instance="a"}', values: 1x9 0x5 }
    alert_rule_test:
      - { alertname: OnceboxReloadRefused, eval_time: 3m, exp_alerts: [] }
      - alertname: OnceboxReloadRefused
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: oncebox, instance: a }
            exp_annotations:
              summary: 'a refused its new config, and runs the old one.'
              runbook_url: docs/operate/runbook.md#onceboxreloadrefused
      - { alertname: OnceboxReloadRefused, eval_time: 12m, exp_alerts: [] }
