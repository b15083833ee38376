# kubectl apply --kustomize deploy/kubernetes, once the Secret exists. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - nodes.yaml
  - proxy.yaml
images:
  # Add newName to say where you pushed the image.
  - name: slotwise
    newTag: 0.2.0
