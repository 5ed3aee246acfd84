# Prometheus rules for brokers that are scraped under the job name "jobpass".
# docs/runbook.md says what to do about each alert.
groups:
  - name: jobpass
    rules:
      - alert: JobpassDown
        expr: up{job="jobpass"} == 0 or absent(up{job="jobpass"})
        for: 2m
        labels: {severity: page}
        annotations: {summary: A broker does not answer.}

      - alert: JobpassStoreDown
        expr: jobpass_store_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The store is silent, so every pass is refused."}

      - alert: JobpassCannotWrite
        expr: jobpass_writable == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A disk is full or the store takes no writes, so no job starts or pushes."}

      - alert: JobpassOverloaded
        expr: increase(jobpass_shed_jobs_total[5m]) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: A broker keeps refusing new jobs for overload.}

      - alert: JobpassRevocationsStuck
        expr: jobpass_oldest_pending_revocation_seconds > 300
        for: 1m
        labels: {severity: page}
        annotations: {summary: A real credential has outlived its job by five minutes.}

      - alert: JobpassVaultDown
        expr: jobpass_vault_up == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: Vault is sealed or does not answer.}

      - alert: JobpassVaultRefuses
        expr: jobpass_vault_last_request_ok == 0 and jobpass_vault_up == 1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Vault is up, and the broker's last request to it failed."}

      - alert: JobpassReloadFailed
        expr: jobpass_config_last_reload_ok == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The configuration has a mistake: the old one is in force, and a restart may fail."}

      - alert: JobpassReplicasDiffer
        expr: count by (job) (count by (job, hash) (jobpass_config_info)) > 1
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: The replicas enforce different configurations.}

      - alert: JobpassCertificateExpires
        expr: jobpass_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: The broker's certificate expires within 14 days.}

      - alert: JobpassGrantsFail
        expr: |
          sum by (job) (rate(jobpass_grants_total{result="failed"}[10m]))
            / sum by (job) (rate(jobpass_grants_total[10m])) > 0.25
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Over a quarter of the requests for a job fail, and not by policy."}

      # A counter has no series before its first refusal, which increase() alone would miss.
      - alert: JobpassCredentialRefused
        expr: |
          increase(jobpass_refusals_total{rule=~"content.credential|secret"}[15m]) > 0
          or (jobpass_refusals_total{rule=~"content.credential|secret"} unless jobpass_refusals_total offset 15m)
        labels: {severity: ticket}
        annotations: {summary: A job tried to publish what looks like a credential.}
