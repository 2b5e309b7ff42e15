# `promtool test rules` runs this. It covers the rules that are more than one comparison.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'forebay_redis_memory_bytes{address="capped"}', values: "90x10" }
      - { series: 'forebay_redis_max_memory_bytes{address="capped"}', values: "100x10" }
      - { series: 'forebay_redis_system_memory_bytes{address="capped"}', values: "1000x10" }
      - { series: 'forebay_redis_memory_bytes{address="unset"}', values: "90x10" }
      - { series: 'forebay_redis_max_memory_bytes{address="unset"}', values: "0x10" }
      - { series: 'forebay_redis_system_memory_bytes{address="unset"}', values: "1000x10" }
      - { series: 'forebay_redis_memory_bytes{address="swapping"}', values: "900x10" }
      - { series: 'forebay_redis_max_memory_bytes{address="swapping"}', values: "0x10" }
      - { series: 'forebay_redis_system_memory_bytes{address="swapping"}', values: "1000x10" }
      - { series: 'forebay_reads_total{cache="cold", source="memory"}', values: "0+100x10" }
      - { series: 'forebay_reads_total{cache="cold", source="database"}', values: "0+300x10" }
      - { series: 'forebay_reads_total{cache="warm", source="redis"}', values: "0+300x10" }
      - { series: 'forebay_reads_total{cache="warm", source="database"}', values: "0+100x10" }
      - { series: 'forebay_reads_total{cache="quiet", source="memory"}', values: "0x10" }
      - { series: 'forebay_reads_total{cache="quiet", source="database"}', values: "0+1x10" }
      - { series: 'forebay_missing_loads_total{cache="cold"}', values: "0+200x10" }
      - { series: "forebay_database_up", values: "1x10" }
      - { series: 'forebay_breaker_open{cache="cold", kind="read"}', values: "1x10" }
      - { series: 'forebay_statement_failures_total{cache="cold", kind="read"}', values: "0+5x10" }
      - { series: 'forebay_breaker_open{cache="quiet", kind="read"}', values: "1x10" }
      - { series: 'forebay_statement_failures_total{cache="quiet", kind="read"}', values: "5x10" }
    promql_expr_test:
      - expr: count by (alertname, address, cache) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="ForebayRedisMemoryHigh", address="capped"}', value: 1 }
          - { labels: '{alertname="ForebayRedisMemoryHigh", address="swapping"}', value: 1 }
          - { labels: '{alertname="ForebayHitRateLow", cache="cold"}', value: 1 }
          - { labels: '{alertname="ForebayLoadsFailing", cache="cold"}', value: 1 }
      - expr: round(100 * cache:forebay_hit_rate:5m{cache="cold"})
        eval_time: 10m
        exp_samples: [{ labels: '{cache="cold"}', value: 25 }]
      - expr: round(100 * cache:forebay_penetration_rate:5m)
        eval_time: 10m
        exp_samples: [{ labels: '{cache="cold"}', value: 50 }]
