{{/* Short enough for a StatefulSet's pods, whose labels add to it. */}}
{{- define "faultline.name" -}}
{{- ternary .Release.Name (printf "%s-faultline" .Release.Name) (contains "faultline" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "faultline.host" -}}
{{ include "faultline.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "faultline.scheme" -}}
{{ ternary "https" "http" .Values.credentials.tls }}
{{- end }}

{{/* The rest take a list of the chart's context and one word. */}}

{{- define "faultline.selector" -}}
app.kubernetes.io/name: faultline-{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "faultline.metadata" -}}
{{- $root := first . -}}
name: {{ include "faultline.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "faultline.selector" . | nindent 2 }}
{{- end }}

{{- define "faultline.image" -}}
{{- $root := first . -}}
{{- with $root.Values.image -}}
image: {{ printf "%s/faultline-%s:%s" (trimSuffix "/" .registry) (last $) (.tag | default $root.Chart.AppVersion) | trimPrefix "/" | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What every pod has. The word is its key in the values. */}}
{{- define "faultline.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
# The Service's name would otherwise turn into FAULTLINE_* variables.
enableServiceLinks: false
nodeSelector: {{ merge (deepCopy $own.nodeSelector) (dict "kubernetes.io/os" "linux") | toJson }}
tolerations: {{ toJson $own.tolerations }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* How a client reaches the aggregator at the host that the word names. */}}
{{- define "faultline.client" -}}
{{- $root := first . -}}
- {name: FAULTLINE_SERVER, value: "{{ include "faultline.scheme" $root }}://{{ last . }}:7440"}
- {name: FAULTLINE_TOKEN_FILE, value: /etc/faultline/client/token}
{{- if $root.Values.credentials.tls }}
- {name: FAULTLINE_CA_FILE, value: /etc/faultline/client/ca.pem}
{{- else }}
- {name: FAULTLINE_INSECURE_TOKEN, value: "true"}
{{- end }}
{{- end }}

{{- define "faultline.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{- define "faultline.nonRoot" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}
