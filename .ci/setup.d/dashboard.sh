#!/bin/bash
# The browser that drives the dashboard, and the clients of the API and the metrics.
apt_install chromium chromium-driver
conda_install buf grpcurl
pip_install grpcio grpcio-reflection

# Only promtool is wanted, and installing its package would start a Prometheus.
if ! command -v promtool >/dev/null; then
  folder=$(mktemp -d)
  apt-get update -qq
  (cd "$folder" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
  install "$folder/usr/bin/promtool" "$CI_TOOLS/conda/bin/"
  rm -r "$folder"
fi
