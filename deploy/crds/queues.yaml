# For clusters without Volcano. It takes Volcano's manifests; fields not named here are kept unchecked.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [q]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A share of the cluster.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                weight: {type: integer, minimum: 1, maximum: 65535, description: Its share among its siblings.}
                parent: {type: string}
                reclaimable: {type: boolean, description: Whether others may take back what it has borrowed.}
                capability:
                  description: The most that it may ever use.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
