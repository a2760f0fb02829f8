#!/bin/bash
# A real API server with its clients, and a container engine for the image.
apt_install openssl podman runc
conda_install etcd kubernetes-server kubernetes-client kubernetes-helm
