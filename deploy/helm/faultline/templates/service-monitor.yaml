{{- if .Values.serviceMonitor.enabled }}
{{- $secret := printf "%s-metrics" (include "faultline.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "faultline.metadata" (list . "aggregator") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "faultline.selector" (list . "aggregator") | nindent 6 }}
  endpoints:
    - port: web
      scheme: {{ include "faultline.scheme" . }}
      authorization:
        credentials: {name: {{ $secret }}, key: token}
      {{- if .Values.credentials.tls }}
      tlsConfig:
        serverName: {{ include "faultline.host" . }}
        ca:
          secret: {name: {{ $secret }}, key: ca.pem}
      {{- end }}
      # The name by which deploy/prometheus/rules.yml knows it.
      relabelings:
        - {targetLabel: job, replacement: faultline}
{{- end }}
