# The example shop, with the sidecar beside it in each pod. The sidecars share the work, each calls
# the shop on its own pod's loopback, and one that dies is covered by the others.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ebbtide
data:
  ebbtide.toml: |
    [redis]
    url = "redis://redis:6379"
    password_env = "REDIS_PASSWORD"

    [metrics]
    listen = "0.0.0.0:9736"

    [[rule]]
    name = "cancel-unpaid"
    match = "order:*"
    webhook = { url = "http://127.0.0.1:8080/orders/{{ captures[0] }}/cancel", secret_env = "HOOK_SECRET" }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9736" }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: shop
          image: ebbtide-shop
          envFrom:
            - secretRef: { name: ebbtide }
          env:
            - name: REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            tcpSocket: { port: http }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

        - name: ebbtide
          image: ebbtide
          envFrom:
            - secretRef: { name: ebbtide }
          ports:
            - { name: metrics, containerPort: 9736 }
          # No readiness probe: it would take the shop out of service along with the sidecar.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/ebbtide, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: config
          configMap: { name: ebbtide }
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: { app: shop }
  ports:
    - { name: http, port: 80, targetPort: http }
