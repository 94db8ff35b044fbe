# Serves the built-in ops under KServe, whose gateway must do the authentication. Replicas share no
# state, so this suits stateless calls.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata: {name: tensord}
spec:
  protocolVersions: [v2]
  supportedModelFormats:
    - {name: tensord, version: "1", autoSelect: true}
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  containers:
    - name: kserve-container
      image: tensord:full
      args: [--listen=0.0.0.0:8080, --metrics-listen=0.0.0.0:8002, --no-auth, --log-format=json]
      env:
        - {name: TENSORD_STATE_DIR, value: ""}
      resources:
        limits: {nvidia.com/gpu: "1", memory: 8Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8002}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
