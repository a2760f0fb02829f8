{{- if .Values.kube.enabled }}
{{- $name := include "faultline.name" . }}
{{- $own := .Values.kube }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "faultline.metadata" (list . "kube") | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "faultline.selector" (list . "kube") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "faultline.selector" (list . "kube") | nindent 8 }}
    spec:
      {{- include "faultline.pod" (list . "kube") | nindent 6 }}
      serviceAccountName: {{ $name }}-kube
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "faultline.selector" (list . "kube") | nindent 14 }}
      securityContext:
        {{- include "faultline.nonRoot" . | nindent 8 }}
      containers:
        - name: kube
          {{- include "faultline.image" (list . "agent") | nindent 10 }}
          args:
            - kube
            - --max-out={{ $own.maxOut }}
            {{- if ne $own.action "none" }}
            - --{{ $own.action }}
            {{- end }}
            {{- if $own.dryRun }}
            - --dry-run
            {{- end }}
          env:
            {{- include "faultline.client" (list . (include "faultline.host" .)) | nindent 12 }}
          resources: {{ toJson $own.resources }}
          securityContext:
            {{- include "faultline.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: client, mountPath: /etc/faultline/client, readOnly: true}
      volumes:
        - name: client
          secret: {secretName: {{ $name }}-kube, defaultMode: 288}
{{- end }}
