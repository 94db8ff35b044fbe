# Serves ONNX models and the built-in ops under KServe, whose gateway must do the authentication.
# Replicas share no state, so this suits stateless calls.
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
        - --host-memory-limit=8G
        - --no-auth
        - --log-format=json
      env:
        - {name: TENSORD_EPHEMERAL, value: "true"}
      resources:
        # The host memory limit, and what docs/deploying.md says comes on top of it.
        requests: {cpu: "4", memory: 16Gi}
        limits: {nvidia.com/gpu: "1", cpu: "4", memory: 16Gi}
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
      # A model repository, NAME/VERSION/model.onnx, which KServe puts at /mnt/models. Here it is the
      # folder `repository` of the claim `models`. Leave out both keys to serve the ops alone.
      storageUri: pvc://models/repository
      env:
        - {name: TENSORD_MODEL_REPOSITORY, value: /mnt/models}
