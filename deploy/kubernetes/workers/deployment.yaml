apiVersion: apps/v1
kind: Deployment
metadata: { name: worker }
spec:
  replicas: 1
  selector: { matchLabels: { app: worker } }
  template:
    metadata: { labels: { app: worker } }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60 # time to write a checkpoint and hand the job back
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: worker
          image: clfq
          command: [clfq, worker]
          env:
            - name: PASSWORD
              valueFrom: { secretKeyRef: { name: clfq, key: secret } }
            - { name: CLFQ_URL, value: "redis://:$(PASSWORD)@redis:6379/0" }
            - { name: CLFQ_CACHE_SIZE, value: 20GB }
          resources: { requests: { cpu: "4", memory: 8Gi }, limits: { cpu: "4" } }
          volumeMounts: [{ name: cache, mountPath: /data }]
      volumes: [{ name: cache, emptyDir: {} }]
