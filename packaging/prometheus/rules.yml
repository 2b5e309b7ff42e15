# The alerts that each node raises by itself, with the same default limits, and one for a node that cannot.
groups:
  - name: forebay
    rules:
      - record: cache:forebay_hit_rate:5m
        expr: >-
          sum by (job, cache) (rate(forebay_reads_total{source=~"memory|redis|filter"}[5m]))
          / sum by (job, cache) (rate(forebay_reads_total{source!="failed"}[5m]))

      - record: cache:forebay_penetration_rate:5m
        expr: >-
          sum by (job, cache) (rate(forebay_missing_loads_total[5m]))
          / sum by (job, cache) (rate(forebay_reads_total{source!="failed"}[5m]))

      - alert: ForebayDown
        expr: up{job="forebay"} == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: ForebayDatabaseUnreachable
        expr: forebay_database_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the database"

      - alert: ForebayRedisUnreachable
        expr: forebay_redis_failing == 1 or on (job, instance) forebay_redis_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, so more reads reach the database"

      - alert: ForebayRedisMemoryHigh
        expr: forebay_redis_memory_bytes / (forebay_redis_max_memory_bytes > 0 or forebay_redis_system_memory_bytes > 0) > 0.8
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Redis at {{ $labels.address }} uses {{ $value | humanizePercentage }} of its memory"

      - alert: ForebayRedisTooManyKeys
        expr: forebay_redis_keys > 10000000
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Redis at {{ $labels.address }} holds {{ $value | humanize }} keys"

      - alert: ForebayHitRateLow
        expr: >-
          sum without (source) (increase(forebay_reads_total{source=~"memory|redis|filter"}[5m]))
          / (sum without (source) (increase(forebay_reads_total{source!="failed"}[5m])) >= 100) < 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The cache {{ $labels.cache }} answers {{ $value | humanizePercentage }} of reads without the database"

      - alert: ForebayLoadsFailing
        expr: >-
          forebay_breaker_open{kind="read"} == 1 and increase(forebay_statement_failures_total[2m]) > 0
          and on (job, instance) forebay_database_up == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The cache {{ $labels.cache }} cannot load, though the database answers"

      - alert: ForebayFollowerLag
        expr: forebay_follower_lag_seconds > 5
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "Changes from {{ $labels.feed }} are {{ $value | humanizeDuration }} late"

      - alert: ForebayAuditDifference
        expr: increase(forebay_audit_differences_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Entries of the cache {{ $labels.cache }} differed from the database"

      - alert: ForebayQueueGrowing
        expr: forebay_queue_oldest_seconds > 30 or forebay_queue_writes > forebay_queue_capacity / 2
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "Writes of the cache {{ $labels.cache }} are queued faster than they are applied"

      - alert: ForebayQueueFailing
        expr: forebay_queue_failing == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Writes of the cache {{ $labels.cache }} cannot be queued or flushed"

      - alert: ForebayWriteSetAside
        expr: forebay_queue_set_aside > 0
        labels: { severity: critical }
        annotations:
          summary: "The database refused {{ $value }} acknowledged writes of the cache {{ $labels.cache }}"

      - alert: ForebayEvictionFailing
        expr: forebay_evict_failing == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The evict rule of {{ $labels.table }} cannot delete keys"

      - alert: ForebayEvictionSkipped
        expr: increase(forebay_evict_refused_scans_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Keys of changed rows of {{ $labels.table }} could not be known, and may be stale"
