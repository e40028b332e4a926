# Alert rules for Mosquitto Lanes. Name this file under rule_files in prometheus.yml, and call the scrape job "lanes".
# docs/troubleshooting.md says what to do about each.
groups:
  - name: mosquitto-lanes
    rules:
      - alert: LanesBrokerDown
        expr: up{job="lanes"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: LanesMessagesLost
        # The other reasons are what a publisher, a subscriber or the configuration asked for.
        expr: increase(lanes_discarded_messages_total{reason=~"queue_full|no_memory|overflow|damaged|refused|refused"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is discarding messages: {{ $labels.reason }}."

      - alert: LanesPublishersPaused
        expr: lanes_paused_publishers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has paused {{ $value }} publishers for lack of room."

      - alert: LanesSpoolFailing
        expr: lanes_spool_failing == 1 or increase(lanes_spool_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write or read its spool."

      - alert: LanesSpoolFilling
        expr: lanes_spool_used_bytes / lanes_spool_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The spool of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."

      - alert: LanesSmallMessagesLate
        expr: min_over_time(lanes_oldest_wait_seconds{lane="small"}[5m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Small messages on {{ $labels.instance }} wait {{ $value | humanizeDuration }} or more."

      - alert: LanesSubscriberStalled
        expr: lanes_stalled_subscribers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} subscribers of {{ $labels.instance }} have stopped taking their messages."

      - alert: LanesSiteCongested
        expr: avg_over_time((lanes_site_congested_members / lanes_site_members)[10m:]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The link to {{ $labels.site }} is congested most of the time."

      - alert: LanesBridgeDown
        expr: lanes_bridge_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bridge {{ $labels.name }} of {{ $labels.instance }} is down."

      - alert: LanesBridgeFallingBehind
        expr: >-
          lanes_bridge_progress_ratio < 1 and deriv(lanes_bridge_backlog_bytes[15m]) > 0
          and on (instance, bridge) lanes_bridge_up == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of bridge {{ $labels.bridge }} grows although it is connected."
