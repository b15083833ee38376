apiVersion: v1
kind: Service
metadata:
  name: slotwise-nodes
  labels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
spec:
  clusterIP: None
  # A node becomes ready by finding the others, so their names must resolve before that.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
  ports:
    - {name: clients, port: 7000}
    - {name: bus, port: 17000}
    - {name: metrics, port: 9121}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slotwise
  labels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
spec:
  serviceName: slotwise-nodes
  replicas: 6
  # No node is ready alone, so they start together. Updates still go one by one.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
    spec:
      # On SIGTERM a primary hands its shard to its replica before it exits.
      terminationGracePeriodSeconds: 60
      # Those variables would begin with SLOTWISE_, and be taken for settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # Required, since a pod that moved next to its shard's other copy would go unnoticed.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
      containers:
        - name: node
          image: slotwise
          args:
            - node
            - --port=7000
            - --bind=0.0.0.0
            - --dir=/var/lib/slotwise/data
            - --metrics-port=9121
            - --cluster-enabled=yes
            - --shards=3
            - --replicas=1
            - --seeds=slotwise-0.slotwise-nodes:7000,slotwise-1.slotwise-nodes:7000,slotwise-2.slotwise-nodes:7000,slotwise-3.slotwise-nodes:7000,slotwise-4.slotwise-nodes:7000,slotwise-5.slotwise-nodes:7000
            # Clients get a name, which outlasts the pod. The bus and the proxy get the address, as
            # DNS may give the last pod's for a while.
            - --cluster-announce-hostname=$(POD_NAME).slotwise-nodes.$(NAMESPACE).svc
            - --cluster-announce-ip=$(POD_IP)
            - --cluster-listeners=pods:7100=$(POD_IP):7100
            - --cluster-host=$(MACHINE)
            # A pod that was scaled away gets its old volume back.
            - --cluster-rejoin=yes
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: MACHINE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: SLOTWISE_REQUIREPASS
              valueFrom: {secretKeyRef: {name: slotwise, key: password}}
            - name: SLOTWISE_CLUSTER_SECRET
              valueFrom: {secretKeyRef: {name: slotwise, key: cluster-secret}}
          ports:
            - {name: clients, containerPort: 7000}
            - {name: bus, containerPort: 17000}
            - {name: metrics, containerPort: 9121}
            - {name: proxies, containerPort: 7100}
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            # Rollouts and drains wait for this before they hand the pod a shard. Until then its
            # name may lead to the last pod, as the cluster's DNS keeps answers for 30 seconds.
            initialDelaySeconds: 35
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient: the cluster fails over by itself, and one long command is no hang.
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # `maxmemory` follows from it.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/slotwise/data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slotwise-nodes
spec:
  # Ready means in sync, so a drain waits until the last node that moved has caught up.
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: slotwise, app.kubernetes.io/component: node}
