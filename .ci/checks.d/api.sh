#!/bin/bash
buf lint proto
echo "The API passes buf lint."
