apiVersion: v1
kind: Service
metadata: { name: mlflow }
spec:
  selector: { app: mlflow }
  ports: [{ port: 5000 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: mlflow }
spec:
  serviceName: mlflow
  selector: { matchLabels: { app: mlflow } }
  template:
    metadata: { labels: { app: mlflow } }
    spec:
      enableServiceLinks: false # they would set MLFLOW_PORT to a URL
      securityContext: { runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: mlflow
          image: clfq
          command: [clfq, up, --foreground, --workers=0, --listen=0.0.0.0, --mlflow-port=5000]
          args: ["--redis=redis://redis:6379/0"]
          env:
            - name: CLFQ_SECRET
              valueFrom: { secretKeyRef: { name: clfq, key: secret } }
            - name: CLFQ_MLFLOW_DATABASE # SQLite on the volume, unless the Secret has this key
              valueFrom: { secretKeyRef: { name: clfq, key: database, optional: true } }
            - { name: CLFQ_MLFLOW_URL, value: "http://mlflow:5000" }
          readinessProbe: { httpGet: { path: /health, port: 5000 } }
          resources: { requests: { cpu: "1", memory: 1Gi } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 200Gi } } }
