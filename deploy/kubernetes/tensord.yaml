# One daemon for each GPU, at tensord-N.tensord:8000. Fill the Secret from `tensorctl token NAME`.
apiVersion: v1
kind: Secret
metadata: {name: tensord-tenants}
stringData:
  tenants.json: '{"tenants": []}'
---
apiVersion: v1
kind: Service
metadata: {name: tensord}
spec:
  clusterIP: None
  selector: {app: tensord}
  ports:
    - {name: http, port: 8000}
    - {name: metrics, port: 8002}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tensord}
spec:
  serviceName: tensord
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: tensord}
  template:
    metadata:
      labels: {app: tensord}
    spec:
      # Time to drain, and to write the last checkpoint.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      # The Service would otherwise set variables that start with TENSORD_.
      enableServiceLinks: false
      securityContext:
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensord
          image: tensord:full
          args:
            - --tenants=/etc/tensord/tenants.json
            - --metrics-listen=0.0.0.0:8002
            - --device=cuda
            - --host-memory-limit=8G
            - --log-format=json
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 8002}
          resources:
            # The host memory limit, and what docs/deploying.md says comes on top of it.
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: "1", memory: 16Gi}
          # It is live while it restores its state and replays its log, and ready after.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: metrics}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: metrics}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/tensord, subPath: state}
            - {name: tenants, mountPath: /etc/tensord, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tenants, secret: {secretName: tensord-tenants}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Three times a full 80 GB card: the last checkpoint and the log stay until the next is whole.
          requests: {storage: 240Gi}
