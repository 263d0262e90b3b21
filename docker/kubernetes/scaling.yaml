apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: hearth}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: hearth}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: hearth}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hearth}
