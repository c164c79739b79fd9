asyncapi: 3.0.0
info:
  title: slotstream
  version: "1"
  description: >-
    GPU scheduling and accounting for Kubernetes. All records of a cluster share one partition of each
    topic. Delivery is at least once. Addresses are shown with the default prefix.
defaultContentType: application/json

channels:
  schedulingEvents:
    address: slotstream.scheduling-events
    description: CloudEvents 1.0 about jobs and nodes' maintenance, in structured JSON. A repeat has the same id.
    messages:
      message:
        contentType: application/cloudevents+json
        payload: {$ref: ./scheduling-event.schema.json}
        bindings:
          kafka:
            key: {type: string, description: the cluster}
  ledger:
    address: slotstream.ledger
    description: Allocations, node and queue history, marks and gaps. Kept for ever.
    messages:
      message:
        payload: {$ref: ./ledger-record.schema.json}
        bindings:
          kafka:
            key: {type: string, description: the cluster}
  nodes:
    address: slotstream.nodes
    description: Each node's current totals. Compacted; a null value deletes the key.
    messages:
      message:
        payload: {$ref: ./node-row.schema.json}
        bindings:
          kafka:
            key: {type: string, description: cluster/node}
  jobs:
    address: slotstream.jobs
    description: Each job's current totals. Compacted; a null value deletes the key.
    messages:
      message:
        payload: {$ref: ./job-row.schema.json}
        bindings:
          kafka:
            key: {type: string, description: cluster/namespace/job}
  deadLetters:
    address: slotstream.dead-letters
    description: Input that was set aside, with its place and cause.
    messages:
      message:
        payload: {$ref: ./dead-letter.schema.json}
        bindings:
          kafka:
            key: {type: string, description: the cluster}
  clusterEvents:
    address: slotstream.cluster-events
    description: Internal. Frames of pruned watch events, from a connector or a replay.
    messages:
      message:
        payload: {$ref: ./frame.schema.json}
        bindings:
          kafka:
            key: {type: string, description: the cluster}
  control:
    address: slotstream.control
    description: Internal. What the engine asks of its connector.
    messages:
      message:
        payload: {$ref: ./control.schema.json}
        bindings:
          kafka:
            key: {type: string, description: the cluster}

operations:
  sendSchedulingEvents:
    action: send
    channel: {$ref: "#/channels/schedulingEvents"}
  sendLedger:
    action: send
    channel: {$ref: "#/channels/ledger"}
  sendNodes:
    action: send
    channel: {$ref: "#/channels/nodes"}
  sendJobs:
    action: send
    channel: {$ref: "#/channels/jobs"}
  sendDeadLetters:
    action: send
    channel: {$ref: "#/channels/deadLetters"}
  sendClusterEvents:
    action: send
    channel: {$ref: "#/channels/clusterEvents"}
  sendControl:
    action: send
    channel: {$ref: "#/channels/control"}
