apiVersion: v1
kind: Service
metadata: { name: redis }
spec:
  selector: { app: redis }
  ports: [{ port: 6379 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: redis }
spec:
  serviceName: redis
  selector: { matchLabels: { app: redis } }
  template:
    metadata: { labels: { app: redis } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: valkey/valkey:9
          command:
            - sh
            - -c
            - |
              exec valkey-server - <<END
              requirepass "$REDISCLI_AUTH"
              dir /data
              appendonly yes
              appendfsync always
              maxmemory-policy noeviction
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: clfq, key: secret } }
          readinessProbe:
            exec: { command: [sh, -c, "valkey-cli ping | grep -q PONG"] }
          resources: { requests: { cpu: 500m, memory: 1Gi } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 10Gi } } }
