# Every replica mounts it, and its file system must honour flock.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: hearth-state}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
