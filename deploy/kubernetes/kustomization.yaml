# Needs a Secret named clfq with the key `secret`; docs/cluster.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: clfq
resources: [redis.yaml, mlflow.yaml, cpu-workers, gpu-workers]
images:
  - name: clfq # point newName at the registry that you pushed deploy/Dockerfile's image to
    newName: clfq
    newTag: 0.1.0
