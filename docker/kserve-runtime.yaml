# An InferenceService chooses it with `runtime: hearth`. Its storageUri is a model repository.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata: {name: hearth}
spec:
  annotations: {prometheus.kserve.io/port: "8080", prometheus.kserve.io/path: /metrics}
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2, v1]
  containers:
    - name: kserve-container
      image: hearth:0.1.0
      args: [serve, /mnt/models, --port=8080]
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: state, mountPath: /state}
  volumes:
    - {name: state, emptyDir: {}}
