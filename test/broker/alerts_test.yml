# For `promtool test rules`. On the broker "bad" everything is wrong, and on "good" nothing is.
rule_files: [../../config/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="lanes",instance="bad"}', values: 0x60}
      - {series: 'up{job="lanes",instance="good"}', values: 1x60}
      - {series: 'lanes_discarded_messages_total{instance="bad",reason="overflow"}', values: 0+1x60}
      - {series: 'lanes_discarded_messages_total{instance="good",reason="overflow"}', values: 7x60}
      - {series: 'lanes_discarded_messages_total{instance="good",reason="expired"}', values: 0+1x60}
      - {series: 'lanes_paused_publishers{instance="bad"}', values: 2x60}
      - {series: 'lanes_paused_publishers{instance="good"}', values: 0x60}
      - {series: 'lanes_spool_failing{instance="bad"}', values: 1x60}
      - {series: 'lanes_spool_failing{instance="good"}', values: 0x60}
      - {series: 'lanes_spool_used_bytes{instance="bad"}', values: 90x60}
      - {series: 'lanes_spool_used_bytes{instance="good"}', values: 50x60}
      - {series: 'lanes_spool_limit_bytes{instance="bad"}', values: 100x60}
      - {series: 'lanes_spool_limit_bytes{instance="good"}', values: 100x60}
      - {series: 'lanes_oldest_wait_seconds{instance="bad",lane="small"}', values: 9x60}
      - {series: 'lanes_oldest_wait_seconds{instance="good",lane="large"}', values: 9x60}
      - {series: 'lanes_stalled_subscribers{instance="bad"}', values: 1x60}
      - {series: 'lanes_stalled_subscribers{instance="good"}', values: 0x58 1 1}
      - {series: 'lanes_site_congested_members{instance="bad",site="s"}', values: 3x60}
      - {series: 'lanes_site_congested_members{instance="good",site="s"}', values: 1x60}
      - {series: 'lanes_site_members{instance="bad",site="s"}', values: 4x60}
      - {series: 'lanes_site_members{instance="good",site="s"}', values: 4x60}
      - {series: 'lanes_bridge_up{instance="bad",bridge="down"}', values: 0x60}
      - {series: 'lanes_bridge_up{instance="bad",bridge="b"}', values: 1x60}
      - {series: 'lanes_bridge_up{instance="good",bridge="b"}', values: 1x60}
      - {series: 'lanes_bridge_progress_ratio{instance="bad",bridge="b"}', values: 0.5x60}
      - {series: 'lanes_bridge_progress_ratio{instance="good",bridge="b"}', values: 0.5x60}
      - {series: 'lanes_bridge_backlog_bytes{instance="bad",bridge="b"}', values: 0+10x60}
      - {series: 'lanes_bridge_backlog_bytes{instance="good",bridge="b"}', values: 900-10x60}
    promql_expr_test:
      - expr: count by (instance) (group by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 60m
        exp_samples: [{labels: '{instance="bad"}', value: 10}]
