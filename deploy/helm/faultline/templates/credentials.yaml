{{- /* Each holder has a Secret of its own, and the aggregator's has only the tokens' hashes. */}}
{{- if .Values.credentials.generate }}
{{- $name := include "faultline.name" . }}
{{- $hosts := concat (list (include "faultline.host" .) $name "localhost") .Values.credentials.hosts }}
{{- $server := (lookup "v1" "Secret" .Release.Namespace (printf "%s-aggregator" $name)).data | default dict }}
{{- $authority := (lookup "v1" "Secret" .Release.Namespace (printf "%s-authority" $name)).data }}
{{- $ca := "" }}
{{- if $authority }}
{{- $ca = buildCustomCert (get $authority "ca.pem") (get $authority "key.pem") }}
{{- else }}
{{- $ca = genCA (printf "%s authority" $name) 3650 }}
{{- end }}
{{- $issued := printf "%s %s" (sha256sum $ca.Cert) (join " " $hosts) | b64enc }}
{{- if ne (get $server "issued-for") $issued }}
{{- $new := genSignedCert $name (list "127.0.0.1") $hosts 3650 $ca }}
{{- $server = dict "cert.pem" (b64enc $new.Cert) "key.pem" (b64enc $new.Key) }}
{{- end }}
{{- $tokens := "version = 1\n" }}
{{- $holders := dict "agent" (list "ingest") "kube" (list "cluster") "admin" (list "read" "administer") "viewer" (list "read") "metrics" (list "health") }}
{{- range $holder, $rights := $holders }}
{{- $old := (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" $name $holder)).data | default dict }}
{{- $token := get $old "token" | b64dec | default (printf "flt_%s" (randAlphaNum 43)) }}
{{- $tokens = printf "%s\n[[token]]\nname = %q\nsha256 = %q\nrights = %s\n" $tokens $holder (sha256sum $token) (toJson $rights) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "faultline.metadata" (list $ $holder) | nindent 2 }}
data:
  ca.pem: {{ b64enc $ca.Cert }}
  token: {{ b64enc $token }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "faultline.metadata" (list . "authority") | nindent 2 }}
data:
  ca.pem: {{ b64enc $ca.Cert }}
  key.pem: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "faultline.metadata" (list . "aggregator") | nindent 2 }}
data:
  cert.pem: {{ get $server "cert.pem" }}
  key.pem: {{ get $server "key.pem" }}
  issued-for: {{ $issued }}
  tokens.toml: {{ b64enc $tokens }}
{{- end }}
