{{- $name := include "faultline.name" . }}
{{- $nvidia := .Values.agent.nvidia }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "faultline.metadata" (list . "agent") | nindent 2 }}
data:
  agent.toml: |
    state_dir = "/var/lib/faultline-agent"
    {{- .Values.agent.config | nindent 4 }}
    [host]
    slurm_in_pods = {{ .Values.agent.slurmInPods }}
    {{- if $nvidia.enabled }}
    nvml_socket = "/run/faultline-probe/nvml.sock"
    {{- end }}
    {{- .Values.agent.hostConfig | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "faultline.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "faultline.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "faultline.selector" (list . "agent") | nindent 8 }}
      annotations:
        checksum/config: {{ pick .Values.agent "config" "hostConfig" "slurmInPods" | toJson | sha256sum }}
        {{- if not $hasAppArmorField }}
        container.apparmor.security.beta.kubernetes.io/helper: unconfined
        {{- end }}
        {{- if and $nvidia.enabled $nvidia.nri }}
        nvidia.cdi.k8s.io/container.nvml: management.nvidia.com/gpu=all
        {{- end }}
    spec:
      {{- include "faultline.pod" (list . "agent") | nindent 6 }}
      {{- with .Values.agent.nodeLabels }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchExpressions: [{key: {{ quote . }}, operator: In, values: ["true"]}]
              {{- end }}
      {{- end }}
      {{- with $nvidia.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      priorityClassName: {{ quote .Values.agent.priorityClassName }}
      # The GPU drivers and the kernel log speak of the host's process ids.
      hostPID: true
      automountServiceAccountToken: false
      # The journal belongs to root, and its group's number differs between hosts.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          {{- include "faultline.image" (list . "agent") | nindent 10 }}
          args: [agent, --config, /etc/faultline/config/agent.toml]
          env:
            - name: FAULTLINE_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "faultline.client" (list . (include "faultline.host" .)) | nindent 12 }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            {{- include "faultline.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/faultline/config, readOnly: true}
            - {name: client, mountPath: /etc/faultline/client, readOnly: true}
            - {name: state, mountPath: /var/lib/faultline-agent}
            - {name: helper, mountPath: /run/faultline-helper, readOnly: true}
            - {name: journal, mountPath: /var/log/journal, readOnly: true}
            - {name: volatile-journal, mountPath: /run/log/journal, readOnly: true}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            {{- if $nvidia.enabled }}
            - {name: probe, mountPath: /run/faultline-probe, readOnly: true}
            {{- end }}
        - name: helper
          {{- include "faultline.image" (list . "agent") | nindent 10 }}
          args: [helper, --allow-user, root, --config, /etc/faultline/config/agent.toml]
          resources: {{ toJson .Values.agent.helperResources }}
          securityContext:
            {{- include "faultline.unprivileged" . | nindent 12 }}
              # faultline-helper.service gives the reason for each.
              add: [SYS_PTRACE, DAC_READ_SEARCH, SETUID, SETGID]
            {{- if $hasAppArmorField }}
            # The runtime's profile hides every process that is not under it, as a privileged pod's are not.
            appArmorProfile: {type: Unconfined}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/faultline/config, readOnly: true}
            - {name: helper, mountPath: /run/faultline-helper}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            # These links say which of a pod's logs is a container's.
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
        {{- if $nvidia.enabled }}
        # Apart from the agent, which parses jobs' text, and must start even where the driver is broken.
        - name: nvml
          {{- include "faultline.image" (list . "agent") | nindent 10 }}
          args: [probe, --listen, /run/faultline-probe/nvml.sock]
          env:
            # Under NVIDIA's runtime, these bring in NVML without taking a GPU from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources: {{ toJson $nvidia.resources }}
          securityContext:
            # Nothing less opens a GPU that the pod has not claimed.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: probe, mountPath: /run/faultline-probe}
            - {name: nvidia, mountPath: /run/nvidia, readOnly: true, mountPropagation: HostToContainer}
            - {name: host-usr, mountPath: /run/host/usr, readOnly: true}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-agent}
        - name: client
          secret: {secretName: {{ $name }}-agent, defaultMode: 256}
        # On the host, so that the spool outlives the pod.
        - name: state
          hostPath: {path: /var/lib/faultline-agent, type: DirectoryOrCreate}
        - name: helper
          emptyDir: {medium: Memory}
        # Making this folder turns a volatile journal into a persistent one, which keeps the Xid before a crash.
        - name: journal
          hostPath: {path: /var/log/journal, type: DirectoryOrCreate}
        - name: volatile-journal
          hostPath: {path: /run/log/journal, type: DirectoryOrCreate}
        - name: machine-id
          hostPath: {path: /etc/machine-id, type: File}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
        {{- if $nvidia.enabled }}
        - name: probe
          emptyDir: {medium: Memory}
        # The operator mounts its driver's root below this, and again after each upgrade.
        - name: nvidia
          hostPath: {path: /run/nvidia, type: DirectoryOrCreate}
        - name: host-usr
          hostPath: {path: /usr, type: Directory}
        {{- end }}
