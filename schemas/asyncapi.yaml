asyncapi: 3.0.0
info:
  title: slotstream
  version: "1"
  description: >-
    GPU scheduling and accounting for Kubernetes. All records of a cluster share one partition of each
    topic. Delivery is at least once. Addresses are shown with the default prefix.
defaultContentType: application/json
