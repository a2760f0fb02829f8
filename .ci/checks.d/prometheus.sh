#!/bin/bash
promtool check rules deploy/prometheus/rules.yml
promtool test rules deploy/prometheus/rules.test.yml
promtool check config deploy/prometheus/prometheus.yml
