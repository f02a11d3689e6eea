{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "ferrule.name" . }}
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "ferrule.labels" . | nindent 6 }}
  endpoints:
    - port: rest
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      scheme: {{ include "ferrule.scheme" . }}
      basicAuth:
        username: {name: {{ include "ferrule.usersSecret" . }}, key: reader-name}
        password: {name: {{ include "ferrule.usersSecret" . }}, key: reader-password}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        serverName: {{ include "ferrule.name" . }}
        ca:
          secret: {name: {{ include "ferrule.tlsSecret" . }}, key: ca.crt}
      {{- end }}
{{- end }}
