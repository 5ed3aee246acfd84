version: "2"

run:
  build-tags: [bench, compat, install, man, microvm, stdio, vm]

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable: [copyloopvar, depguard, durationcheck, errorlint, lll, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
  settings:
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    # Who may import whom; docs/architecture.md gives the reasons. Lax mode allows
    # what is not denied, and each rule denies the rest of the module.
    depguard:
      rules:
        policy:
          files: ["${base-path}/policy/**", "!$test"]
          list-mode: lax
          allow: ["net/url", "net/netip", "jobpass/policy/egress", "jobpass/policy/lazy"]
          deny:
            - {pkg: "jobpass/", desc: "policy imports nothing of the module but its own folders"}
            - {pkg: "os", desc: "policy does no I/O"}
            - {pkg: "net$", desc: "policy does no I/O"}
            - {pkg: "net/", desc: "policy does no I/O"}
        runner:
          files: ["${base-path}/runner/**", "!$test"]
          list-mode: lax
          allow: [jobpass/runner, jobpass/client, jobpass/sandbox, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "runner imports client, sandbox and policy"}]
        sandbox:
          files: ["${base-path}/sandbox/**", "!$test"]
          list-mode: lax
          allow: [jobpass/sandbox, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "sandbox imports policy"}]
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          allow: [jobpass/client, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "client imports policy"}]
        broker:
          files: ["${base-path}/broker/**", "!$test"]
          list-mode: lax
          allow: [jobpass/broker, jobpass/client, jobpass/gateway, jobpass/providers, jobpass/store, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "broker imports client, gateway, providers, store and policy"}]
        gateway:
          files: ["${base-path}/gateway/**", "!$test"]
          list-mode: lax
          allow: [jobpass/gateway, jobpass/broker/permit$, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "gateway imports broker/permit and policy"}]
        providers:
          files: ["${base-path}/providers/**", "!$test"]
          list-mode: lax
          allow: [jobpass/providers, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "providers import policy"}]
        report:
          files: ["${base-path}/report/**", "!$test"]
          list-mode: lax
          allow: [jobpass/report, jobpass/store, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "report imports store and policy"}]
        store:
          files: ["${base-path}/store/**", "!${base-path}/store/remote/**", "!$test"]
          list-mode: lax
          allow: [jobpass/store, jobpass/migrations, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "store imports migrations and policy"}]
        remote:
          files: ["${base-path}/store/remote/**", "!$test"]
          list-mode: lax
          allow: [jobpass/store, jobpass/client, jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "store/remote imports client, store and policy"}]
        migrations:
          files: ["${base-path}/migrations/**", "!$test"]
          list-mode: lax
          allow: [jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "a migration must not change when the code does"}]
        internal:
          files: ["${base-path}/internal/**", "!${base-path}/internal/testbed/**", "!$test"]
          list-mode: lax
          allow: [jobpass/policy, jobpass/internal]
          deny: [{pkg: "jobpass/", desc: "internal imports policy"}]
        testbed:
          files: ["!$test", "!**/internal/testbed/**", "!**/*test/**"]
          deny: [{pkg: "jobpass/internal/testbed", desc: "test servers stay out of the product"}]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
