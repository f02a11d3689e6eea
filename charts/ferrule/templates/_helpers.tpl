{{/* A CronJob's name may have 52 characters, with its suffix. */}}
{{- define "ferrule.name" -}}
{{- ternary .Release.Name (printf "%s-ferrule" .Release.Name) (contains "ferrule" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "ferrule.labels" -}}
app.kubernetes.io/name: ferrule
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "ferrule.workerLabels" -}}
{{ include "ferrule.labels" . }}
app.kubernetes.io/component: worker
{{- end -}}

{{- define "ferrule.scheme" -}}
{{- ternary "https" "http" .Values.tls.enabled -}}
{{- end -}}

{{- define "ferrule.usersSecret" -}}
{{- .Values.users.existingSecret | default (printf "%s-users" (include "ferrule.name" .)) -}}
{{- end -}}

{{- define "ferrule.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "ferrule.name" .)) -}}
{{- end -}}

{{/* Helm reads every number as a float, which would print a large one with an exponent. */}}
{{- define "ferrule.text" -}}
{{- if kindIs "string" . }}{{ . }}
{{- else if or (kindIs "float64" .) (kindIs "int64" .) (kindIs "bool" .) }}{{ toJson . }}
{{- else }}{{ fail (printf "A setting must be text, a number or a boolean, and not a %s. Write each key with its dots, and a list with commas" (kindOf .)) }}
{{- end -}}
{{- end -}}

{{- define "ferrule.workerProperties" -}}
{{- $group := printf "%s-%s" .Release.Namespace (include "ferrule.name" .) -}}
{{- $settings := dict
  "bootstrap.servers" (required "Set bootstrapServers to your Kafka brokers" .Values.bootstrapServers)
  "group.id" $group
  "config.storage.topic" (printf "%s-configs" $group)
  "offset.storage.topic" (printf "%s-offsets" $group)
  "status.storage.topic" (printf "%s-statuses" $group)
  "listeners" (printf "%s://0.0.0.0:8083" (include "ferrule.scheme" .))
  "rest.auth.admin.file" "/etc/ferrule/users/admin.properties"
  "rest.auth.readonly.file" "/etc/ferrule/users/readonly.properties"
  "config.providers" "dir"
  "config.providers.dir.class" "org.apache.kafka.common.config.provider.DirectoryConfigProvider"
  "config.providers.dir.param.allowed.paths" "/etc/ferrule/secrets"
  "plugin.artifacts" (join "," .Values.plugins)
-}}
{{- if .Values.tls.enabled -}}
{{- /* Workers reach each other at their pods' addresses, which no certificate has. */ -}}
{{- $settings = merge $settings (dict
  "listeners.https.ssl.keystore.type" "PEM"
  "listeners.https.ssl.keystore.location" "/etc/ferrule/tls/tls-combined.pem"
  "listeners.https.ssl.truststore.type" "PEM"
  "listeners.https.ssl.truststore.location" "/etc/ferrule/tls/ca.crt"
  "listeners.https.ssl.endpoint.identification.algorithm" ""
) -}}
{{- else -}}
{{- $_ := set $settings "rest.allow.cleartext.passwords" true -}}
{{- end -}}
{{- range $key, $value := .Values.config }}{{ $_ := set $settings $key $value }}{{ end -}}
{{- range $key, $value := $settings -}}
{{ $key }}={{ include "ferrule.text" $value | replace "\\" "\\\\" | replace "\n" "\\n" }}
{{ end -}}
{{- end -}}

{{- define "ferrule.pod" -}}
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ . }}
{{- end }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end -}}

{{- define "ferrule.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
{{- end -}}

{{- define "ferrule.applyJob" -}}
backoffLimit: 6
activeDeadlineSeconds: 540
template:
  metadata:
    labels:
      {{- include "ferrule.labels" . | nindent 6 }}
      app.kubernetes.io/component: apply
  spec:
    {{- include "ferrule.pod" . | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: apply
        {{- include "ferrule.container" . | nindent 8 }}
        args: [apply, {{ if .Values.apply.prune }}--prune, {{ end }}/etc/ferrule/connectors/connectors.yaml]
        env:
          - name: PASSWORD
            valueFrom:
              secretKeyRef:
                name: {{ include "ferrule.usersSecret" . }}
                key: admin-password
          - name: FERRULE_URL
            value: "{{ include "ferrule.scheme" . }}://admin:$(PASSWORD)@{{ include "ferrule.name" . }}:{{ .Values.service.port }}"
          {{- if .Values.tls.enabled }}
          - name: SSL_CERT_FILE
            value: /etc/ferrule/tls/ca.crt
          {{- end }}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 256Mi}
        volumeMounts:
          - {name: connectors, mountPath: /etc/ferrule/connectors, readOnly: true}
          {{- if .Values.tls.enabled }}
          - {name: tls, mountPath: /etc/ferrule/tls, readOnly: true}
          {{- end }}
    volumes:
      - name: connectors
        configMap:
          name: {{ include "ferrule.name" . }}-connectors
      {{- if .Values.tls.enabled }}
      - name: tls
        secret:
          secretName: {{ include "ferrule.tlsSecret" . }}
          items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
{{- end -}}
