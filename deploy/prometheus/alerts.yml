# Alerts and recording rules for gpuvitals. docs/runbook.md explains them, and tests/ tests them.
#
# The daemon judges, and these rules read its problems and verdicts. They add only what needs a
# longer past or several machines.
# A critical alert fires on what is recorded above it in its own group, so it never lags.
# A rule's cost is the number of series that each of its steps handles, so it compares before it
# joins, and what several rules need is recorded once. benchmarks/fleet.py measures it.
# Conditions look back over a range where one failed scrape would otherwise end an alert.
# vmalert gives a missing label as nil, so a template writes `or $labels.cluster ""`.
# A rule that joins machines, or reads weeks, must be named in scripts/shard_rules.py.
groups:
  - name: gpuvitals-faults
    rules:
      # The problems that the daemon would notify of, and when each was last seen. They are kept for
      # 15 minutes while scrapes fail or the daemon starts.
      - record: problem:gpuvitals_open:timestamp
        expr: |
          (gpuvitals_problem{severity!="info"} unless gpuvitals_problem_starting) * time()
          or ignoring (severity, drain) (
            problem:gpuvitals_open:timestamp > time() - 900
            unless on (job, instance) (
              gpuvitals_node_ok unless on (job, instance) gpuvitals_nvml_state{state="starting"} == 1
            )
          )

      # Cards that have a verdict, kept through a gap in scraping. The value is the present time.
      - record: uuid_action:gpuvitals_verdict:timestamp
        expr: (last_over_time(gpuvitals_gpu_action{action!="none"}[15m]) == 1) * time()

      # Verdicts that the daemon counts as part of another problem. That problem's alert pages.
      - record: uuid_action:gpuvitals_explained_verdict:timestamp
        expr: |
          uuid_action:gpuvitals_verdict:timestamp
          and on (job, instance) problem:gpuvitals_open:timestamp{problem=~"switch_fatal|gpu_init_failed"}
          unless on (job, instance, gpu) problem:gpuvitals_open:timestamp{problem="gpu_verdict"}

      # A verdict's alert outlasts it by a minute. If it ended in the same evaluation as the alerts
      # that it inhibits, Alertmanager could send those in the instant between.
      - record: uuid_action:gpuvitals_alerting_verdict:timestamp
        expr: |
          last_over_time(uuid_action:gpuvitals_verdict:timestamp[70s])
          unless last_over_time(uuid_action:gpuvitals_explained_verdict:timestamp[70s])

      # When a verdict or a switch's fault last ended on this machine. Events up to then have been
      # dealt with, and must not page a second time once nothing inhibits them.
      - record: instance:gpuvitals_remedy:timestamp
        expr: |
          max by (job, instance) (
            max_over_time(uuid_action:gpuvitals_verdict:timestamp[15m])
            unless on (job, instance, uuid) uuid_action:gpuvitals_verdict:timestamp
            or max_over_time(problem:gpuvitals_open:timestamp{problem="switch_fatal"}[15m]) unless problem:gpuvitals_open:timestamp
          )

      # The event's own time decides: increase() misses a first Xid, and a gap revives no old one.
      - record: uuid_xid:gpuvitals_open_xid:timestamp
        expr: |
          max_over_time(gpuvitals_xid_last_timestamp_seconds[15m]) > time() - 900
          unless
          max_over_time(gpuvitals_xid_last_timestamp_seconds[15m])
            <= on (job, instance) group_left () instance:gpuvitals_remedy:timestamp

      # When each kind of draining problem began on a machine. A recent one counts from its first
      # alert. For one that began while Prometheus was not looking, the daemon gives the time.
      - record: instance_problem:gpuvitals_began:timestamp
        expr: |
          instance_problem:gpuvitals_began:timestamp and on (job, instance, problem) problem:gpuvitals_open:timestamp{drain="true"}
          or min without (severity, drain, gpu, uuid, subject) (
            gpuvitals_problem_start_timestamp_seconds < time() - 600 and problem:gpuvitals_open:timestamp
            or problem:gpuvitals_open:timestamp{drain="true"}
          )

      # The same, with a label for the ten minutes in which it began.
      - record: instance_problem_period:gpuvitals_began:timestamp
        expr: |
          count_values without () ("period", floor(instance_problem:gpuvitals_began:timestamp{problem!="driver_mismatch"} / 600))
          * ignoring (period) group_left () instance_problem:gpuvitals_began:timestamp

      # Five or more machines that got one problem within ten minutes, for as long as five have it.
      # The value is when the first got it. Machines that come a quarter of an hour later are a new event.
      # The last part finds an event that began before or during an outage of Prometheus.
      - record: instance_problem:gpuvitals_shared:timestamp
        expr: |
          (instance_problem:gpuvitals_shared:timestamp and instance_problem:gpuvitals_began:timestamp)
          and on (job, cluster, problem)
          count by (job, cluster, problem) (instance_problem:gpuvitals_shared:timestamp and instance_problem:gpuvitals_began:timestamp) >= 5
          or 0 * (instance_problem:gpuvitals_began:timestamp > time() - 600 unless instance_problem:gpuvitals_shared:timestamp)
          + on (job, cluster, problem) group_left () (
            max by (job, cluster, problem) (instance_problem:gpuvitals_shared:timestamp > time() - 900)
            or floor(min by (job, cluster, problem) (instance_problem:gpuvitals_began:timestamp > time() - 600))
            and count by (job, cluster, problem) (
              instance_problem:gpuvitals_began:timestamp{problem!="driver_mismatch"} > time() - 600
              unless instance_problem:gpuvitals_shared:timestamp
            ) >= 5
          )
          or max without (period) (
            0 * instance_problem_period:gpuvitals_began:timestamp + on (job, cluster, problem, period) group_left () (
              floor(min by (job, cluster, problem, period) (instance_problem_period:gpuvitals_began:timestamp))
              and count by (job, cluster, problem, period) (
                instance_problem_period:gpuvitals_began:timestamp unless ignoring (period) instance_problem:gpuvitals_shared:timestamp
              ) >= 5
            )
          )

      - alert: GpuManyMachines
        expr: count_values by (job, cluster, problem) ("began", last_over_time(instance_problem:gpuvitals_shared:timestamp[3m]))
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $value }} machines have {{ $labels.problem }}:
            {{- range $n, $each := printf "last_over_time(instance_problem:gpuvitals_shared:timestamp{job=%q,cluster=%q,problem=%q}[3m]) == %s" $labels.job (or $labels.cluster "") $labels.problem $labels.began | query | sortByLabel "instance" }}
            {{- if lt $n 100 }}{{ if $n }},{{ end }} {{ .Labels.instance }}{{ else if eq $n 100 }} and more{{ end }}{{ end }}
          description: Look for what they share, such as a switch, a rack's power or an upgrade.
          runbook_url: docs/runbook.md#gpumanymachines

      # It tells Alertmanager which machines' pages the alert above stands for. It outlasts those pages.
      - alert: GpuOneOfMany
        expr: last_over_time(instance_problem:gpuvitals_shared:timestamp[150s])
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} is one of many machines with {{ $labels.problem }}"
          description: See the alert GpuManyMachines.
          runbook_url: docs/runbook.md#gpuoneofmany

      - alert: GpuNeedsInspection
        expr: uuid_action:gpuvitals_alerting_verdict:timestamp{action="inspect_hardware"}
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} needs inspection:
            {{- range printf "last_over_time(gpuvitals_gpu_action_reason{instance=%q,uuid=%q}[20m])" $labels.instance $labels.uuid | query | sortByLabel "reason" }}
            {{ .Labels.reason }}{{ end }}
          description: Take the card out of service. Once it is checked or replaced, run `gpuvitals ack`.
          runbook_url: docs/runbook.md#gpuneedsinspection
          # The tasks and holders of the last five minutes, since a fault ends them. Without a card, the machine's.
          tasks: &tasks >-
            {{ $on := printf "{job=%q,instance=%q,uuid=~%q}[5m]" $labels.job $labels.instance (or $labels.uuid ".+") }}
            {{- $ran := printf "last_over_time(gpuvitals_task_info%s) and on (uuid, kind, task) last_over_time(gpuvitals_task_memory_bytes%s)" $on $on }}
            {{- range $n, $each := printf "group by (task, user, namespace) (%s or on (task) last_over_time(gpuvitals_gpu_allocated%s))" $ran $on | query | sortByLabel "task" }}
            {{- if $n }}, {{ end }}{{ .Labels.task }}{{ with or .Labels.namespace .Labels.user }} ({{ . }}){{ end }}{{ end }}

      # One alert a machine, since one card's fault often makes the driver ask it of every card.
      - alert: GpuNeedsReboot
        expr: count without (gpu, uuid) (uuid_action:gpuvitals_alerting_verdict:timestamp{action="reboot"})
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} needs a reboot:
            {{- range $n, $card := printf "last_over_time(gpuvitals_gpu_action_reason{instance=%q}[20m])" $labels.instance | query | sortByLabel "reason" | sortByLabel "gpu" }}{{ if $n }},{{ end }}
            GPU {{ $card.Labels.gpu }} {{ $card.Labels.reason }}{{ end }}
          description: Drain the machine and reboot it. If a card is missing afterwards, cut the power once.
          runbook_url: docs/runbook.md#gpuneedsreboot
          tasks: *tasks

      - alert: GpuNeedsReset
        expr: uuid_action:gpuvitals_alerting_verdict:timestamp{action="reset_gpu"}
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} needs a reset:
            {{- range printf "last_over_time(gpuvitals_gpu_action_reason{instance=%q,uuid=%q}[20m])" $labels.instance $labels.uuid | query | sortByLabel "reason" }}
            {{ .Labels.reason }}{{ end }}
          description: Stop the card's tasks, then run `gpuvitals reset {{ $labels.gpu }}` as root.
          runbook_url: docs/runbook.md#gpuneedsreset
          tasks: *tasks

      - alert: GpuLost
        expr: |
          last_over_time(gpuvitals_gpu_up[2m]) == 0
          unless on (job, instance) last_over_time(gpuvitals_nvml_state{state="paused"}[2m]) == 1
          unless on (job, instance, gpu) problem:gpuvitals_open:timestamp{problem="gpu_init_failed"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} no longer answers
          description: Drain the machine. `gpuvitals status` says whether the card hangs or has left the bus.
          runbook_url: docs/runbook.md#gpulost
          tasks: *tasks

      - alert: GpuXidCritical
        expr: |
          uuid_xid:gpuvitals_open_xid:timestamp{action=~"reset_gpu|reboot|inspect_hardware"}
          unless on (job, instance, uuid) uuid_action:gpuvitals_explained_verdict:timestamp
        labels:
          severity: critical
        annotations:
          summary: >-
            Xid {{ $labels.xid }} on {{ with $labels.gpu }}GPU {{ . }}{{ else }}an unknown card{{ end }}
            of {{ $labels.instance }}
          description: >-
            {{ if eq $labels.action "reboot" }}Drain the machine and reboot it.
            {{- else if eq $labels.action "reset_gpu" }}Stop the card's tasks and run `gpuvitals reset`.
            {{- else }}Take the card out of service and inspect it.{{ end }}
            `gpuvitals status` explains the code.
          runbook_url: docs/runbook.md#gpuxidcritical
          tasks: *tasks

      - alert: GpuSwitchFatal
        expr: |
          problem:gpuvitals_open:timestamp{problem="switch_fatal"}
            * on (job, instance) group_left (sxid, fatal)
            topk by (job, instance) (1, last_over_time(gpuvitals_sxid_last_timestamp_seconds{fatal="true"}[20m]))
          or on (job, instance) problem:gpuvitals_open:timestamp{problem="switch_fatal"}
        labels:
          severity: critical
        annotations:
          summary: >-
            An NVSwitch of {{ $labels.instance }} has failed
            {{- with $labels.sxid }}: SXid {{ . }}{{ end }}
          description: Jobs that span cards will hang or fail. Drain the machine and reboot it.
          runbook_url: docs/runbook.md#gpuswitchfatal
          tasks: *tasks

      - alert: GpuInitFailed
        expr: problem:gpuvitals_open:timestamp{problem="gpu_init_failed"}
        labels:
          severity: critical
        annotations:
          summary: The driver could not start GPU {{ or $labels.gpu $labels.subject }} on {{ $labels.instance }}
          description: Power the machine off and on. `gpuvitals status` has the driver's message.
          runbook_url: docs/runbook.md#gpuinitfailed
          tasks: *tasks

      - alert: GpuMissing
        expr: problem:gpuvitals_open:timestamp{problem="gpu_missing"}
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has fewer GPUs than expected"
          description: Power the machine off and on. If a card was removed on purpose, run `gpuvitals ack BUS_ID`.
          runbook_url: docs/runbook.md#gpumissing
          tasks: *tasks

      - alert: GpuFabricFailed
        expr: problem:gpuvitals_open:timestamp{problem="fabric_failed"}
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if eq $labels.subject "imex" }}The IMEX domain{{ else }}The NVLink fabric{{ end }} has failed
            {{- with $labels.gpu }} for GPU {{ . }}{{ end }} on {{ $labels.instance }}
          description: Jobs that span cards cannot run. `gpuvitals status` says which service to restart.
          runbook_url: docs/runbook.md#gpufabricfailed
          tasks: *tasks

      - alert: GpuNvlinkDown
        expr: problem:gpuvitals_open:timestamp{problem="nvlink_down"}
        labels:
          severity: critical
        annotations:
          summary: NVLinks are down on {{ or $labels.subject (print "GPU " $labels.gpu) }} of {{ $labels.instance }}
          description: Run `gpuvitals reset` for the cards, or reboot. If the links stay down, have the board or the bridge inspected.
          runbook_url: docs/runbook.md#gpunvlinkdown
          tasks: *tasks

      # While a flapping port is down, the daemon shows port_down. That must be no new page.
      - alert: GpuPortFlapping
        expr: |
          problem:gpuvitals_open:timestamp{problem="port_flapping"}
          or last_over_time(problem:gpuvitals_open:timestamp{problem="port_flapping"}[12h])
            and on (job, instance, subject) problem:gpuvitals_open:timestamp{problem="port_down"}
        labels:
          severity: critical
        annotations:
          summary: Port {{ $labels.subject }} on {{ $labels.instance }} keeps losing its link
          description: Reseat or replace the cable and the transceivers. Then run `gpuvitals ack {{ $labels.subject }}`.
          runbook_url: docs/runbook.md#gpuportflapping
          tasks: *tasks

      - alert: GpuPortDown
        expr: |
          problem:gpuvitals_open:timestamp{problem="port_down", severity="critical"}
          unless on (job, instance, subject) last_over_time(problem:gpuvitals_open:timestamp{problem="port_flapping"}[12h])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.subject }}Port {{ . }}{{ else }}An expected port{{ end }} on {{ $labels.instance }} is down"
          description: Jobs that span machines will fail. Check the cable, the switch's port and the subnet manager.
          runbook_url: docs/runbook.md#gpuportdown
          tasks: *tasks

      - alert: GpuXidWarning
        expr: uuid_xid:gpuvitals_open_xid:timestamp{cause=~"hardware|driver|unknown", action=~"restart_app|unknown"}
        labels:
          severity: warning
        annotations:
          summary: >-
            Xid {{ $labels.xid }} on {{ with $labels.gpu }}GPU {{ . }}{{ else }}an unknown card{{ end }}
            of {{ $labels.instance }}, cause {{ $labels.cause }}
          description: Restart the task that it hit, and watch the card. `gpuvitals status` has the message.
          runbook_url: docs/runbook.md#gpuxidwarning
          tasks: *tasks

      # A task's own Xids. Those of a failing card or driver also name a task, which is a bystander.
      - record: task_xid:gpuvitals_own_xid:timestamp
        expr: |
          max_over_time(gpuvitals_task_xid_last_timestamp_seconds[5m]) > time() - 300
          unless on (job, instance, uuid, xid) (
            uuid_xid:gpuvitals_open_xid:timestamp{cause!~"app|mixed"}
            or uuid_xid:gpuvitals_open_xid:timestamp{action=~"reset_gpu|reboot|inspect_hardware"}
          )
          unless
          max_over_time(gpuvitals_task_xid_last_timestamp_seconds[5m])
            <= on (job, instance) group_left () instance:gpuvitals_remedy:timestamp

      - alert: GpuTaskXid
        expr: |
          group without (gpu, uuid, mig_instance, xid) (
            (last_over_time(gpuvitals_task_info[5m]) and on (job, instance, kind, task) task_xid:gpuvitals_own_xid:timestamp)
            or on (job, instance, kind, task) task_xid:gpuvitals_own_xid:timestamp
          )
        labels:
          severity: info
        annotations:
          summary: >-
            Task {{ $labels.task }} on {{ $labels.instance }} raised
            {{- range $n, $xid := printf "task_xid:gpuvitals_own_xid:timestamp{instance=%q,task=%q}" $labels.instance $labels.task | query | sortByLabel "xid" | sortByLabel "gpu" }}{{ if $n }},{{ end }}
            Xid {{ $xid.Labels.xid }} on GPU {{ $xid.Labels.gpu }}{{ end }}
          description: This is most likely an error in the program, and the card needs nothing. Tell the task's owner.
          runbook_url: docs/runbook.md#gputaskxid

  - name: gpuvitals-machines
    rules:
      # `up` of the targets that are gpuvitals, whatever their job is called. The rule reads its own
      # past, so a target that has answered once is known for as long as Prometheus lists it.
      # The exporter's own pod, which no relabelling can take from `up`, must not pass for a task's.
      - record: instance:gpuvitals:up
        expr: |
          max without (namespace, pod, container) (
            up and on (job, instance) (
              gpuvitals_nvml_up or up{job=~".*gpuvitals.*"} or last_over_time(instance:gpuvitals:up[1h])
            )
          )

      - record: instance_name:gpuvitals_cards:count
        expr: count by (job, instance, name) (gpuvitals_gpu_info)

      # Machines with no sign of an NVIDIA card, on which a missing driver is no fault.
      - record: instance:gpuvitals_cardless:info
        expr: |
          group by (job, instance) (max_over_time(gpuvitals_nvml_state{state=~"no_library|no_driver|no_cards"}[5m]) == 1)
          unless on (job, instance) last_over_time(instance_name:gpuvitals_cards:count[6h])
          unless on (job, instance) last_over_time(gpuvitals_check_failed{check="gpu_present"}[5m]) == 0

      # A card that fails can take the driver with it, and its verdict has paged for both. That holds
      # for an outage which begins while the verdict is new, not for one while it awaits repair.
      - record: instance:gpuvitals_fallout:info
        expr: |
          group by (job, instance) (
            uuid_action:gpuvitals_verdict:timestamp unless uuid_action:gpuvitals_verdict:timestamp offset 15m
            or (
              uuid_action:gpuvitals_verdict:timestamp
              and on (job, instance) last_over_time(instance:gpuvitals_fallout:info[70s])
              unless on (job, instance) gpuvitals_nvml_up == 1
            )
          )
          unless on (job, instance) gpuvitals_nvml_state{state=~"no_library|no_driver|no_permission"} == 1

      # A card that is left to sleep also reads as paused, but with no end, and hides no mismatch.
      - alert: GpuDriverMismatch
        expr: |
          last_over_time(gpuvitals_driver_mismatch[5m]) == 1
          unless on (job, instance) (
            last_over_time(gpuvitals_nvml_state{state="paused"}[5m]) == 1
            unless on (job, instance) (
              last_over_time(gpuvitals_gpu_asleep[5m])
              unless on (job, instance) last_over_time(gpuvitals_paused_until_timestamp_seconds[5m])
            )
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            New GPU programs fail on {{ $labels.instance }}: module and libraries differ
            {{- range printf "gpuvitals_driver_info{instance=%q}" $labels.instance | query }}
            ({{ .Labels.module_version }} and {{ .Labels.library_version }}){{ end }}
          description: Running tasks go on. Let them finish, then reboot. `gpuvitals doctor` gives the fix for this machine.
          runbook_url: docs/runbook.md#gpudrivermismatch

      - alert: GpuNvmlDown
        expr: |
          last_over_time(gpuvitals_nvml_up[2m]) == 0
          unless on (job, instance) (
            last_over_time(gpuvitals_nvml_state{state="paused"}[5m]) == 1
            or last_over_time(gpuvitals_driver_mismatch[5m]) == 1
            or instance:gpuvitals_cardless:info
            or instance:gpuvitals_fallout:info
            or last_over_time(gpuvitals_problem_starting{problem=~"no_driver|nvml_hung|gpu_missing|monitor_blind"}[70s])
            or problem:gpuvitals_open:timestamp{problem=~"gpu_missing|gpu_init_failed"}
              unless on (job, instance) problem:gpuvitals_open:timestamp{problem=~"no_driver|nvml_hung"}
          )
        for: 90s
        labels:
          severity: critical
        annotations:
          summary: >-
            The driver on {{ $labels.instance }} does not answer
            {{- range printf "gpuvitals_nvml_state{instance=%q} == 1" $labels.instance | query }}: {{ .Labels.state }}{{ end }}
          description: Run `gpuvitals doctor` there. A driver that stays hung needs a reboot.
          runbook_url: docs/runbook.md#gpunvmldown

      - alert: GpuDrainHeldBack
        expr: last_over_time(gpuvitals_drain_held_back{reason="share"}[2m])
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has a problem and still gets jobs, because that problem has drained too many nodes"
          description: Look for one cause, or a mistake of gpuvitals. If the problem is real, drain the other nodes by hand.
          runbook_url: docs/runbook.md#gpudrainheldback

      - alert: GpuNvmlHangs
        expr: |
          changes(gpuvitals_nvml_state{state="hung"}[30m]) >= 5
          unless on (job, instance) last_over_time(gpuvitals_problem_starting{problem="nvml_hung"}[30m])
        labels:
          severity: warning
        annotations:
          summary: The driver on {{ $labels.instance }} has hung three times or more in half an hour
          description: It recovers each time, but tasks may stall. Look for Xids in `gpuvitals status`, and plan a reboot.
          runbook_url: docs/runbook.md#gpunvmlhangs

      - alert: GpuDriverReset
        expr: problem:gpuvitals_open:timestamp{problem="driver_reset"}
        labels:
          severity: warning
        annotations:
          summary: The driver on {{ $labels.instance }} was reset or logged an error{{ with $labels.gpu }} on GPU {{ . }}{{ end }}
          description: Tasks on the card may have failed. `gpuvitals status` has the message from Windows.
          runbook_url: docs/runbook.md#gpudriverreset
          tasks: *tasks

      - alert: GpuKernelFault
        expr: problem:gpuvitals_open:timestamp{problem="kernel_fault"}
        labels:
          severity: warning
        annotations:
          summary: The kernel on {{ $labels.instance }} has logged a {{ $labels.subject }} event
          description: Tasks may fail or hang. `gpuvitals status` has the message and the advice.
          runbook_url: docs/runbook.md#gpukernelfault
          tasks: *tasks

      - alert: GpuCheckFailed
        expr: problem:gpuvitals_open:timestamp{problem="check_failed"} unless on (job, instance) instance:gpuvitals_cardless:info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The check {{ $labels.subject }} fails on {{ $labels.instance }}
          description: GPU programs may fail to start. `gpuvitals doctor` gives the fix.
          runbook_url: docs/runbook.md#gpucheckfailed

      - alert: GpuRebootWillBreakDriver
        expr: last_over_time(gpuvitals_check_warning{check="reboot_pending"}[5m]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} will have no working driver after its next reboot"
          description: Do not reboot it yet. `gpuvitals doctor` says which module to build or install first.
          runbook_url: docs/runbook.md#gpurebootwillbreakdriver

      - alert: GpuKernelLogUnreadable
        expr: |
          max without (source) (max_over_time(gpuvitals_kernel_log_up[2m])) == 0
          unless on (job, instance) instance:gpuvitals_cardless:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: gpuvitals cannot read the kernel log on {{ $labels.instance }}
          description: Faults may go unseen, and Xids name no task. Give it CAP_SYSLOG and /dev/kmsg, or the journal.
          runbook_url: docs/runbook.md#gpukernellogunreadable

      - alert: GpuMonitorBlind
        expr: |
          problem:gpuvitals_open:timestamp{problem="monitor_blind", subject!~"nvml|kernel_log"}
          unless on (job, instance) instance:gpuvitals_cardless:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "gpuvitals cannot see all of {{ $labels.instance }}: {{ $labels.subject }}"
          description: Faults may go unseen. `gpuvitals status` says what is missing.
          runbook_url: docs/runbook.md#gpumonitorblind

      - alert: GpuStateNotSaved
        expr: max_over_time(gpuvitals_store_up[2m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: gpuvitals cannot save its state on {{ $labels.instance }}
          description: A restart would forget verdicts and counts. Check the state folder's disk and permissions.
          runbook_url: docs/runbook.md#gpustatenotsaved

      - alert: GpuStateLost
        expr: problem:gpuvitals_open:timestamp{problem="store_damaged"}
        labels:
          severity: warning
        annotations:
          summary: The database of gpuvitals on {{ $labels.instance }} is damaged or cannot be read
          description: "`gpuvitals status` says what is lost. Without its verdicts, the node drains until `gpuvitals ack database`."
          runbook_url: docs/runbook.md#gpustatelost

      - alert: GpuExporterDown
        expr: instance:gpuvitals:up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: gpuvitals on {{ $labels.instance }} does not answer
          description: Its cards are not watched. Check that the machine is up, then the service and its log.
          runbook_url: docs/runbook.md#gpuexporterdown

  - name: gpuvitals-cards
    rules:
      - alert: GpuEccUncorrected
        expr: |
          label_replace(
            group without (reason) (last_over_time(gpuvitals_gpu_action_reason{reason="uncorrectable_ecc"}[2m]))
            and on (job, instance, uuid) problem:gpuvitals_open:timestamp{problem="gpu_verdict"},
            "type", "uncorrected", "", ""
          )
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} had an uncorrectable memory error
          description: Distrust the results of its tasks. `gpuvitals status` says whether it needs a reset.
          runbook_url: docs/runbook.md#gpueccuncorrected
          tasks: *tasks

      - alert: GpuEccCorrectedHigh
        expr: |
          label_replace(
            group without (reason) (last_over_time(gpuvitals_gpu_warning{reason="corrected_ecc"}[2m])),
            "type", "corrected", "", ""
          )
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} keeps correcting memory errors
          description: No data is lost so far. Run `gpuvitals test --duration 10m` when the card is free, and replace the card if it goes on.
          runbook_url: docs/runbook.md#gpuecccorrectedhigh
          tasks: *tasks

      - alert: GpuRowRemapPending
        expr: last_over_time(gpuvitals_gpu_warning{reason=~"row_remap_pending|retired_pages_pending"}[2m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has bad memory that waits to be taken out of use
          description: Run `gpuvitals reset` when the card's tasks have finished.
          runbook_url: docs/runbook.md#gpurowremappending
          tasks: *tasks

      - alert: GpuSuspect
        expr: last_over_time(gpuvitals_gpu_warning{reason!~"row_remap_pending|retired_pages_pending|corrected_ecc"}[2m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} shows a sign of trouble: {{ $labels.reason }}"
          description: "`gpuvitals status` has the evidence. Test the card when it is free."
          runbook_url: docs/runbook.md#gpususpect
          tasks: *tasks

      - alert: GpuThermalThrottling
        expr: problem:gpuvitals_open:timestamp{problem="gpu_throttled", subject="heat"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is slowed down by heat
          description: Check fans, dust, airflow and the room's temperature.
          runbook_url: docs/runbook.md#gputhermalthrottling
          tasks: *tasks

      - alert: GpuPowerBrake
        expr: problem:gpuvitals_open:timestamp{problem="gpu_throttled", subject="power_brake"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.gpu }}GPU {{ . }} on {{ $labels.instance }} is{{ else }}Several GPUs on {{ $labels.instance }} are{{ end }}
            slowed down by the machine's power brake
          description: Check the power supplies, their feeds and the card's cables.
          runbook_url: docs/runbook.md#gpupowerbrake
          tasks: *tasks

      - alert: GpuSlow
        expr: problem:gpuvitals_open:timestamp{problem="gpu_slow"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} runs at a fraction of its clock
          description: "`gpuvitals status` names the likely cause: a clock lock, or a stuck power sensor."
          runbook_url: docs/runbook.md#gpuslow
          tasks: *tasks

      - alert: GpuDiffers
        expr: problem:gpuvitals_open:timestamp{problem="gpu_differs"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} differs from the other cards of its model
          description: "`gpuvitals status` names the setting: the power limit, a clock or the ECC mode."
          runbook_url: docs/runbook.md#gpudiffers
          tasks: *tasks

      - alert: GpuOrphanedMemory
        expr: problem:gpuvitals_open:timestamp{problem="orphaned_memory"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has memory that no process holds
          description: The next job gets less memory. End what `fuser -v /dev/nvidia*` lists, or run `gpuvitals reset`.
          runbook_url: docs/runbook.md#gpuorphanedmemory
          tasks: *tasks

      - alert: GpuNvlinkErrors
        # A few replays are routine on a sound link. A recovery means that the link went down.
        expr: |
          group without (type) (
            delta(gpuvitals_nvlink_errors_total{type="recovery"}[10m]) > 0
            or delta(gpuvitals_nvlink_errors_total{type!="recovery"}[10m]) > 100
          )
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has NVLink errors
          description: Jobs that span cards may slow down or fail. `nvidia-smi nvlink -e` shows which link.
          runbook_url: docs/runbook.md#gpunvlinkerrors
          tasks: *tasks

  - name: gpuvitals-host
    rules:
      - alert: GpuPcieDegraded
        expr: problem:gpuvitals_open:timestamp{problem="pcie_degraded"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The PCIe link at {{ $labels.subject }}{{ with $labels.gpu }}, above GPU {{ . }},{{ end }} on {{ $labels.instance }}
            is narrow or slow, or has errors
          description: Reseat the device and its riser. To accept the link as it is, run `gpuvitals ack {{ $labels.subject }}`.
          runbook_url: docs/runbook.md#gpupciedegraded
          tasks: *tasks

      - alert: GpuPortSlow
        expr: problem:gpuvitals_open:timestamp{problem="port_slow"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Port {{ $labels.subject }} on {{ $labels.instance }} runs below its usual rate
          description: Reseat the cable, and check the switch's port.
          runbook_url: docs/runbook.md#gpuportslow
          tasks: *tasks

      - alert: GpuPortErrors
        expr: problem:gpuvitals_open:timestamp{problem="port_errors"}
        labels:
          severity: warning
        annotations:
          summary: Port {{ $labels.subject }} on {{ $labels.instance }} has errors
          description: Clean or replace the cable and the transceivers. `gpuvitals status` names the counters.
          runbook_url: docs/runbook.md#gpuporterrors
          tasks: *tasks

      - alert: GpuNicError
        expr: problem:gpuvitals_open:timestamp{problem="nic_error"}
        labels:
          severity: warning
        annotations:
          summary: The network adapter at {{ $labels.subject }} on {{ $labels.instance }} has logged a fault
          description: Jobs that span machines may fail. `gpuvitals status` has the message.
          runbook_url: docs/runbook.md#gpunicerror
          tasks: *tasks

      - alert: GpuHostMemoryErrors
        expr: problem:gpuvitals_open:timestamp{problem="host_memory_errors"}
        labels:
          severity: warning
        annotations:
          summary: The host memory of {{ $labels.instance }} has errors
          description: Find the module with `ras-mc-ctl --error-count`, and have it replaced.
          runbook_url: docs/runbook.md#gpuhostmemoryerrors
          tasks: *tasks

  # Each condition is recorded per card, with the task's owner. Its alert drops the card's labels,
  # so that a job on eight cards is one alert, and names the cards in its summary.
  - name: gpuvitals-tasks
    rules:
      - record: task:gpuvitals_phase:leak
        expr: group without (phase) (gpuvitals_task_phase{phase="leak"} == 1)

      - record: task:gpuvitals_fits:no
        expr: group without () (gpuvitals_task_fits == 0)

      - record: task:gpuvitals_activity:stalled
        expr: group without (state) (gpuvitals_task_activity{state="stalled"} == 1)

      - record: task:gpuvitals_activity:idle
        expr: group without (state) (gpuvitals_task_activity{state="idle"} == 1)

      # The problems of tasks, with the label by which they join the tasks' series.
      - record: task:gpuvitals_problem:info
        expr: label_replace(gpuvitals_problem{problem=~"task_.+|gpu_allocated_idle"}, "task", "$1", "subject", "(.*)")

      # All cards of the jobs that leave some of their cards unused.
      - record: task:gpuvitals_underused_allocation:info
        expr: gpuvitals_gpu_allocated and on (job, instance, task) task:gpuvitals_problem:info{problem="gpu_allocated_idle"}

      # The tasks' memory on the cards that the rules below ask about, so that all tasks are read once.
      - record: task:gpuvitals_notable_memory:bytes
        expr: |
          gpuvitals_task_memory_bytes and on (job, instance, uuid) (
            task:gpuvitals_activity:idle or task:gpuvitals_underused_allocation:info or gpuvitals_memory_os_managed
          )

      - record: task:gpuvitals_idle_memory:bytes
        expr: task:gpuvitals_notable_memory:bytes and task:gpuvitals_activity:idle

      - record: task:gpuvitals_troubled:info
        expr: |
          task:gpuvitals_phase:leak or task:gpuvitals_fits:no or task:gpuvitals_activity:stalled
          or group without () (task:gpuvitals_idle_memory:bytes)

      - record: task:gpuvitals_inactive:seconds
        expr: gpuvitals_task_inactive_seconds > 0

      # The few tasks that the rules below can name, so that each of them need not read all tasks.
      - record: task:gpuvitals_notable:info
        expr: |
          gpuvitals_task_info and on (job, instance, task) (
            task:gpuvitals_troubled:info or task:gpuvitals_inactive:seconds or task:gpuvitals_problem:info
          )

      # The owners of the troubled tasks. A task whose owner a site has dropped still alerts.
      - record: task:gpuvitals_watched:info
        expr: |
          task:gpuvitals_notable:info and on (job, instance, uuid, mig_instance, kind, task) task:gpuvitals_troubled:info
          or on (job, instance, uuid, mig_instance, kind, task) task:gpuvitals_troubled:info

      - record: uuid:gpuvitals_memory_exhaustion:seconds
        expr: gpuvitals_memory_exhaustion_seconds or gpuvitals_mig_memory_exhaustion_seconds

      # A leak that will not fill the card within 12 hours is only information.
      - record: task:gpuvitals_leaking:info
        expr: |
          task:gpuvitals_watched:info
          and on (job, instance, uuid, mig_instance, kind, task) task:gpuvitals_phase:leak
          and on (job, instance, task) task:gpuvitals_problem:info{problem="task_leak", severity!="info"}
          unless on (job, instance, kind, task) gpuvitals_task_desktop

      - alert: GpuTaskLeak
        expr: group without (gpu, uuid, mig_instance) (last_over_time(task:gpuvitals_leaking:info[2m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Task {{ $labels.task }} on {{ $labels.instance }} leaks memory on GPU
            {{- range printf "group by (gpu) (task:gpuvitals_leaking:info{instance=%q,task=%q})" $labels.instance $labels.task | query | sortByLabel "gpu" }}
            {{ .Labels.gpu }}{{ end }}
          description: Tell its owner, and restart it from a checkpoint before the card is full.
          runbook_url: docs/runbook.md#gputaskleak

      # The second half is a card that fills while no visible task leaks. It keeps the card's labels.
      - record: task:gpuvitals_running_out:info
        expr: |
          (
            task:gpuvitals_leaking:info
            and on (job, instance, uuid, mig_instance) uuid:gpuvitals_memory_exhaustion:seconds < 1800
          ) or (
            (uuid:gpuvitals_memory_exhaustion:seconds < bool 1800) == 1
            unless on (job, instance, uuid) task:gpuvitals_phase:leak
          )

      - alert: GpuMemoryRunningOut
        expr: group without (gpu, uuid, mig_instance) (last_over_time(task:gpuvitals_running_out:info[2m]))
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.task }}Task {{ . }}{{ else }}An unknown task{{ end }} on {{ $labels.instance }} will fill GPU
            {{- range printf "group by (gpu) (task:gpuvitals_running_out:info{instance=%q,task=%q})" $labels.instance $labels.task | query | sortByLabel "gpu" }}
            {{ .Labels.gpu }}{{ end }} within half an hour
          description: Have it save its work and restart it now. Other tasks on the card may fail with it.
          runbook_url: docs/runbook.md#gpumemoryrunningout

      - record: task:gpuvitals_unfit:info
        expr: task:gpuvitals_watched:info and on (job, instance, uuid, mig_instance, kind, task) task:gpuvitals_fits:no

      - alert: GpuTaskWillNotFit
        expr: group without (gpu, uuid, mig_instance) (last_over_time(task:gpuvitals_unfit:info[2m]))
        labels:
          severity: warning
        annotations:
          summary: >-
            Task {{ $labels.task }} on {{ $labels.instance }} needs more memory than is left on GPU
            {{- range printf "group by (gpu) (task:gpuvitals_unfit:info{instance=%q,task=%q})" $labels.instance $labels.task | query | sortByLabel "gpu" }}
            {{ .Labels.gpu }}{{ end }}
          description: Run fewer tasks at once, or turn {{ $labels.app }} off for this card. `gpuvitals tasks` says how many fit.
          runbook_url: docs/runbook.md#gputaskwillnotfit

      # An app's counter is born with its first death, which increase() would not count.
      - record: uuid_app:gpuvitals_suspected_ooms:increase1h
        expr: |
          (
            last_over_time(gpuvitals_app_suspected_ooms_total[5m])
            unless last_over_time(gpuvitals_app_suspected_ooms_total[5m] offset 1h)
            and on (job, instance) gpuvitals_nvml_up offset 1h == 1
          ) > 0
          or last_over_time(gpuvitals_app_suspected_ooms_total[5m]) - min_over_time(gpuvitals_app_suspected_ooms_total[1h]) > 0

      - alert: GpuRepeatedOom
        expr: sum without (gpu, uuid, mig_instance) (uuid_app:gpuvitals_suspected_ooms:increase1h) >= 2
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value }} tasks of {{ $labels.app }} on {{ $labels.instance }} seem to have run out of memory within an hour, on GPU
            {{- range printf "group by (gpu) (uuid_app:gpuvitals_suspected_ooms:increase1h{instance=%q,app=%q})" $labels.instance $labels.app | query | sortByLabel "gpu" }}
            {{ .Labels.gpu }}{{ end }}
          description: Run fewer at once, or give the app a larger card. `gpuvitals tasks` says what it needs.
          runbook_url: docs/runbook.md#gpurepeatedoom

      - record: task:gpuvitals_idle_holder:info
        expr: |
          task:gpuvitals_watched:info
          and on (job, instance, uuid, mig_instance, kind, task) task:gpuvitals_idle_memory:bytes
          and on (job, instance, task) task:gpuvitals_problem:info{problem="task_idle"}

      # The next two are for sites' own queries. No rule here reads them.
      - record: uuid:gpuvitals_idle_memory:bytes
        expr: sum by (job, instance, gpu, uuid, mig_instance) (task:gpuvitals_idle_memory:bytes)

      - record: task:gpuvitals_idle_since:timestamp
        expr: |
          time() - min without (gpu, uuid, mig_instance) (task:gpuvitals_inactive:seconds and task:gpuvitals_idle_memory:bytes)

      # The load of the few cards whose memory belongs to processes that the daemon cannot see.
      - record: uuid:gpuvitals_hidden_load:ratio
        expr: |
          (gpuvitals_encoder_utilization_ratio > 0 or gpuvitals_decoder_utilization_ratio > 0 or gpuvitals_utilization_ratio)
          and gpuvitals_memory_unattributed_bytes > 2^30
          unless on (job, instance, uuid) gpuvitals_problem{problem="orphaned_memory"}

      # With `for: 2h`, every idle task would be a pending alert, whose summary Prometheus writes
      # anew at each evaluation. The second half keeps the card's labels.
      - record: task:gpuvitals_long_idle:info
        expr: |
          task:gpuvitals_idle_holder:info and on (job, instance, uuid, mig_instance, kind, task) (
            task:gpuvitals_idle_memory:bytes > 2^30 and task:gpuvitals_inactive:seconds >= 7200
          )
          or uuid:gpuvitals_hidden_load:ratio
            and uuid:gpuvitals_hidden_load:ratio offset 2h
            and max_over_time(uuid:gpuvitals_hidden_load:ratio[2h]) < 0.02

      - alert: GpuIdleMemoryHeld
        expr: group without (gpu, uuid, mig_instance) (last_over_time(task:gpuvitals_long_idle:info[2m]))
        labels:
          severity: info
        annotations:
          summary: >-
            {{ with $labels.task }}Task {{ . }}{{ else }}An unknown task{{ end }} on {{ $labels.instance }} has held memory for hours on idle GPU
            {{- range printf "group by (gpu) (task:gpuvitals_long_idle:info{instance=%q,task=%q})" $labels.instance $labels.task | query | sortByLabel "gpu" }}
            {{ .Labels.gpu }}{{ end }}
          description: Ask its owner whether it is stuck or forgotten.
          runbook_url: docs/runbook.md#gpuidlememoryheld

      - record: task:gpuvitals_unused_allocation:info
        expr: |
          task:gpuvitals_underused_allocation:info
          unless on (job, instance, uuid, task) task:gpuvitals_notable_memory:bytes{mig_instance=""}

      - alert: GpuAllocationIdle
        expr: group without (gpu, uuid) (last_over_time(task:gpuvitals_unused_allocation:info[2m]))
        labels:
          severity: info
        annotations:
          summary: >-
            Task {{ $labels.task }} on {{ $labels.instance }} holds and does not use GPU
            {{- range printf "task:gpuvitals_unused_allocation:info{instance=%q,task=%q}" $labels.instance $labels.task | query | sortByLabel "gpu" }}
            {{ .Labels.gpu }}{{ end }}
          description: End the job, or ask for fewer cards next time.
          runbook_url: docs/runbook.md#gpuallocationidle

      - record: task:gpuvitals_stopped_working:info
        expr: |
          group without (gpu, uuid, mig_instance) (
            task:gpuvitals_notable:info and on (job, instance, task) task:gpuvitals_problem:info{problem="task_stopped_working"}
          )

      - alert: GpuJobStoppedWorking
        expr: last_over_time(task:gpuvitals_stopped_working:info[70s])
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.task }} has stopped working on {{ $labels.instance }}
          description: It has used no card, CPU or disk for ten minutes, so a deadlock is likely.
          runbook_url: docs/runbook.md#gpujobstoppedworking

      - record: task:gpuvitals_straggling:info
        expr: task:gpuvitals_notable:info and on (job, instance, uuid, task) task:gpuvitals_problem:info{problem="task_straggler"}

      - alert: GpuJobStraggler
        expr: last_over_time(task:gpuvitals_straggling:info[2m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.task }} is held back by GPU {{ $labels.gpu }} on {{ $labels.instance }}
          description: The job's other cards wait for this one. `gpuvitals status` says why it is slow.
          runbook_url: docs/runbook.md#gpujobstraggler

      - record: task:gpuvitals_stalled:info
        expr: |
          task:gpuvitals_watched:info
          and on (job, instance, uuid, mig_instance, kind, task) task:gpuvitals_activity:stalled
          and on (job, instance) task:gpuvitals_problem:info{problem="task_stalled"}

      # The tasks that run nothing, and for how long. Their state may still be `working`. So is that
      # of a rank that has only begun to wait, but its card is busy.
      - record: task:gpuvitals_resting:seconds
        expr: |
          (
            task:gpuvitals_inactive:seconds
            unless task:gpuvitals_activity:stalled
            unless on (job, instance, uuid, mig_instance) gpuvitals_utilization_ratio > 0.99
            unless on (job, instance, uuid, mig_instance) gpuvitals_mig_engine_active_ratio > 0.99
          )
          * on (job, instance, uuid, mig_instance, kind, task) group_right () task:gpuvitals_notable:info

      # Those of a stalled job. No daemon can name them all: such a rank's machine may have no stalled one.
      - record: task:gpuvitals_late_rank:seconds
        expr: |
          task:gpuvitals_resting:seconds and on (job, cluster, kind, job_id) task:gpuvitals_stalled:info{job_id!=""}
          or task:gpuvitals_resting:seconds and on (job, instance, kind, task) task:gpuvitals_stalled:info

      # A batch job is one row, with no machine. Any other job is the task that the daemon names.
      - record: task:gpuvitals_stalled_job:info
        expr: |
          group by (job, cluster, kind, task, job_id, job_name, user, account) (task:gpuvitals_stalled:info{job_id!=""})
          or group without (gpu, uuid, mig_instance) (
            task:gpuvitals_stalled:info{job_id=""} and on (job, instance, task) task:gpuvitals_problem:info{problem="task_stalled"}
          )

      - alert: GpuJobStalled
        expr: last_over_time(task:gpuvitals_stalled_job:info[70s])
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $ranks := printf "{job=%q,cluster=%q,kind=%q,task=%q" $labels.job (or $labels.cluster "") $labels.kind $labels.task }}
            {{- with $labels.instance }}{{ $ranks = printf "%s,instance=%q" $ranks . }}{{ end -}}
            Job {{ $labels.task }} is stalled on
            {{- range $n, $each := printf "group by (instance) (last_over_time(task:gpuvitals_stalled:info%s}[70s]))" $ranks | query | sortByLabel "instance" }}
            {{- if lt $n 4 }}{{ if $n }},{{ end }} {{ .Labels.instance }}{{ else if eq $n 4 }} and more{{ end }}{{ end }}.
            {{- range $n, $each := printf "bottomk(4, task:gpuvitals_late_rank:seconds%s})" $ranks | query | sortByLabel "gpu" | sortByLabel "instance" }}
            {{- if $n }},{{ else }} The likely cause is the idle rank on{{ end }} {{ .Labels.instance }} GPU {{ .Labels.gpu }}{{ end }}
          description: Its kernels run and do no work. See where the idle rank waits, or check the network. Then restart the job.
          runbook_url: docs/runbook.md#gpujobstalled

      # Where the kernel manages a card's memory, its cache counts as used. Only tasks hold any.
      - record: uuid:gpuvitals_os_managed_memory:bytes
        expr: |
          sum without (mig_instance, kind, app, task) (
            task:gpuvitals_notable_memory:bytes and on (job, instance, uuid) gpuvitals_memory_os_managed
          ) or gpuvitals_memory_os_managed * 0

      # For the Fleet dashboard. Sums and counts only, so that those of several servers can be added.
      # Each machine is summed first. Shards do that, and leave vmalert one series a machine.
      - record: instance:gpuvitals_memory_used_bytes:sum
        expr: sum by (job, instance) (gpuvitals_memory_used_bytes)
      - record: instance:gpuvitals_memory_total_bytes:sum
        expr: sum by (job, instance) (gpuvitals_memory_total_bytes)
      - record: instance:gpuvitals_power_watts:sum
        expr: sum by (job, instance) (gpuvitals_power_watts)
      - record: instance:gpuvitals_busy_cards:count
        expr: |
          count by (job, instance) (
            max without (mig_instance) (gpuvitals_mig_engine_active_ratio) >= 0.02 or gpuvitals_utilization_ratio >= 0.02
          )
      - record: instance:gpuvitals_free_cards:count
        expr: |
          count by (job, instance) (
            (uuid:gpuvitals_os_managed_memory:bytes or gpuvitals_memory_used_bytes) < 2^28
            unless on (job, instance, uuid) uuid_action:gpuvitals_verdict:timestamp
          )
      - record: job:gpuvitals_memory_used_bytes:sum
        expr: sum by (job) (instance:gpuvitals_memory_used_bytes:sum)
      - record: job:gpuvitals_memory_total_bytes:sum
        expr: sum by (job) (instance:gpuvitals_memory_total_bytes:sum)
      - record: job:gpuvitals_idle_memory_bytes:sum
        expr: sum by (job) (task:gpuvitals_idle_memory:bytes) or job:gpuvitals_memory_used_bytes:sum * 0
      - record: job:gpuvitals_power_watts:sum
        expr: sum by (job) (instance:gpuvitals_power_watts:sum)
      - record: job_name:gpuvitals_cards:count
        expr: sum by (job, name) (instance_name:gpuvitals_cards:count)
      - record: job:gpuvitals_busy_cards:count
        expr: sum by (job) (instance:gpuvitals_busy_cards:count) or job:gpuvitals_memory_used_bytes:sum * 0
      - record: job:gpuvitals_free_cards:count
        expr: sum by (job) (instance:gpuvitals_free_cards:count) or job:gpuvitals_memory_used_bytes:sum * 0

  # What only the whole fleet shows. Each sample here stands for one minute, so keep the interval.
  # The ranges of 28 days read only series of the few machines and cards that have had trouble.
  - name: gpuvitals-fleet
    interval: 1m
    rules:
      # One sample at the end of each drain. It comes first, since it reads the last evaluation.
      - record: instance_problem:gpuvitals_repair:seconds
        expr: time() - instance_problem:gpuvitals_drain:timestamp and on (job, instance) gpuvitals_node_ok == 1

      # When a machine's drain began, and its first problem. It lasts while the machine is switched off.
      # After an outage of Prometheus, it goes on if the daemon has had that problem all the time.
      - record: instance_problem:gpuvitals_drain:timestamp
        expr: |
          (
            instance_problem:gpuvitals_drain:timestamp and on (job, instance) instance:gpuvitals:up
            or on (job, instance)
            last_over_time(instance_problem:gpuvitals_drain:timestamp[1d])
              >= min without (severity, drain, gpu, uuid, subject) (gpuvitals_problem_start_timestamp_seconds)
            or on (job, instance)
            topk by (job, instance) (1, instance_problem:gpuvitals_began:timestamp) * 0 + time()
          )
          unless on (job, instance) gpuvitals_node_ok == 1

      # The cards of a drained machine, as many as it had before.
      - record: instance_problem:gpuvitals_drained_cards:count
        expr: |
          (
            instance_problem:gpuvitals_drained_cards:count and instance_problem:gpuvitals_drain:timestamp
            or instance_problem:gpuvitals_drain:timestamp * 0 + on (job, instance) group_left ()
              sum by (job, instance) (max_over_time(instance_name:gpuvitals_cards:count[10m]))
          )
          unless on (job, instance) gpuvitals_drain_held_back

      - record: instance_problem:gpuvitals_new_drain:info
        expr: group without () (instance_problem:gpuvitals_drain:timestamp == time())

      - record: uuid_event:gpuvitals_trouble:info
        expr: |
          group by (job, instance, gpu, uuid, event) (
            label_replace(
              uuid_xid:gpuvitals_open_xid:timestamp{cause="hardware", uuid!=""} or uuid_action:gpuvitals_verdict:timestamp,
              "event", "fault", "", ""
            )
            or label_replace(problem:gpuvitals_open:timestamp{drain="true", uuid!=""}, "event", "drain", "", "")
          )

      # A storm of Xids is one fault. The next one counts after a quiet hour.
      - record: uuid_event:gpuvitals_new_trouble:info
        expr: uuid_event:gpuvitals_trouble:info unless last_over_time(uuid_event:gpuvitals_trouble:info[1h] offset 1ms)

      # Lemons: by `event`, the hardware faults, the drains and the jobs that a fault has ended.
      - record: uuid_event:gpuvitals_lemon:count28d
        expr: |
          count_over_time(uuid_event:gpuvitals_new_trouble:info[28d])
          or label_replace(count by (job, instance, gpu, uuid) (last_over_time(gpuvitals_task_card_fault[28d])), "event", "job", "", "")

      - record: instance_event:gpuvitals_lemon:count28d
        expr: |
          sum by (job, instance, event) (
            uuid_event:gpuvitals_lemon:count28d{event="fault"}
            or label_replace(count_over_time(instance_problem:gpuvitals_new_drain:info[28d]), "event", "drain", "", "")
            or label_replace(group by (job, instance, kind, task) (last_over_time(gpuvitals_task_card_fault[28d])), "event", "job", "", "")
          )

      # Each card, with its model's `name` and its power `limit`.
      - record: uuid_limit:gpuvitals_model:info
        expr: |
          count_values without () ("limit", round(gpuvitals_power_limit_watts))
          * on (job, instance, gpu, uuid) group_left (name) gpuvitals_gpu_info

      # Drift: the values of each `setting` that a machine has, for each of its models.
      - record: instance_setting:gpuvitals_value:info
        expr: |
          group by (job, cluster, instance, name, setting, value) (
            label_replace(
              label_replace(
                group by (job, cluster, instance, name, vbios_version) (gpuvitals_gpu_info{vbios_version!=""}),
                "value", "$1", "vbios_version", "(.*)"
              ),
              "setting", "vbios", "", ""
            )
            or label_replace(
              label_replace(
                instance_name:gpuvitals_cards:count
                * on (job, instance) group_left (cluster, module_version) gpuvitals_driver_info{module_version!=""},
                "value", "$1", "module_version", "(.*)"
              ),
              "setting", "driver", "", ""
            )
            or label_replace(
              label_replace(
                group by (job, cluster, instance, name, limit) (uuid_limit:gpuvitals_model:info),
                "value", "$1 W", "limit", "(.*)"
              ),
              "setting", "power_limit", "", ""
            )
          )

      - record: name_setting:gpuvitals_majority:count
        expr: |
          count without (instance) (instance_setting:gpuvitals_value:info)
          > ignoring (value) group_left () count without (instance, value) (instance_setting:gpuvitals_value:info) / 2

      - record: instance_setting:gpuvitals_drift:info
        expr: |
          (instance_setting:gpuvitals_value:info unless ignoring (instance) name_setting:gpuvitals_majority:count)
          * on (job, cluster, name, setting) group_left (usual)
          group without () (label_replace(name_setting:gpuvitals_majority:count, "usual", "$1", "value", "(.*)"))

      # Cards at their power limit. Equal power gives equal heat, whatever the work is.
      - record: uuid_limit:gpuvitals_full_power_temperature:celsius
        expr: |
          (gpuvitals_temperature_celsius and gpuvitals_power_watts > 0.9 * gpuvitals_power_limit_watts)
          * on (job, instance, gpu, uuid) group_left (name, limit) uuid_limit:gpuvitals_model:info

      - record: name_limit:gpuvitals_full_power_clock:median
        expr: |
          quantile by (job, cluster, name, limit) (0.5,
            gpuvitals_clock_hertz{clock="sm"} + on (job, instance, gpu, uuid) group_right () uuid_limit:gpuvitals_full_power_temperature:celsius * 0
          )
          and count by (job, cluster, name, limit) (uuid_limit:gpuvitals_full_power_temperature:celsius) >= 10

      # Dense work alone lowers the clock, and a warm slot alone raises the temperature. So both must differ.
      - record: uuid_limit:gpuvitals_hot_and_slow:ratio
        expr: |
          (
            0 * (
              uuid_limit:gpuvitals_full_power_temperature:celsius > on (job, cluster, name, limit) group_left ()
              quantile by (job, cluster, name, limit) (0.5, uuid_limit:gpuvitals_full_power_temperature:celsius) + 15
            )
            + on (job, instance, gpu, uuid) group_left () gpuvitals_clock_hertz{clock="sm"}
          )
          / on (job, cluster, name, limit) group_left () name_limit:gpuvitals_full_power_clock:median < 0.85

      # Copies are left out, since they depend on the board.
      - record: name_test:gpuvitals_test_score:median
        expr: |
          quantile by (job, cluster, name, limit, test) (0.5,
            gpuvitals_test_score{test=~"memory|fp32|tensor_fp16"}
            * on (job, instance, gpu, uuid) group_left (name, limit) uuid_limit:gpuvitals_model:info
          )

      # A slow card's speed, as a share of the median of its model at its power limit. `test` is the evidence.
      # The first comparison only spares most cards the joins.
      - record: uuid_test:gpuvitals_slow:ratio
        expr: |
          (
            gpuvitals_test_score{test=~"memory|fp32|tensor_fp16"}
            < on (test) group_left () 0.8 * max by (test) (name_test:gpuvitals_test_score:median)
          )
          * on (job, instance, gpu, uuid) group_left (name, limit) uuid_limit:gpuvitals_model:info
          / on (job, cluster, name, limit, test) group_left () name_test:gpuvitals_test_score:median < 0.8
          or label_replace(
            avg_over_time(uuid_limit:gpuvitals_hot_and_slow:ratio[30m]) and count_over_time(uuid_limit:gpuvitals_hot_and_slow:ratio[30m]) >= 20,
            "test", "clock", "", ""
          )

      - alert: GpuSlowerThanFleet
        expr: min without (test, limit) (last_over_time(uuid_test:gpuvitals_slow:ratio[10m]))
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} of its model's usual speed
          description: Check its cooling, and run `gpuvitals test` on it when it is free.
          runbook_url: docs/runbook.md#gpuslowerthanfleet
          tasks: *tasks
