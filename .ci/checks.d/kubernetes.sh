#!/bin/bash
helm lint --strict deploy/helm/faultline
