#!/bin/bash
# The package builders, and the system that the packaging tests boot.
apt_install binutils debootstrap iproute2 rpm systemd systemd-container
tests/e2e/packaging/make-root
