# Run with `promtool test rules`. A check with no exp_alerts expects silence.
rule_files: [../alerts.yml]
evaluation_interval: 1m
group_eval_order: [gpuvitals-faults, gpuvitals-machines, gpuvitals-cards, gpuvitals-host, gpuvitals-tasks, gpuvitals-fleet]
tests:
  - name: a node that the share keeps in service pages
    interval: 1m
    input_series:
      - series: gpuvitals_drain_held_back{job="gpus",instance="n1",reason="share"}
        values: 1x4 stale
    alert_rule_test:
      - alertname: GpuDrainHeldBack
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: gpus, instance: n1, reason: share}
            exp_annotations:
              summary: n1 has a problem and still gets jobs, because that problem has drained too many nodes
              description: Look for one cause, or a mistake of gpuvitals. If the problem is real, drain the other nodes by hand.
              runbook_url: docs/runbook.md#gpudrainheldback
      - {alertname: GpuDrainHeldBack, eval_time: 7m}

  - name: near miss, maintenance and a node that only waits for its turn
    interval: 1m
    input_series:
      - series: gpuvitals_drain_held_back{job="gpus",instance="n1",reason="maintenance"}
        values: 1x5
      - series: gpuvitals_drain_held_back{job="gpus",instance="n2",reason="share"}
        values: 1 stale
    alert_rule_test:
      - {alertname: GpuDrainHeldBack, eval_time: 3m}

  - name: five machines with one problem are one alert, and a later event is another
    interval: 1m
    input_series:
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="port_down",severity="critical",drain="true"}', values: '_x1 1x39 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n1"}', values: '1x0 0x39 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n2",problem="port_down",severity="critical",drain="true"}', values: '_x2 1x39 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n2"}', values: '1x1 0x39 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n3",problem="port_down",severity="critical",drain="true"}', values: '_x3 1x39 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n3"}', values: '1x2 0x39 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n4",problem="port_down",severity="critical",drain="true"}', values: '_x4 1x39 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n4"}', values: '1x3 0x39 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n5",problem="port_down",severity="critical",drain="true"}', values: '_x5 1x39 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n5"}', values: '1x4 0x39 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n6",problem="port_down",severity="critical",drain="true"}', values: '_x20 1x19 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n6"}', values: '1x19 0x19 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m1",problem="port_down",severity="critical",drain="true"}', values: '_x35 1x4 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="m1"}', values: '1x34 0x4 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m2",problem="port_down",severity="critical",drain="true"}', values: '_x35 1x4 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="m2"}', values: '1x34 0x4 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m3",problem="port_down",severity="critical",drain="true"}', values: '_x35 1x4 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="m3"}', values: '1x34 0x4 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m4",problem="port_down",severity="critical",drain="true"}', values: '_x35 1x4 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="m4"}', values: '1x34 0x4 1x20'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m5",problem="port_down",severity="critical",drain="true"}', values: '_x35 1x4 stale'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="m5"}', values: '1x34 0x4 1x20'}
    alert_rule_test:
      - {alertname: GpuManyMachines, eval_time: 4m}
      - alertname: GpuManyMachines
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: gpus, severity: critical, problem: port_down, began: '60'}
            exp_annotations:
              summary: "5 machines have port_down: n1, n2, n3, n4, n5"
              description: Look for what they share, such as a switch, a rack's power or an upgrade.
              runbook_url: docs/runbook.md#gpumanymachines
      - alertname: GpuManyMachines
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: gpus, severity: critical, problem: port_down, began: '60'}
            exp_annotations:
              summary: "5 machines have port_down: n1, n2, n3, n4, n5"
              description: Look for what they share, such as a switch, a rack's power or an upgrade.
              runbook_url: docs/runbook.md#gpumanymachines
          - exp_labels: {job: gpus, severity: critical, problem: port_down, began: '2100'}
            exp_annotations:
              summary: "5 machines have port_down: m1, m2, m3, m4, m5"
              description: Look for what they share, such as a switch, a rack's power or an upgrade.
              runbook_url: docs/runbook.md#gpumanymachines
      - {alertname: GpuManyMachines, eval_time: 45m}
      - alertname: GpuOneOfMany
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: gpus, severity: info, problem: port_down, instance: n1}
            exp_annotations:
              summary: "n1 is one of many machines with port_down"
              description: See the alert GpuManyMachines.
              runbook_url: docs/runbook.md#gpuoneofmany
          - exp_labels: {job: gpus, severity: info, problem: port_down, instance: n2}
            exp_annotations:
              summary: "n2 is one of many machines with port_down"
              description: See the alert GpuManyMachines.
              runbook_url: docs/runbook.md#gpuoneofmany
          - exp_labels: {job: gpus, severity: info, problem: port_down, instance: n3}
            exp_annotations:
              summary: "n3 is one of many machines with port_down"
              description: See the alert GpuManyMachines.
              runbook_url: docs/runbook.md#gpuoneofmany
          - exp_labels: {job: gpus, severity: info, problem: port_down, instance: n4}
            exp_annotations:
              summary: "n4 is one of many machines with port_down"
              description: See the alert GpuManyMachines.
              runbook_url: docs/runbook.md#gpuoneofmany
          - exp_labels: {job: gpus, severity: info, problem: port_down, instance: n5}
            exp_annotations:
              summary: "n5 is one of many machines with port_down"
              description: See the alert GpuManyMachines.
              runbook_url: docs/runbook.md#gpuoneofmany
      - {alertname: GpuOneOfMany, eval_time: 45m}

  - name: near miss, many ports of four machines, another problem, and a fifth machine much later
    interval: 1m
    input_series:
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="port_down",severity="critical",drain="true",subject="a"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="port_down",severity="critical",drain="true",subject="b"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n2",problem="port_down",severity="critical",drain="true",subject="a"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n2",problem="port_down",severity="critical",drain="true",subject="b"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n3",problem="port_down",severity="critical",drain="true",subject="a"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n3",problem="port_down",severity="critical",drain="true",subject="b"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n4",problem="port_down",severity="critical",drain="true",subject="a"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n4",problem="port_down",severity="critical",drain="true",subject="b"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n5",problem="gpu_missing",severity="critical",drain="true"}', values: '1x15'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n6",problem="port_down",severity="critical",drain="true"}', values: '_x11 1x4'}
    alert_rule_test:
      - {alertname: GpuManyMachines, eval_time: 1m}
      - {alertname: GpuManyMachines, eval_time: 12m}
      - {alertname: GpuOneOfMany, eval_time: 1m}
      - {alertname: GpuOneOfMany, eval_time: 12m}

  - name: after an outage of Prometheus, only the machines that got their problem together are one alert
    interval: 1m
    input_series:
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n1",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 0x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n2",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n2",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 1000x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n3",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n3",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 2000x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n4",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n4",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 3000x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n5",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n5",problem="gpu_verdict",severity="critical",drain="true"}', values: '_x120 4000x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m1",problem="port_down",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="m1",problem="port_down",severity="critical",drain="true"}', values: '_x120 3010x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m2",problem="port_down",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="m2",problem="port_down",severity="critical",drain="true"}', values: '_x120 3020x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m3",problem="port_down",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="m3",problem="port_down",severity="critical",drain="true"}', values: '_x120 3030x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m4",problem="port_down",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="m4",problem="port_down",severity="critical",drain="true"}', values: '_x120 3040x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m5",problem="port_down",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="m5",problem="port_down",severity="critical",drain="true"}', values: '_x120 3050x9'}
      - {series: 'gpuvitals_problem{job="gpus",instance="m6",problem="port_down",severity="critical",drain="true"}', values: '_x120 1x9'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="m6",problem="port_down",severity="critical",drain="true"}', values: '_x120 6000x9'}
    alert_rule_test:
      - alertname: GpuManyMachines
        eval_time: 120m
        exp_alerts: &after_the_outage
          - exp_labels: {job: gpus, severity: critical, problem: port_down, began: '3010'}
            exp_annotations:
              summary: "5 machines have port_down: m1, m2, m3, m4, m5"
              description: Look for what they share, such as a switch, a rack's power or an upgrade.
              runbook_url: docs/runbook.md#gpumanymachines
      - {alertname: GpuManyMachines, eval_time: 129m, exp_alerts: *after_the_outage}

  - name: a card is slow in its latest test, until a better one
    interval: 1m
    input_series:
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n1",gpu="0",uuid="GPU-1"}', values: '1x20'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n1",gpu="0",uuid="GPU-1"}', values: '700x20'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n1",gpu="0",uuid="GPU-1"}', values: '2100x4 3000x15'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n2",gpu="0",uuid="GPU-2"}', values: '1x20'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n2",gpu="0",uuid="GPU-2"}', values: '700x20'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n2",gpu="0",uuid="GPU-2"}', values: '3000x20'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n3",gpu="0",uuid="GPU-3"}', values: '1x20'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n3",gpu="0",uuid="GPU-3"}', values: '700x20'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n3",gpu="0",uuid="GPU-3"}', values: '3000x20'}
    alert_rule_test:
      - alertname: GpuSlowerThanFleet
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gpus, severity: warning, instance: n1, gpu: '0', uuid: GPU-1, name: H100}
            exp_annotations:
              summary: "GPU 0 on n1 has 70% of its model's usual speed"
              description: Check its cooling, and run `gpuvitals test` on it when it is free.
              runbook_url: docs/runbook.md#gpuslowerthanfleet
              tasks: ''
      - {alertname: GpuSlowerThanFleet, eval_time: 16m}

  - name: near miss, tests of mixed models and power limits
    interval: 1m
    input_series:
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n1",gpu="0",uuid="GPU-1"}', values: '1x2'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n1",gpu="0",uuid="GPU-1"}', values: '700x2'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n1",gpu="0",uuid="GPU-1"}', values: '2500x2'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n2",gpu="0",uuid="GPU-2"}', values: '1x2'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n2",gpu="0",uuid="GPU-2"}', values: '700x2'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n2",gpu="0",uuid="GPU-2"}', values: '3000x2'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n3",gpu="0",uuid="GPU-3"}', values: '1x2'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n3",gpu="0",uuid="GPU-3"}', values: '700x2'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n3",gpu="0",uuid="GPU-3"}', values: '3000x2'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="A100",vbios_version="96",instance="n4",gpu="0",uuid="GPU-4"}', values: '1x2'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n4",gpu="0",uuid="GPU-4"}', values: '700x2'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n4",gpu="0",uuid="GPU-4"}', values: '1500x2'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n5",gpu="0",uuid="GPU-5"}', values: '1x2'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n5",gpu="0",uuid="GPU-5"}', values: '400x2'}
      - {series: 'gpuvitals_test_score{job="gpus",test="memory",instance="n5",gpu="0",uuid="GPU-5"}', values: '2000x2'}
    alert_rule_test:
      - {alertname: GpuSlowerThanFleet, eval_time: 1m}

  - name: a card that is hot and slow at full power fires, and dense work, a warm slot or less power is a near miss
    interval: 1m
    input_series:
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n1",gpu="0",uuid="GPU-1"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n1",gpu="0",uuid="GPU-1"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n1",gpu="0",uuid="GPU-1"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n1",gpu="0",uuid="GPU-1"}', values: '1350x24 1800x35'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n1",gpu="0",uuid="GPU-1"}', values: '82x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n2",gpu="0",uuid="GPU-2"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n2",gpu="0",uuid="GPU-2"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n2",gpu="0",uuid="GPU-2"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n2",gpu="0",uuid="GPU-2"}', values: '1300x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n2",gpu="0",uuid="GPU-2"}', values: '64x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n3",gpu="0",uuid="GPU-3"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n3",gpu="0",uuid="GPU-3"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n3",gpu="0",uuid="GPU-3"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n3",gpu="0",uuid="GPU-3"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n3",gpu="0",uuid="GPU-3"}', values: '82x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n4",gpu="0",uuid="GPU-4"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n4",gpu="0",uuid="GPU-4"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n4",gpu="0",uuid="GPU-4"}', values: '400x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n4",gpu="0",uuid="GPU-4"}', values: '1300x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n4",gpu="0",uuid="GPU-4"}', values: '82x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="A100",vbios_version="96",instance="n5",gpu="0",uuid="GPU-5"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n5",gpu="0",uuid="GPU-5"}', values: '400x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n5",gpu="0",uuid="GPU-5"}', values: '400x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n5",gpu="0",uuid="GPU-5"}', values: '1200x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n5",gpu="0",uuid="GPU-5"}', values: '82x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n6",gpu="0",uuid="GPU-6"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n6",gpu="0",uuid="GPU-6"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n6",gpu="0",uuid="GPU-6"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n6",gpu="0",uuid="GPU-6"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n6",gpu="0",uuid="GPU-6"}', values: '62x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n7",gpu="0",uuid="GPU-7"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n7",gpu="0",uuid="GPU-7"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n7",gpu="0",uuid="GPU-7"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n7",gpu="0",uuid="GPU-7"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n7",gpu="0",uuid="GPU-7"}', values: '62x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n8",gpu="0",uuid="GPU-8"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n8",gpu="0",uuid="GPU-8"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n8",gpu="0",uuid="GPU-8"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n8",gpu="0",uuid="GPU-8"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n8",gpu="0",uuid="GPU-8"}', values: '62x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n9",gpu="0",uuid="GPU-9"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n9",gpu="0",uuid="GPU-9"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n9",gpu="0",uuid="GPU-9"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n9",gpu="0",uuid="GPU-9"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n9",gpu="0",uuid="GPU-9"}', values: '62x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n10",gpu="0",uuid="GPU-10"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n10",gpu="0",uuid="GPU-10"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n10",gpu="0",uuid="GPU-10"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n10",gpu="0",uuid="GPU-10"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n10",gpu="0",uuid="GPU-10"}', values: '62x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n11",gpu="0",uuid="GPU-11"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n11",gpu="0",uuid="GPU-11"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n11",gpu="0",uuid="GPU-11"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n11",gpu="0",uuid="GPU-11"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n11",gpu="0",uuid="GPU-11"}', values: '62x60'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n12",gpu="0",uuid="GPU-12"}', values: '1x60'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n12",gpu="0",uuid="GPU-12"}', values: '700x60'}
      - {series: 'gpuvitals_power_watts{job="gpus",instance="n12",gpu="0",uuid="GPU-12"}', values: '690x60'}
      - {series: 'gpuvitals_clock_hertz{job="gpus",clock="sm",instance="n12",gpu="0",uuid="GPU-12"}', values: '1800x60'}
      - {series: 'gpuvitals_temperature_celsius{job="gpus",instance="n12",gpu="0",uuid="GPU-12"}', values: '62x60'}
    alert_rule_test:
      - {alertname: GpuSlowerThanFleet, eval_time: 15m}
      - alertname: GpuSlowerThanFleet
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: gpus, severity: warning, instance: n1, gpu: '0', uuid: GPU-1, name: H100}
            exp_annotations:
              summary: "GPU 0 on n1 has 75% of its model's usual speed"
              description: Check its cooling, and run `gpuvitals test` on it when it is free.
              runbook_url: docs/runbook.md#gpuslowerthanfleet
              tasks: ''
      - {alertname: GpuSlowerThanFleet, eval_time: 50m}

  - name: drift is from the majority of one model, and a tie has none
    interval: 1m
    input_series:
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="95",instance="n1",gpu="0",uuid="GPU-1"}', values: '1x1'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n1",gpu="0",uuid="GPU-1"}', values: '700x1'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n2",gpu="0",uuid="GPU-2"}', values: '1x1'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n2",gpu="0",uuid="GPU-2"}', values: '500x1'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",vbios_version="96",instance="n3",gpu="0",uuid="GPU-3"}', values: '1x1'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n3",gpu="0",uuid="GPU-3"}', values: '700x1'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="A100",vbios_version="92",instance="n4",gpu="0",uuid="GPU-4"}', values: '1x1'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n4",gpu="0",uuid="GPU-4"}', values: '400x1'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="A100",vbios_version="92",instance="n5",gpu="0",uuid="GPU-5"}', values: '1x1'}
      - {series: 'gpuvitals_power_limit_watts{job="gpus",instance="n5",gpu="0",uuid="GPU-5"}', values: '300x1'}
      - {series: 'gpuvitals_driver_info{job="gpus",instance="n1",module_version="580"}', values: '1x1'}
      - {series: 'gpuvitals_driver_info{job="gpus",instance="n2",module_version="580"}', values: '1x1'}
      - {series: 'gpuvitals_driver_info{job="gpus",instance="n3",module_version="570"}', values: '1x1'}
      - {series: 'gpuvitals_driver_info{job="gpus",instance="n4",module_version="535"}', values: '1x1'}
      - {series: 'gpuvitals_driver_info{job="gpus",instance="n5",module_version="535"}', values: '1x1'}
    promql_expr_test:
      - expr: group by (instance, setting, value, usual) (instance_setting:gpuvitals_drift:info)
        eval_time: 1m
        exp_samples:
          - {labels: '{instance="n1",setting="vbios",value="95",usual="96"}', value: 1}
          - {labels: '{instance="n2",setting="power_limit",value="500 W",usual="700 W"}', value: 1}
          - {labels: '{instance="n3",setting="driver",value="570",usual="580"}', value: 1}

  - name: a drain lasts while the machine is off, counts once for two problems, and not while it is held back
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="n1"}', values: '1x9 0x29 1x10'}
      - {series: 'gpuvitals_nvml_up{job="gpus",instance="n1"}', values: '1x9 stale _x29 1x10'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n1"}', values: '1x4 0x4 stale _x29 1x10'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",instance="n1",gpu="0",uuid="GPU-0"}', values: '1x4 stale'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",instance="n1",gpu="1",uuid="GPU-1"}', values: '1x4 stale'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="gpu_missing",severity="critical",drain="true"}', values: '_x5 1x4 stale'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="port_down",severity="critical",drain="true"}', values: '_x7 1x2 stale'}
      - {series: 'up{job="gpus",instance="n2"}', values: '1x50'}
      - {series: 'gpuvitals_nvml_up{job="gpus",instance="n2"}', values: '1x50'}
      - {series: 'gpuvitals_gpu_info{job="gpus",name="H100",instance="n2",gpu="0",uuid="GPU-9"}', values: '1x50'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n2",problem="port_down",severity="critical",drain="true"}', values: '1x50'}
      - {series: 'gpuvitals_drain_held_back{job="gpus",instance="n2",reason="share"}', values: '1x50'}
    promql_expr_test:
      - expr: sum by (problem) (sum_over_time(instance_problem:gpuvitals_drained_cards:count[1h]))
        eval_time: 50m
        exp_samples:
          - {labels: '{problem="gpu_missing"}', value: 70}
      - expr: sum by (problem) (sum_over_time(instance_problem:gpuvitals_repair:seconds[1h]))
        eval_time: 50m
        exp_samples:
          - {labels: '{problem="gpu_missing"}', value: 2100}

  - name: after an outage of Prometheus, a drain goes on if its problem is the same one
    interval: 1m
    input_series:
      - {series: 'instance_problem:gpuvitals_drain:timestamp{job="gpus",instance="n1",problem="port_down"}', values: '_x2 120x3'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="port_down",severity="critical",drain="true"}', values: '_x30 1x4 stale'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n1",problem="port_down",severity="critical",drain="true"}', values: '_x30 100x4 stale'}
      - {series: 'gpuvitals_nvml_up{job="gpus",instance="n1"}', values: '_x30 1x10'}
      - {series: 'up{job="gpus",instance="n1"}', values: '_x30 1x10'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n1"}', values: '_x30 0x4 1x5'}
      - {series: 'instance_problem:gpuvitals_drain:timestamp{job="gpus",instance="n2",problem="port_down"}', values: '_x2 120x3'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n2",problem="port_down",severity="critical",drain="true"}', values: '_x30 1x10'}
      - {series: 'gpuvitals_problem_start_timestamp_seconds{job="gpus",instance="n2",problem="port_down",severity="critical",drain="true"}', values: '_x30 1000x10'}
      - {series: 'gpuvitals_nvml_up{job="gpus",instance="n2"}', values: '_x30 1x10'}
      - {series: 'up{job="gpus",instance="n2"}', values: '_x30 1x10'}
    promql_expr_test:
      - expr: sum by (instance) (sum_over_time(instance_problem:gpuvitals_new_drain:info[20m]))
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="n2"}', value: 1}
      - expr: sum by (instance) (sum_over_time(instance_problem:gpuvitals_repair:seconds[1h]))
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="n1"}', value: 1980}

  - name: a storm is one fault, a program's Xid is none, and a job on two faulty cards is one job
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="n1"}', values: '1x100'}
      - {series: 'gpuvitals_nvml_up{job="gpus",instance="n1"}', values: '1x100'}
      - {series: 'gpuvitals_node_ok{job="gpus",instance="n1"}', values: '0x4 1x89 0x5'}
      - {series: 'gpuvitals_xid_last_timestamp_seconds{job="gpus",xid="48",cause="hardware",action="reset_gpu",instance="n1",gpu="0",uuid="GPU-0"}', values: '0+60x4 240x89 5700x5'}
      - {series: 'gpuvitals_xid_last_timestamp_seconds{job="gpus",xid="31",cause="app",action="restart_app",instance="n1",gpu="2",uuid="GPU-2"}', values: '0x100'}
      - {series: 'gpuvitals_problem{job="gpus",instance="n1",problem="gpu_verdict",severity="critical",drain="true",gpu="0",uuid="GPU-0"}', values: '1x4 stale _x89 1x5'}
      - {series: 'gpuvitals_task_card_fault{job="gpus",kind="slurm",task="42",instance="n1",gpu="0",uuid="GPU-0"}', values: '1x4 stale'}
      - {series: 'gpuvitals_task_card_fault{job="gpus",kind="slurm",task="42",instance="n1",gpu="1",uuid="GPU-1"}', values: '1x4 stale'}
    promql_expr_test:
      - expr: sum by (gpu, event) (uuid_event:gpuvitals_lemon:count28d)
        eval_time: 100m
        exp_samples:
          - {labels: '{gpu="0",event="fault"}', value: 2}
          - {labels: '{gpu="0",event="drain"}', value: 2}
          - {labels: '{gpu="0",event="job"}', value: 1}
          - {labels: '{gpu="1",event="job"}', value: 1}
      - expr: sum by (event) (instance_event:gpuvitals_lemon:count28d)
        eval_time: 100m
        exp_samples:
          - {labels: '{event="fault"}', value: 2}
          - {labels: '{event="drain"}', value: 2}
          - {labels: '{event="job"}', value: 1}
