apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ferrule.name" . }}
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
data:
  worker.properties: {{ include "ferrule.workerProperties" . | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "ferrule.name" . }}
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "ferrule.workerLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ferrule.workerLabels" . | nindent 8 }}
      annotations:
        # A worker reads its settings only at its start.
        checksum/config: {{ include "ferrule.workerProperties" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "ferrule.pod" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "ferrule.workerLabels" . | nindent 14 }}
      containers:
        - name: worker
          {{- include "ferrule.container" . | nindent 10 }}
          args: [run, /etc/ferrule/config/worker.properties]
          env:
            - name: CONNECT_REST_ADVERTISED_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- if .Values.pluginPullSecret }}
            - name: DOCKER_CONFIG
              value: /etc/ferrule/registries
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: rest, containerPort: 8083}
          {{- $scheme := include "ferrule.scheme" . | upper }}
          # A worker answers only once it has fetched its plugins.
          startupProbe:
            httpGet: {path: /ferrule/v1/live, port: rest, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /ferrule/v1/live, port: rest, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ferrule/v1/ready, port: rest, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ferrule}
            - {name: config, mountPath: /etc/ferrule/config, readOnly: true}
            - {name: users, mountPath: /etc/ferrule/users, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/ferrule/tls, readOnly: true}
            {{- end }}
            {{- if .Values.pluginPullSecret }}
            - {name: registries, mountPath: /etc/ferrule/registries, readOnly: true}
            {{- end }}
            {{- range $number, $name := .Values.secrets }}
            - {name: secret-{{ $number }}, mountPath: /etc/ferrule/secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        # A cluster keeps only caches on its disks.
        - name: data
          emptyDir: {}
        - name: config
          configMap:
            name: {{ include "ferrule.name" . }}
        - name: users
          secret:
            secretName: {{ include "ferrule.usersSecret" . }}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret:
            secretName: {{ include "ferrule.tlsSecret" . }}
        {{- end }}
        {{- with .Values.pluginPullSecret }}
        - name: registries
          secret:
            secretName: {{ . }}
            items: [{key: .dockerconfigjson, path: config.json}]
        {{- end }}
        {{- range $number, $name := .Values.secrets }}
        - name: secret-{{ $number }}
          secret:
            secretName: {{ $name }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ferrule.name" . }}
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "ferrule.workerLabels" . | nindent 4 }}
  ports:
    - {name: rest, port: {{ .Values.service.port }}, targetPort: rest, appProtocol: {{ include "ferrule.scheme" . }}}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ferrule.name" . }}
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "ferrule.workerLabels" . | nindent 6 }}
{{- end }}
