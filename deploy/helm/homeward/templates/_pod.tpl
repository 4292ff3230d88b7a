{{/* The pod of a router or a node. Takes (dict "root" $ "role" ROLE). */}}
{{- define "homeward.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role }}
{{- $isNode := eq .role "node" }}
{{- $pair := list "tls.crt" "tls.key" }}
{{- $mounts := list
  (dict "name" "tls" "secret" (include "homeward.tlsSecret" .) "keys" $pair)
  (dict "name" "ca" "secret" (include "homeward.caSecret" .) "keys" (list "ca.crt")) }}
{{- with $values.tokens.jwksSecret }}
  {{- $mounts = append $mounts (dict "name" "jwks" "secret" . "keys" (list "jwks.json")) }}
{{- end }}
{{- with $values.tokens.issuersSecret }}
  {{- $mounts = append $mounts (dict "name" "issuers" "secret" .) }}
{{- end }}
{{- with and $isNode $values.database.caSecret }}
  {{- $mounts = append $mounts (dict "name" "database" "secret" . "keys" (list "ca.crt")) }}
{{- end }}
{{- with and (not $isNode) $values.router.publicTls.secret }}
  {{- $mounts = append $mounts (dict "name" "public" "secret" . "keys" $pair) }}
{{- end -}}
metadata:
  labels:
    {{- include "homeward.labels" . | nindent 4 }}
  {{- with $own.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # A Service named homeward-* would add HOMEWARD_* variables, and a server refuses those that it does not know.
  enableServiceLinks: false
  automountServiceAccountToken: false
  {{- if $isNode }}
  serviceAccountName: {{ .root.Release.Name }}-node
  {{- end }}
  terminationGracePeriodSeconds: {{ add $values.drainSeconds 15 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with $own.nodeSelector }}
  nodeSelector:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $own.tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  topologySpreadConstraints:
    {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "homeward.selector" $ | nindent 10 }}
    {{- end }}
  containers:
    - name: {{ .role }}
      image: "{{ required "set image.repository" $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [{{ .role }}]
      env:
        {{- include "homeward.env" . | trim | nindent 8 }}
      {{- with $own.envSecret }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      ports:
        - {name: grpc, containerPort: 7100}
        - {name: metrics, containerPort: 7110}
        {{- if $isNode }}
        - {name: peer, containerPort: 7105}
        {{- end }}
      startupProbe:
        httpGet: {path: /livez, port: metrics, scheme: HTTPS}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /livez, port: metrics, scheme: HTTPS}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: metrics, scheme: HTTPS}
        periodSeconds: 3
        timeoutSeconds: 3
      {{- if not $isNode }}
      # A router stops accepting at SIGTERM, so its Service must forget it first.
      lifecycle:
        preStop:
          sleep: {seconds: 5}
      {{- end }}
      resources:
        {{- toYaml $own.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      # Whole directories: a subPath would never see a renewed certificate.
      volumeMounts:
        {{- range $mounts }}
        - {name: {{ .name }}, mountPath: /etc/homeward/{{ .name }}, readOnly: true}
        {{- end }}
  volumes:
    {{- range $mounts }}
    - name: {{ .name }}
      secret:
        secretName: {{ quote .secret }}
        defaultMode: 288 # 0440
        {{- with .keys }}
        items:
          {{- range . }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
        {{- end }}
    {{- end }}
{{- end }}
