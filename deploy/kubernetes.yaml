# The exporter on each node that has SGX. Put your own image's name in, as docs/deploy.md describes.
apiVersion: v1
kind: Namespace
metadata:
  name: sgxprof
  labels:
    # No stricter level allows hostPID, or these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sgxprof
  namespace: sgxprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sgxprof
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sgxprof
    spec:
      # Node Feature Discovery sets this label, with the rules of Intel's device plugins.
      nodeSelector:
        intel.feature.node.kubernetes.io/sgx: "true"
      # Nodes with SGX are often tainted, to keep other work off them.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      # The enclaves are processes of other pods. No device and no folder of the host is needed.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: sgxprof
          image: registry.example/sgxprof:0.1.0
          # The brackets suit an address of either family.
          args: ["serve", "--listen", "[$(POD_IP)]:9464"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            httpGet:
              path: /
              port: metrics
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 59464
            runAsGroup: 59464
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile:
              type: RuntimeDefault
            # The default profile lets a container read only processes of that same profile.
            appArmorProfile:
              type: Unconfined
---
# The exporter has no authentication, so only the namespace of Prometheus may reach it.
# It makes no connection of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sgxprof
  namespace: sgxprof
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: sgxprof
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
