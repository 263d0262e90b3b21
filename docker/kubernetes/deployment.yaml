apiVersion: apps/v1
kind: Deployment
metadata: {name: hearth}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: hearth}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hearth}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hearth
          image: hearth
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: HEARTH_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: hearth-admin, key: token}
            - {name: HEARTH_LOG_FORMAT, value: json}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Traffic keeps coming until every proxy has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: hearth-models, readOnly: true}
        - name: state
          persistentVolumeClaim: {claimName: hearth-state}
