apiVersion: v2
name: faultline
description: Says why a GPU job ended, whether a node is fit, and whether a rollout is behind the failures
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
