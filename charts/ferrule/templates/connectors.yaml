{{- if .Values.connectors }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ferrule.name" . }}-connectors
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
data:
  connectors.yaml: |
    {{- range $name, $config := .Values.connectors }}
    {{- $texts := dict }}
    {{- range $key, $value := $config }}{{ $_ := set $texts $key (include "ferrule.text" $value) }}{{ end }}
    ---
    name: {{ toJson $name }}
    config: {{ toJson $texts }}
    {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "ferrule.name" . }}-apply
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "ferrule.applyJob" . | nindent 2 }}
{{- if .Values.apply.schedule }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "ferrule.name" . }}-apply
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.apply.schedule | quote }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      {{- include "ferrule.applyJob" . | nindent 6 }}
{{- end }}
{{- end }}
