# A service with the proxy in front of it. Point your Service at the proxy's port.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      # Otherwise a Service whose name starts with "homeward" sets variables that the proxy refuses.
      enableServiceLinks: false
      # Longer than the drain timeout.
      terminationGracePeriodSeconds: 80
      # As one of these, the service starts before the proxy, and is stopped only after the proxy has drained.
      initContainers:
        - name: billing
          image: registry.example/billing:1
          restartPolicy: Always
          startupProbe:
            tcpSocket: {port: 8080}
            failureThreshold: 30
          readinessProbe:
            tcpSocket: {port: 8080}
      containers:
        - name: homeward-proxy
          image: registry.example/homeward:0.2.0
          args: [proxy]
          env:
            - {name: HOMEWARD_UPSTREAM, value: "http://127.0.0.1:8080"}
            - {name: HOMEWARD_TENANT, value: acme}
            - {name: HOMEWARD_SCOPE, value: billing}
            - {name: HOMEWARD_REQUIRE_KEY, value: /v1/charges}
            # Longer than the upstream's timeout, so that a rollout leaves no request unknown.
            - {name: HOMEWARD_DRAIN_TIMEOUT, value: 70s}
            - {name: HOMEWARD_LISTEN, value: "0.0.0.0:7200"}
            - {name: HOMEWARD_METRICS_LISTEN, value: "0.0.0.0:7210"}
            - {name: HOMEWARD_TLS_CERT, value: /etc/homeward/proxy.pem}
            - {name: HOMEWARD_TLS_KEY, value: /etc/homeward/proxy.key}
            - {name: HOMEWARD_ENDPOINT, value: "homeward-router.homeward.svc:7100"}
            - {name: HOMEWARD_CA, value: /etc/homeward/ca.pem}
            - {name: HOMEWARD_TOKEN_FILE, value: /etc/homeward/proxy.token}
          ports:
            - {name: https, containerPort: 7200}
            - {name: metrics, containerPort: 7210}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /livez, port: metrics, scheme: HTTPS}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: homeward, mountPath: /etc/homeward, readOnly: true}
      volumes:
        # Its keys are proxy.pem, proxy.key, ca.pem and proxy.token.
        - name: homeward
          secret: {secretName: billing-homeward}
