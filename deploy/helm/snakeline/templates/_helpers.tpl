{{- define "snakeline.name" -}}
{{- if contains "snakeline" .Release.Name -}}
{{- .Release.Name | trunc 57 | trimSuffix "-" -}}
{{- else -}}
{{- printf "%s-snakeline" .Release.Name | trunc 57 | trimSuffix "-" -}}
{{- end -}}
{{- end -}}

{{- define "snakeline.selector" -}}
app.kubernetes.io/name: snakeline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "snakeline.labels" -}}
{{ include "snakeline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "snakeline.workersNamespace" -}}
{{- .Values.workers.namespace | default .Release.Namespace -}}
{{- end -}}

{{- define "snakeline.workers" -}}
{{- $workers := .Values.workers -}}
{{- $service := required "set workers.service to the Service of the model server's pods" $workers.service -}}
k8s+{{ $workers.scheme }}://{{ $service }}.{{ include "snakeline.workersNamespace" . }}:{{ $workers.port }}
{{- if and $workers.grpcPort (hasPrefix "http" $workers.scheme) }}?grpc={{ $workers.grpcPort }}{{ end -}}
{{- end -}}

{{- define "snakeline.tokenSecret" -}}
{{- .Values.adminTokenSecret | default (printf "%s-admin" (include "snakeline.name" .)) -}}
{{- end -}}
