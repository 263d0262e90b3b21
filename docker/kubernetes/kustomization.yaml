# Needs the Secret hearth-admin, with the key `token`, and a volume claim hearth-models that holds the repository.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, state.yaml, scaling.yaml]
labels:
  - pairs: {app.kubernetes.io/name: hearth}
images:
  - {name: hearth, newTag: 0.1.0}
