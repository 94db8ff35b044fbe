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
      args:
        - --listen=0.0.0.0:8080
        - --metrics-listen=0.0.0.0:8002
        - --device=cuda
        - --no-auth
        - --log-format=json
      env:
        - {name: TENSORD_EPHEMERAL, value: "true"}
      resources:
        # The daemon sizes its threads and its host memory by these. KServe's own are much smaller.
        requests: {cpu: "4", memory: 8Gi}
        limits: {nvidia.com/gpu: "1", cpu: "4", memory: 8Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8002}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: tmp, emptyDir: {}}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: tensord}
spec:
  predictor:
    model:
      modelFormat: {name: tensord}
      # KServe assumes v1, and would then find no runtime.
      protocolVersion: v2
