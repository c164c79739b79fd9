# For clusters without Volcano. It takes Volcano's manifests; fields not named here are kept unchecked.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Pods that start together or not at all.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                minMember: {type: integer, minimum: 0, description: How many pods must fit before any starts.}
                minTaskMember:
                  description: The same minimum, for each role.
                  type: object
                  additionalProperties: {type: integer, minimum: 0}
                minResources:
                  description: What the minimum needs; checked against quotas before the pods exist.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                queue: {type: string}
                priorityClassName: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
