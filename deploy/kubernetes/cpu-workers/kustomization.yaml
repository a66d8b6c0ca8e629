apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../workers]
namePrefix: cpu-
labels: [{ pairs: { device: cpu }, includeSelectors: true }]
