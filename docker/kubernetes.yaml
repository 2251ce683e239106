# Needs a Secret named talkover (see docs/scaling.md), an Ingress for the Service, and KEDA.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: talkover
spec:
  selector:
    matchLabels: { app: talkover }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: talkover }
    spec:
      # Audio comes straight to the node, so there is one pod on each.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 1830
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: talkover
          image: talkover:0.1.0
          args: [serve, --workers=4, --udp-ports=40000-40999, --drain-s=1800]
          envFrom:
            - secretRef: { name: talkover }
          ports:
            - { name: http, containerPort: 8080, hostPort: 8080 }
          # A CPU limit would throttle the audio clock.
          resources:
            requests: { cpu: "4", memory: 2Gi }
            limits: { memory: 4Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          lifecycle:
            # The ingress learns that the pod is going before the pod refuses calls.
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /home/talkover }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: talkover
spec:
  selector: { app: talkover }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: talkover
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: talkover }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: talkover
spec:
  scaleTargetRef: { name: talkover }
  minReplicaCount: 2
  maxReplicaCount: 50
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: { stabilizationWindowSeconds: 900 }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(talkover_active_calls)
        threshold: "100" # calls a pod: 25 for each worker
