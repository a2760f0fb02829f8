#!/bin/bash
apt_install systemd systemd-journal-remote
