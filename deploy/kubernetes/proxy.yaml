apiVersion: v1
kind: Service
metadata:
  name: slotwise
  labels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: proxy}
spec:
  selector: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: proxy}
  ports:
    - {name: plain, port: 6379}
    - {name: cluster-aware, port: 6380}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slotwise-proxy
  labels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: proxy}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: proxy}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: slotwise
                    app.kubernetes.io/component: proxy
      containers:
        - name: proxy
          image: slotwise
          args:
            - proxy
            - --port=6379
            - --bind=0.0.0.0
            - --metrics-port=9121
            - --proxy-node-listener=pods
            - --seeds=slotwise-0.slotwise-nodes:7000,slotwise-1.slotwise-nodes:7000,slotwise-2.slotwise-nodes:7000
          env:
            - name: SLOTWISE_REQUIREPASS
              valueFrom: {secretKeyRef: {name: slotwise, key: password}}
            - name: SLOTWISE_CLUSTER_SECRET
              valueFrom: {secretKeyRef: {name: slotwise, key: cluster-secret}}
          ports:
            - {name: plain, containerPort: 6379}
            - {name: cluster-aware, containerPort: 6380}
            - {name: metrics, containerPort: 9121}
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            timeoutSeconds: 10
          lifecycle:
            # Time for the Service to stop sending new clients here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # For `slotwise export`.
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slotwise-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: proxy}
