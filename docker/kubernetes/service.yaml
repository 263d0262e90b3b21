apiVersion: v1
kind: Service
metadata: {name: hearth}
spec:
  selector: {app.kubernetes.io/name: hearth}
  ports:
    - {name: http, port: 8000, targetPort: http}
