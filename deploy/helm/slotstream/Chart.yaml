apiVersion: v2
name: slotstream
description: GPU scheduling and accounting for Kubernetes, from one event stream
type: application
version: 0.2.0
appVersion: "0.2.0"
