{{- /* What an earlier install has made is kept. */ -}}
{{- if not .Values.users.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "ferrule.usersSecret" .) }}
{{- $admin := dig "data" "admin-password" "" $earlier | b64dec | default (randAlphaNum 32) }}
{{- $reader := dig "data" "reader-password" "" $earlier | b64dec | default (randAlphaNum 32) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "ferrule.name" . }}-users
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
data:
  admin.properties: {{ printf "admin=%s" $admin | b64enc }}
  readonly.properties: {{ printf "reader=%s" $reader | b64enc }}
  admin-password: {{ b64enc $admin }}
  reader-name: {{ b64enc "reader" }}
  reader-password: {{ b64enc $reader }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "ferrule.tlsSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "ferrule.name" . }}-tls
  labels:
    {{- include "ferrule.labels" . | nindent 4 }}
{{- if $earlier }}
data: {{ toJson $earlier.data }}
{{- else }}
{{- $name := include "ferrule.name" . }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $names := list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) "localhost" }}
{{- $authority := genCA (printf "%s authority" $name) 3650 }}
{{- $certificate := genSignedCert $name (list) $names 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls-combined.pem: {{ printf "%s%s" $certificate.Key $certificate.Cert | b64enc }}
{{- end }}
{{- end }}
