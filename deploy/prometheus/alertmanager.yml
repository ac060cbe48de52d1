# Groups and inhibits gpuvitals's alerts so that one fault is one page. See docs/alerts.md.
# Replace the two webhooks with your own receivers.
route:
  receiver: ticket
  group_by: [instance, severity]
  group_wait: 2m
  group_interval: 10m
  repeat_interval: 24h
  routes:
    # One upgrade or one broken network does this to many machines at once.
    - matchers: ['alertname="GpuDriverMismatch"']
      receiver: page
      group_by: [alertname]
      group_wait: 30s
      repeat_interval: 4h
    - matchers: ['alertname=~"GpuExporterDown|GpuRebootWillBreakDriver|GpuKernelLogUnreadable"']
      group_by: [alertname]

    - matchers: ['severity="critical"']
      receiver: page
      group_by: [instance]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 4h

    # A job on many machines is one notification.
    - matchers: ['app!=""']
      group_by: [alertname, app, user, namespace, job_id]

receivers:
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket

inhibit_rules:
  # A reboot is the remedy for all else on the machine, save bad hardware and what it would break.
  - source_matchers: ['alertname="GpuNeedsReboot"']
    target_matchers:
      - alertname=~"Gpu.*"
      - alertname!~"GpuNeedsReboot|GpuNeedsInspection|GpuRebootWillBreakDriver"
    equal: [job, instance]

  # A card's verdict speaks for its symptoms. The other cards can still raise their own.
  # A card with no UUID yet would be `equal` to every alert about the whole machine.
  - source_matchers: ['alertname=~"GpuNeedsInspection|GpuNeedsReset"', 'uuid!=""']
    target_matchers: ['alertname=~"Gpu.*"', 'alertname!~"GpuNeeds.*"']
    equal: [job, instance, uuid]
  - source_matchers: ['alertname="GpuLost"', 'uuid!=""']
    target_matchers: ['alertname=~"Gpu.*"', 'severity!="critical"']
    equal: [job, instance, uuid]

  # A broken card can take the driver down with it. A verdict can stand for weeks and must not hide
  # a later outage, so the rules themselves leave out the one that came with it.
  - source_matchers: ['alertname=~"GpuLost|GpuXidCritical"']
    target_matchers: ['alertname="GpuNvmlDown"']
    equal: [job, instance]
  - source_matchers: ['alertname=~"GpuNeedsInspection|GpuNeedsReset|GpuLost|GpuXidCritical|GpuNvmlDown"']
    target_matchers: ['alertname="GpuNvmlHangs"']
    equal: [job, instance]

  # For its first quarter of an hour, a fault explains what its switches, peers and tasks report.
  - source_matchers: ['alertname="GpuXidCritical"']
    target_matchers: ['alertname="GpuSwitchFatal"']
    equal: [job, instance]
  - source_matchers: ['alertname=~"GpuXidCritical|GpuSwitchFatal"']
    target_matchers: ['alertname=~"GpuTaskXid|GpuXidWarning|GpuNvlinkErrors"']
    equal: [job, instance]

  - source_matchers: ['alertname="GpuMemoryRunningOut"']
    target_matchers: ['alertname="GpuTaskLeak"']
    equal: [job, instance, kind, task]
  - source_matchers: ['alertname="GpuRepeatedOom"']
    target_matchers: ['alertname="GpuTaskWillNotFit"']
    equal: [job, instance, kind, app]
