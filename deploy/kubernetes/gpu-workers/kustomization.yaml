apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../workers]
namePrefix: gpu-
labels: [{ pairs: { device: gpu }, includeSelectors: true }]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: { name: worker }
      spec:
        template:
          spec:
            tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
            containers:
              - name: worker
                resources:
                  requests: { nvidia.com/gpu: 1 }
                  limits: { nvidia.com/gpu: 1 }
