# The images of deploy/kubernetes/Dockerfile, as REGISTRY/faultline-agent:TAG and REGISTRY/faultline-aggregator:TAG.
image:
  registry: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

credentials:
  # Makes an authority, a certificate and tokens at the first install, and keeps them through upgrades.
  # Turn it off where the chart is rendered without the cluster, as by Argo CD, and make the Secrets yourself.
  generate: true
  # Further DNS names for the aggregator's certificate.
  hosts: []
  # Off, tokens travel unencrypted. That is only for a service mesh which encrypts.
  tls: true

kube:
  enabled: true
  # What is done to an unfit node: none, cordon or taint.
  action: none
  # The percentage of nodes with agents that may be held out.
  maxOut: 10
  # Only logs what it would do to nodes, and is allowed to write nothing.
  dryRun: false
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

agent:
  # agent.toml, but for its [host] table, and then the lines of that table.
  config: ""
  hostConfig: ""
  # Believe a Slurm that runs inside pods. Whoever can run a pod can then forge its jobs.
  slurmInPods: false
  nvidia:
    # A privileged container that runs NVML for the agent. A fleet with only AMD's GPUs needs none.
    enabled: true
    # It finds NVML in the operator's driver container or under the host's /usr. For any other place, name NVIDIA's
    # runtime here, or set `nri` if the operator runs its NRI plugin.
    runtimeClassName: ""
    nri: false
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
  # It runs on the nodes where one of these labels is "true". With none, it runs on all.
  nodeLabels:
    - nvidia.com/gpu.present
    - feature.node.kubernetes.io/amd-gpu
    - feature.node.kubernetes.io/amd-vgpu
  nodeSelector: {}
  # It is needed most on a node that has been tainted as faulty.
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}
  helperResources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

aggregator:
  # aggregator.toml, for receivers and retention.
  config: ""
  # A Secret of files that `config` names, which appear in /etc/faultline/secrets.
  secret: ""
  # The dashboard's address as people reach it, for the links in messages.
  externalUrl: ""
  # The volume of the embedded ClickHouse.
  storage:
    size: 50Gi
    className: ""
  # With a url, this server is used instead, and there is no volume.
  clickhouse:
    url: ""
    database: faultline
    user: default
    # A Secret with the key `password`.
    passwordSecret: ""
  # More than one needs an outside ClickHouse.
  replicas: 1
  serviceType: ClusterIP
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 6Gi}
  nodeSelector: {}
  tolerations: []

# For the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
