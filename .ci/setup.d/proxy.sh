#!/bin/bash
# Only nginx's binary is wanted, and installing its package would start a web server.
if ! command -v nginx >/dev/null; then
  folder=$(mktemp -d)
  apt-get update -qq
  (cd "$folder" && apt-get download -qq nginx && dpkg-deb --extract nginx_*.deb .)
  install -D -t "$CI_TOOLS/conda/bin" "$folder/usr/sbin/nginx"
  rm -r "$folder"
fi
