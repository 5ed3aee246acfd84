apiVersion: apps/v1
kind: Deployment
metadata: {name: jobpass, namespace: jobpass}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: jobpass}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jobpass}
    spec:
      # For Vault's Kubernetes login, mount it.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: jobpass}
      containers:
        - name: broker
          image: registry.example.com/jobpass:0.1.0
          args: [serve, --config, /etc/jobpass/config.yaml, --state-dir, /var/lib/jobpass/state]
          ports:
            - {name: https, containerPort: 8470}
            - {name: metrics, containerPort: 9470}
          # A replica that is cut off from the database is not ready, but it is alive.
          # Overload can hit every replica at once, and a Service with no ready pod takes no heartbeat.
          readinessProbe:
            httpGet: {path: "/readyz?exclude=overload", port: https, scheme: HTTPS}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/jobpass, readOnly: true}
            - {name: secrets, mountPath: /run/jobpass, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            - {name: state, mountPath: /var/lib/jobpass}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: jobpass-config}
        - name: secrets
          secret: {secretName: jobpass, defaultMode: 288} # 0440
        - name: tls
          secret: {secretName: jobpass-tls, defaultMode: 288}
        # With PostgreSQL this holds only mirrors, which are a cache.
        - name: state
          emptyDir: {sizeLimit: 25Gi}
        - name: tmp
          emptyDir: {sizeLimit: 5Gi}
---
apiVersion: v1
kind: Service
metadata: {name: jobpass, namespace: jobpass}
spec:
  # Fixed, because job pods have no DNS. Choose one from your cluster's service range,
  # here and in job.yaml.
  clusterIP: 10.96.0.47
  selector: {app.kubernetes.io/name: jobpass}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: jobpass, namespace: jobpass}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: jobpass}
