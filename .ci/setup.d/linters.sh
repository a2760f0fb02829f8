#!/bin/bash
apt_install shellcheck
pip_install ruff mypy
