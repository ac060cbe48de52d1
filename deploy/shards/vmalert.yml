# `make generate` copies these rules from ../prometheus/alerts.yml. Edit them there.
groups:
- name: gpuvitals-faults
  rules:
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
      summary: '{{ $value }} machines have {{ $labels.problem }}: {{- range $n, $each := printf "last_over_time(instance_problem:gpuvitals_shared:timestamp{job=%q,cluster=%q,problem=%q}[3m])
        == %s" $labels.job (or $labels.cluster "") $labels.problem $labels.began | query | sortByLabel "instance" }} {{- if lt $n 100 }}{{ if
        $n }},{{ end }} {{ .Labels.instance }}{{ else if eq $n 100 }} and more{{ end }}{{ end }}'
      description: Look for what they share, such as a switch, a rack's power or an upgrade.
      runbook_url: docs/runbook.md#gpumanymachines
  - alert: GpuOneOfMany
    expr: last_over_time(instance_problem:gpuvitals_shared:timestamp[150s])
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.instance }} is one of many machines with {{ $labels.problem }}'
      description: See the alert GpuManyMachines.
      runbook_url: docs/runbook.md#gpuoneofmany
- name: gpuvitals-tasks
  rules:
  - record: task:gpuvitals_late_rank:seconds
    expr: |
      task:gpuvitals_resting:seconds and on (job, cluster, kind, job_id) task:gpuvitals_stalled:info{job_id!=""}
      or task:gpuvitals_resting:seconds and on (job, instance, kind, task) task:gpuvitals_stalled:info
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
      summary: '{{ $ranks := printf "{job=%q,cluster=%q,kind=%q,task=%q" $labels.job (or $labels.cluster "") $labels.kind $labels.task }} {{-
        with $labels.instance }}{{ $ranks = printf "%s,instance=%q" $ranks . }}{{ end -}} Job {{ $labels.task }} is stalled on {{- range $n, $each
        := printf "group by (instance) (last_over_time(task:gpuvitals_stalled:info%s}[70s]))" $ranks | query | sortByLabel "instance" }} {{- if
        lt $n 4 }}{{ if $n }},{{ end }} {{ .Labels.instance }}{{ else if eq $n 4 }} and more{{ end }}{{ end }}. {{- range $n, $each := printf
        "bottomk(4, task:gpuvitals_late_rank:seconds%s})" $ranks | query | sortByLabel "gpu" | sortByLabel "instance" }} {{- if $n }},{{ else
        }} The likely cause is the idle rank on{{ end }} {{ .Labels.instance }} GPU {{ .Labels.gpu }}{{ end }}'
      description: Its kernels run and do no work. See where the idle rank waits, or check the network. Then restart the job.
      runbook_url: docs/runbook.md#gpujobstalled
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
- name: gpuvitals-fleet
  interval: 1m
  rules:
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
  - record: name_setting:gpuvitals_majority:count
    expr: |
      count without (instance) (instance_setting:gpuvitals_value:info)
      > ignoring (value) group_left () count without (instance, value) (instance_setting:gpuvitals_value:info) / 2
  - record: instance_setting:gpuvitals_drift:info
    expr: |
      (instance_setting:gpuvitals_value:info unless ignoring (instance) name_setting:gpuvitals_majority:count)
      * on (job, cluster, name, setting) group_left (usual)
      group without () (label_replace(name_setting:gpuvitals_majority:count, "usual", "$1", "value", "(.*)"))
  - record: name_limit:gpuvitals_full_power_clock:median
    expr: |
      quantile by (job, cluster, name, limit) (0.5,
        gpuvitals_clock_hertz{clock="sm"} + on (job, instance, gpu, uuid) group_right () uuid_limit:gpuvitals_full_power_temperature:celsius * 0
      )
      and count by (job, cluster, name, limit) (uuid_limit:gpuvitals_full_power_temperature:celsius) >= 10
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
  - record: name_test:gpuvitals_test_score:median
    expr: |
      quantile by (job, cluster, name, limit, test) (0.5,
        gpuvitals_test_score{test=~"memory|fp32|tensor_fp16"}
        * on (job, instance, gpu, uuid) group_left (name, limit) uuid_limit:gpuvitals_model:info
      )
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
      tasks: '{{ $on := printf "{job=%q,instance=%q,uuid=~%q}[5m]" $labels.job $labels.instance (or $labels.uuid ".+") }} {{- $ran := printf "last_over_time(gpuvitals_task_info%s)
        and on (uuid, kind, task) last_over_time(gpuvitals_task_memory_bytes%s)" $on $on }} {{- range $n, $each := printf "group by (task, user,
        namespace) (%s or on (task) last_over_time(gpuvitals_gpu_allocated%s))" $ran $on | query | sortByLabel "task" }} {{- if $n }}, {{ end
        }}{{ .Labels.task }}{{ with or .Labels.namespace .Labels.user }} ({{ . }}){{ end }}{{ end }}'
