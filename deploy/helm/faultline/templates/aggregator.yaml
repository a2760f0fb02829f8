{{- $name := include "faultline.name" . }}
{{- $own := .Values.aggregator }}
{{- $scheme := include "faultline.scheme" . }}
{{- if and (gt (int $own.replicas) 1) (not $own.clickhouse.url) }}
{{- fail "an embedded store belongs to one aggregator; set aggregator.clickhouse.url for more replicas" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "faultline.metadata" (list . "aggregator") | nindent 2 }}
data:
  aggregator.toml: {{ toJson $own.config }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "faultline.selector" (list . "aggregator") | nindent 4 }}
spec:
  type: {{ $own.serviceType }}
  selector:
    {{- include "faultline.selector" (list . "aggregator") | nindent 4 }}
  ports:
    - {name: grpc, port: 7440, appProtocol: {{ ternary "tls" "grpc" .Values.credentials.tls }}}
    - {name: web, port: 7441, appProtocol: {{ $scheme }}}
---
apiVersion: apps/v1
kind: {{ if $own.clickhouse.url }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  {{- include "faultline.metadata" (list . "aggregator") | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "faultline.selector" (list . "aggregator") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "faultline.selector" (list . "aggregator") | nindent 8 }}
      annotations:
        checksum/config: {{ list $own.config .Values.credentials | toJson | sha256sum }}
    spec:
      {{- include "faultline.pod" (list . "aggregator") | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        {{- include "faultline.nonRoot" . | nindent 8 }}
      containers:
        - name: aggregator
          {{- include "faultline.image" (list . "aggregator") | nindent 10 }}
          args:
            - serve
            - --config=/etc/faultline/config/aggregator.toml
            - --listen=0.0.0.0:7440
            - --http=0.0.0.0:7441
            - --tokens-file=/etc/faultline/aggregator/tokens.toml
            {{- if .Values.credentials.tls }}
            - --tls-cert-file=/etc/faultline/aggregator/cert.pem
            - --tls-key-file=/etc/faultline/aggregator/key.pem
            {{- else }}
            - --insecure
            {{- end }}
            {{- with $own.externalUrl }}
            - {{ printf "--external-url=%s" . | quote }}
            {{- end }}
            {{- if $own.clickhouse.url }}
            - {{ printf "--clickhouse=%s" $own.clickhouse.url | quote }}
            - {{ printf "--clickhouse-database=%s" $own.clickhouse.database | quote }}
            - {{ printf "--clickhouse-user=%s" $own.clickhouse.user | quote }}
            {{- else }}
            - --data-dir=/var/lib/faultline-aggregator/data
            - --no-download
            {{- end }}
            {{- if $own.clickhouse.passwordSecret }}
            - --clickhouse-password-file=/etc/faultline/clickhouse/password
            {{- end }}
          env:
            # For commands under `kubectl exec`.
            {{- include "faultline.client" (list . "127.0.0.1") | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 7440}
            - {name: web, containerPort: 7441}
          readinessProbe:
            httpGet: {path: "/healthz?ready", port: web, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          securityContext:
            {{- include "faultline.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/faultline/config, readOnly: true}
            - {name: credentials, mountPath: /etc/faultline/aggregator, readOnly: true}
            - {name: client, mountPath: /etc/faultline/client, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $own.secret }}
            - {name: secrets, mountPath: /etc/faultline/secrets, readOnly: true}
            {{- end }}
            {{- if $own.clickhouse.passwordSecret }}
            - {name: clickhouse, mountPath: /etc/faultline/clickhouse, readOnly: true}
            {{- end }}
            {{- if not $own.clickhouse.url }}
            - {name: data, mountPath: /var/lib/faultline-aggregator}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-aggregator}
        - name: credentials
          secret: {secretName: {{ $name }}-aggregator, defaultMode: 288}
        - name: client
          secret: {secretName: {{ $name }}-admin, defaultMode: 288, optional: true}
        - name: tmp
          emptyDir: {}
        {{- with $own.secret }}
        - name: secrets
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- with $own.clickhouse.passwordSecret }}
        - name: clickhouse
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
  {{- if not $own.clickhouse.url }}
  serviceName: {{ $name }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage.size }}}
  {{- end }}
