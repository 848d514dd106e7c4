# Critical: effects have stopped, or one may have happened unrecorded. Warning: it can wait for the morning.
groups:
  - name: oncebox
    rules:
      - alert: OnceboxDown
        expr: max by (job) (up{job=~"oncebox.*"}) == 0 or absent(up{job=~"oncebox.*"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'No instance of {{ or $labels.job "Oncebox" }} answers.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxdown'

      - alert: OnceboxInstanceDown
        expr: up{job=~"oncebox.*"} == 0 and on (job) up{job=~"oncebox.*"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} does not answer. Other instances do.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxinstancedown'

      - alert: OnceboxKafkaUnreachable
        expr: oncebox_kafka_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Kafka does not answer {{ $labels.instance }}.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxkafkaunreachable'

      - alert: OnceboxShardStopped
        expr: max by (job, topic, partition, code) (oncebox_shard_stopped) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.topic }}-{{ $labels.partition }} has stopped: {{ $labels.code }}.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxshardstopped'

      - alert: OnceboxShardPaused
        expr: max by (job, topic, partition, code) (oncebox_shard_paused{code!="PAUSED"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.topic }}-{{ $labels.partition }} reads nothing new: {{ $labels.code }}.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxshardpaused'

      - alert: OnceboxNoShards
        expr: max by (job) (oncebox_kafka_up) == 1 unless sum by (job) (oncebox_shards) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Kafka answers, and no instance of {{ $labels.job }} has a shard.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxnoshards'

      - alert: OnceboxShardNotOpening
        expr: sum by (job, instance) (oncebox_shards{state=~"opening|replaying"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has had shards opening for 15 minutes.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxshardnotopening'

      - alert: OnceboxHeartbeatStale
        # An instance that cannot reach Kafka knows nothing of Debezium.
        expr: min by (job, topic) (oncebox_heartbeat_age_seconds and on (job, instance) oncebox_kafka_up == 1) > 120
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'No heartbeat on {{ $labels.topic }} for over 2 minutes. Debezium may be dead.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxheartbeatstale'

      - alert: OnceboxHeartbeatMissing
        expr: max by (job, topic) (oncebox_heartbeat_seen) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'No heartbeat has been seen on {{ $labels.topic }}, so a dead Debezium would go unnoticed.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxheartbeatmissing'

      - alert: OnceboxTargetPaused
        expr: |-
          max by (job, target) (oncebox_target_paused) == 1
          unless on (job, target) label_replace(oncebox_paused_by_person{scope="target"}, "target", "$1", "name", "(.*)")
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The target {{ $labels.target }} keeps failing, and is paused.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxtargetpaused'

      - alert: OnceboxTenantPaused
        expr: max by (job, target) (oncebox_target_paused_tenants) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'A tenant of {{ $labels.target }} keeps failing, and is paused.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxtenantpaused'

      - alert: OnceboxWorkflowPaused
        expr: |-
          max by (job, workflow) (oncebox_workflow_paused) == 1
          unless on (job, workflow) label_replace(oncebox_paused_by_person{scope="workflow"}, "workflow", "$1", "name", "(.*)")
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The requests of {{ $labels.workflow }} keep being rejected, and it is paused.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxworkflowpaused'

      - alert: OnceboxPauseForgotten
        expr: max by (job, scope, name) (oncebox_paused_by_person) == 1
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: 'A person paused the {{ $labels.scope }} {{ $labels.name }} over 2 hours ago.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxpauseforgotten'

      - alert: OnceboxEffectInDoubt
        expr: sum by (job, owner) (oncebox_queue_in_doubt) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Held operations that may have happened: {{ $value }} (owner: {{ $labels.owner }}).'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxeffectindoubt'

      - alert: OnceboxQueueAgeing
        expr: max by (job, owner) (oncebox_queue_oldest_seconds) > 4 * 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'An operation has been held for over 4 hours (owner: {{ $labels.owner }}).'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxqueueageing'

      - alert: OnceboxManyHolds
        expr: sum by (job) (increase(oncebox_holds_total[15m])) > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Over 100 operations were held in 15 minutes.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxmanyholds'

      - alert: OnceboxManyUncertain
        expr: |-
          sum by (job, target) (increase(oncebox_uncertain_total[10m])) >= 5
          and sum by (job, target) (increase(oncebox_uncertain_total[10m]))
            > 0.05 * sum by (job, target) (increase(oncebox_attempts_total[10m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Over 5% of the calls to {{ $labels.target }} leave an operation uncertain.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxmanyuncertain'

      - alert: OnceboxLagGrowing
        expr: |-
          sum by (job, topic) (oncebox_lag_records) > 1000
          and sum by (job, topic) (oncebox_lag_records) >= sum by (job, topic) (oncebox_lag_records offset 10m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'The lag on {{ $labels.topic }} is over 1,000 records, and is not shrinking.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxlaggrowing'

      - alert: OnceboxEffectsLate
        expr: histogram_quantile(0.95, sum by (job, target, le) (rate(oncebox_effect_delay_seconds_bucket[10m]))) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Over 5% of the effects at {{ $labels.target }} come more than a minute after their row.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxeffectslate'

      - alert: OnceboxReloadRefused
        expr: oncebox_reload_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} refused its new config, and runs the old one.'
          runbook_url: '{{ $externalLabels.docs_base }}docs/operate/runbook.md#onceboxreloadrefused'
