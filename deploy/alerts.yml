# Alert rules for a Prometheus whose job "sgxprof" scrapes `sgxprof serve`. The thresholds are
# starting points. After changing one, change alerts_test.yml and run `promtool test rules` on it.
groups:
  - name: sgxprof-enclaves
    rules:
      # A nearly idle enclave is left out, since a large share of little time costs nothing.
      - alert: EnclaveOverheadHigh
        expr: |
          (
            sum by (instance, pid) (rate(sgxprof_overhead_seconds_total[5m]))
            /
            (sum by (instance, pid) (rate(sgxprof_cpu_seconds_total[5m])) > 0.1)
            > 0.3
          )
          * on (instance, pid) group_left (program)
          max by (instance, pid, program) (sgxprof_enclave_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "SGX takes {{ $value | humanizePercentage }} of the CPU time of {{ $labels.program }} on {{ $labels.instance }}."
          description: "Run `sudo sgxprof record --pid {{ $labels.pid }} --duration 10` there, and then `sgxprof explain`."

      # Sizes alone prove nothing, since an enclave that is larger than the EPC may use little of it.
      - alert: EpcPaging
        expr: rate(sgxprof_ksgxd_cpu_seconds_total[5m]) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The enclaves on {{ $labels.instance }} do not fit into its EPC."
          description: "ksgxd uses {{ $value | humanizePercentage }} of a CPU to evict their pages. Move an enclave away, or see `sgxprof guide epc_paging`."

      - alert: EnclaveStillStarting
        expr: sgxprof_enclave_counters_readable{reason="starting"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The enclave in process {{ $labels.pid }} on {{ $labels.instance }} has been starting for 15 minutes."
          description: "Run `sudo sgxprof record --pid {{ $labels.pid }} --duration 10` there, and then `sgxprof explain`."

  # While one of these fires, the alerts above may be silent or wrong.
  - name: sgxprof-exporter
    rules:
      - alert: SgxprofDown
        expr: up{job="sgxprof"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "sgxprof on {{ $labels.instance }} does not answer."
          description: "Look at its log, and at the address that it listens on."

      # A few processes may be shielded even from root. Without privileges, there are dozens.
      - alert: SgxprofLacksPrivileges
        expr: sgxprof_uninspected_processes > 5
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "sgxprof on {{ $labels.instance }} may miss enclaves, since it cannot look into {{ $value }} processes."
          description: "It needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, and AppArmor or SELinux must let it use them."

      - alert: SgxprofCannotReadEnclave
        expr: sgxprof_enclave_counters_readable{reason=~"permission|build|short_threads"} == 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "sgxprof on {{ $labels.instance }} has no counts for process {{ $labels.pid }}."
          description: "The reason is `{{ $labels.reason }}`. See docs/monitoring.md."

      - alert: SgxprofPricesTooHigh
        expr: sum by (instance) (rate(sgxprof_overpriced_seconds_total[5m])) > 0.05
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "The unit costs do not fit {{ $labels.instance }}, so its overhead is overstated."
          description: "Run `sgxprof calibrate -o FILE` there, and give the file to `sgxprof serve --calibration`."
