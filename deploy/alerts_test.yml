# Run with `promtool test rules alerts_test.yml`. Each series has one sample a minute.
rule_files: [alerts.yml]

tests:
  - name: only a busy enclave with a lasting overhead alerts
    interval: 1m
    input_series:
      # Process 1 uses half a CPU, and two causes together take 40% of that.
      - series: sgxprof_cpu_seconds_total{instance="a",pid="1"}
        values: 0+30x40
      - series: sgxprof_overhead_seconds_total{instance="a",pid="1",cause="transitions"}
        values: 0+6x40
      - series: sgxprof_overhead_seconds_total{instance="a",pid="1",cause="emulation"}
        values: 0+6x40
      - series: sgxprof_enclave_info{instance="a",pid="1",program="redis"}
        values: 1+0x40
      # Another machine has the same pid, with 10%.
      - series: sgxprof_cpu_seconds_total{instance="b",pid="1"}
        values: 0+60x40
      - series: sgxprof_overhead_seconds_total{instance="b",pid="1",cause="transitions"}
        values: 0+6x40
      - series: sgxprof_enclave_info{instance="b",pid="1",program="nginx"}
        values: 1+0x40
      # Process 2 is nearly idle.
      - series: sgxprof_cpu_seconds_total{instance="a",pid="2"}
        values: 0+1x40
      - series: sgxprof_overhead_seconds_total{instance="a",pid="2",cause="transitions"}
        values: 0+1x40
      - series: sgxprof_enclave_info{instance="a",pid="2",program="vault"}
        values: 1+0x40
    alert_rule_test:
      - eval_time: 10m
        alertname: EnclaveOverheadHigh
      - eval_time: 20m
        alertname: EnclaveOverheadHigh
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "1", program: redis}
            exp_annotations:
              summary: SGX takes 40% of the CPU time of redis on a.
              description: Run `sudo sgxprof record --pid 1 --duration 10` there, and then `sgxprof explain`.

  - name: lasting paging alerts, and that of a start does not
    interval: 1m
    input_series:
      - series: sgxprof_ksgxd_cpu_seconds_total{instance="a"}
        values: 0+12x30
      - series: sgxprof_ksgxd_cpu_seconds_total{instance="b"}
        values: 0+0x8 60+60x2 180+0x18
    alert_rule_test:
      - eval_time: 14m
        alertname: EpcPaging
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The enclaves on a do not fit into its EPC.
              description: ksgxd uses 20% of a CPU to evict their pages. Move an enclave away, or see `sgxprof guide epc_paging`.

  - name: enclaves without counts
    interval: 1m
    input_series:
      - series: sgxprof_enclave_counters_readable{instance="a",pid="1",reason="permission"}
        values: 0+0x30
      - series: sgxprof_enclave_counters_readable{instance="a",pid="2",reason="starting"}
        values: 0+0x30
      # Process 3 starts within a few minutes, and no setting would give counts for process 4.
      - series: sgxprof_enclave_counters_readable{instance="a",pid="3",reason="starting"}
        values: 0+0x3 stale
      - series: sgxprof_enclave_counters_readable{instance="a",pid="3"}
        values: _x4 1+0x26
      - series: sgxprof_enclave_counters_readable{instance="a",pid="4",reason="runtime"}
        values: 0+0x30
      - series: sgxprof_enclave_counters_readable{instance="a",pid="5",reason="short_threads"}
        values: 0+0x30
    alert_rule_test:
      - eval_time: 3m
        alertname: EnclaveStillStarting
      - eval_time: 20m
        alertname: EnclaveStillStarting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "2", reason: starting}
            exp_annotations:
              summary: The enclave in process 2 on a has been starting for 15 minutes.
              description: Run `sudo sgxprof record --pid 2 --duration 10` there, and then `sgxprof explain`.
      - eval_time: 20m
        alertname: SgxprofCannotReadEnclave
        exp_alerts:
          - exp_labels: {severity: info, instance: a, pid: "1", reason: permission}
            exp_annotations:
              summary: sgxprof on a has no counts for process 1.
              description: The reason is `permission`. See docs/monitoring.md.
          - exp_labels: {severity: info, instance: a, pid: "5", reason: short_threads}
            exp_annotations:
              summary: sgxprof on a has no counts for process 5.
              description: The reason is `short_threads`. See docs/monitoring.md.

  - name: the exporter's own troubles, beside a healthy one
    interval: 1m
    input_series:
      - series: up{job="sgxprof",instance="a"}
        values: 0+0x40
      - series: up{job="sgxprof",instance="healthy"}
        values: 1+0x34 0 1+0x4
      - series: up{job="node",instance="a"}
        values: 0+0x40
      - series: sgxprof_uninspected_processes{instance="b"}
        values: 80+0x40
      - series: sgxprof_uninspected_processes{instance="healthy"}
        values: 1+0x40
      - series: sgxprof_overpriced_seconds_total{instance="c",pid="1"}
        values: 0+12x40
      - series: sgxprof_overpriced_seconds_total{instance="healthy",pid="1"}
        values: 2+0x40
    alert_rule_test:
      - eval_time: 35m
        alertname: SgxprofDown
        exp_alerts:
          - exp_labels: {severity: warning, job: sgxprof, instance: a}
            exp_annotations:
              summary: sgxprof on a does not answer.
              description: Look at its log, and at the address that it listens on.
      - eval_time: 35m
        alertname: SgxprofLacksPrivileges
        exp_alerts:
          - exp_labels: {severity: info, instance: b}
            exp_annotations:
              summary: sgxprof on b may miss enclaves, since it cannot look into 80 processes.
              description: It needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, and AppArmor or SELinux must let it use them.
      - eval_time: 35m
        alertname: SgxprofPricesTooHigh
        exp_alerts:
          - exp_labels: {severity: info, instance: c}
            exp_annotations:
              summary: The unit costs do not fit c, so its overhead is overstated.
              description: Run `sgxprof calibrate -o FILE` there, and give the file to `sgxprof serve --calibration`.
