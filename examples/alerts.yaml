# Prometheus rules for binweave and Moray. They expect both to be scraped as the job "binweave".
# A rule without "for" fires at the next scrape and evaluation, so give that job a scrape_interval of a few seconds.
groups:
  - name: binweave
    interval: 2s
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
      - alert: BinweaveSubscription
        expr: binweave_alarm{alarm="subscription"} == 1
        labels: {severity: ticket}
        annotations: {summary: "Node {{ $labels.subject }} does not apply the global log, or lags; binweave status says why"}
      - alert: BinweaveNodeStalled
        expr: binweave_subscription_state{state="streaming"} == 0 or binweave_subscription_lag_seconds > 60
        for: 30s
        labels: {severity: page}
        annotations: {summary: "Node {{ $labels.channel }} serves stale data, and can take no handoff; binweave status says why"}
      - alert: BinweaveNodeDiverged
        expr: binweave_alarm{alarm="diverged"} == 1
        labels: {severity: page}
        annotations: {summary: "Node {{ $labels.subject }} holds writes that no other server has"}
      - alert: BinweaveDiskSpace
        expr: binweave_alarm{alarm="disk_space"} == 1
        labels: {severity: page}
        annotations: {summary: "The disk of {{ $labels.instance }} is nearly full"}
      - alert: BinweaveDiskFilling
        expr: predict_linear(binweave_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "At this rate the disk of {{ $labels.instance }} is full within six hours"}
      - alert: BinweaveCertificate
        expr: binweave_alarm{alarm="certificate"} == 1
        labels: {severity: ticket}
        annotations: {summary: "Certificate {{ $labels.subject }} of {{ $labels.instance }} expires within 30 days, or cannot be read"}
      - alert: BinweaveMirrorCutOff
        expr: binweave_alarm{alarm="source"} == 1
        labels: {severity: ticket}
        annotations: {summary: "Nothing new reaches mirror {{ $labels.instance }}; binweave status there says where its chain is broken"}
      - alert: BinweaveAlarm
        expr: binweave_alarm{alarm!~"subscription|diverged|disk_space|certificate|source"} == 1
        for: 1m
        labels: {severity: ticket}
        annotations: {summary: "Alarm {{ $labels.alarm }} {{ $labels.subject }} on {{ $labels.instance }}"}
      - alert: BinweaveReaderBehind
        expr: binweave_reader_lag_seconds > 600
        labels: {severity: ticket}
        annotations: {summary: "Reader {{ $labels.reader }} has not caught up with {{ $labels.instance }} for {{ $value | humanizeDuration }}"}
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
