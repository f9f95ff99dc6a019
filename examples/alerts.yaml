# Prometheus rules for binweave and Moray. They expect both to be scraped as the job "binweave".
groups:
  - name: binweave
    rules:
      - alert: BinweaveDown
        expr: up{job="binweave"} == 0 or binweave_ready == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer, or does not do its job"}
      - alert: BinweaveChannelHalted
        expr: binweave_channel_state{state="halted"} == 1
        labels: {severity: page}
        annotations: {summary: "Channel {{ $labels.channel }} is halted; binweave status says why"}
      - alert: BinweaveChannelBehind
        expr: binweave_channel_lag_seconds > 60 unless on (instance, channel) binweave_channel_state{state=~"stopped|halted"} == 1
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Channel {{ $labels.channel }} is {{ $value | humanizeDuration }} behind"}
      - alert: BinweaveLeftStopped
        expr: binweave_channel_state{state="stopped"} == 1 or binweave_flow_state{state="paused"} == 1
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.channel }}{{ $labels.flow }} has been stopped for an hour, and its source may purge what it needs"}
      - alert: BinweaveViolationMerged
        expr: increase(binweave_channel_violations_total[10m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "Channel {{ $labels.channel }} has written what it does not own"}
      - alert: BinweaveAlarm
        expr: binweave_alarm == 1
        for: 1m
        labels: {severity: ticket}
        annotations: {summary: "Alarm {{ $labels.alarm }} {{ $labels.subject }} on {{ $labels.instance }}"}
      - alert: BinweaveReaderBehind
        expr: binweave_reader_behind_seconds > 600
        labels: {severity: ticket}
        annotations: {summary: "A replica, mirror or flow has not caught up with {{ $labels.instance }} for {{ $value | humanizeDuration }}"}
      - alert: MorayFlowHalted
        expr: max by (flow) (binweave_flow_state{state="halted"}) == 1
        labels: {severity: page}
        annotations: {summary: "Flow {{ $labels.flow }} is halted; binweave moray status says why"}
      - alert: MorayFlowNotRunning
        expr: max by (flow) (binweave_flow_state{state=~"connecting|stopped"}) == 1
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Flow {{ $labels.flow }} has no worker, or cannot reach one of its ends"}
      - alert: MorayFlowBehind
        expr: max by (flow) (binweave_flow_lag_seconds) > 60
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Flow {{ $labels.flow }} is {{ $value | humanizeDuration }} behind"}
      - alert: MorayConflicts
        expr: max by (flow) (increase(binweave_flow_conflicts_total[10m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "Flow {{ $labels.flow }} has logged conflicts"}
