apiVersion: v2
name: slotstream
description: GPU scheduling and accounting for Kubernetes, from one event stream
type: application
version: 0.1.0
appVersion: "0.1.0"
