# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy broker raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="jobpass"}', values: 1x60}
      - {series: jobpass_store_up, values: 1x60}
      - {series: jobpass_writable, values: 1x60}
      - {series: jobpass_shed_jobs_total, values: 0x20 40x40}
      - {series: jobpass_oldest_pending_revocation_seconds, values: 20x60}
      - {series: jobpass_vault_up, values: 1x60}
      - {series: jobpass_vault_last_request_ok, values: 1x60}
      - {series: jobpass_config_last_reload_ok, values: 1x60}
      - {series: 'jobpass_config_info{instance="1", hash="a"}', values: 1x60}
      - {series: 'jobpass_config_info{instance="2", hash="a"}', values: 1x60}
      - {series: jobpass_certificate_expiry_timestamp_seconds, values: 2000000x60}
      - {series: 'jobpass_grants_total{result="refused"}', values: 0+9x60}
      - {series: 'jobpass_grants_total{result="failed"}', values: 0+1x60}
      - {series: 'jobpass_refusals_total{rule="secret"}', values: 3x60}
      - {series: 'jobpass_refusals_total{rule="branch_prefix"}', values: 0+5x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="jobpass"}', values: 0x60}
      - {series: jobpass_store_up, values: 0x60}
      - {series: jobpass_writable, values: 0x60}
      - {series: jobpass_shed_jobs_total, values: 0+9x60}
      - {series: jobpass_oldest_pending_revocation_seconds, values: 0+60x60}
      - {series: 'jobpass_vault_up{instance="1"}', values: 0x60}
      - {series: 'jobpass_vault_up{instance="2"}', values: 1x60}
      - {series: 'jobpass_vault_last_request_ok{instance="2"}', values: 0x60}
      - {series: jobpass_config_last_reload_ok, values: 0x60}
      - {series: 'jobpass_config_info{instance="1", hash="a"}', values: 1x60}
      - {series: 'jobpass_config_info{instance="2", hash="b"}', values: 1x60}
      - {series: jobpass_certificate_expiry_timestamp_seconds, values: 1000000x60}
      - {series: 'jobpass_grants_total{result="ok"}', values: 0+1x60}
      - {series: 'jobpass_grants_total{result="failed"}', values: 0+1x60}
      - {series: 'jobpass_refusals_total{rule="secret"}', values: _x35 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JobpassDown"}', value: 1}
          - {labels: '{alertname="JobpassStoreDown"}', value: 1}
          - {labels: '{alertname="JobpassCannotWrite"}', value: 1}
          - {labels: '{alertname="JobpassOverloaded"}', value: 1}
          - {labels: '{alertname="JobpassRevocationsStuck"}', value: 1}
          - {labels: '{alertname="JobpassVaultDown"}', value: 1}
          - {labels: '{alertname="JobpassVaultRefuses"}', value: 1}
          - {labels: '{alertname="JobpassReloadFailed"}', value: 1}
          - {labels: '{alertname="JobpassReplicasDiffer"}', value: 1}
          - {labels: '{alertname="JobpassCertificateExpires"}', value: 1}
          - {labels: '{alertname="JobpassGrantsFail"}', value: 1}
          - {labels: '{alertname="JobpassCredentialRefused"}', value: 1}
