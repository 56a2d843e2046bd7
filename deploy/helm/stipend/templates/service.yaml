# Any member takes any request.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "stipend.selector" . | nindent 4 }}
spec:
  selector: {{- include "stipend.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8113, targetPort: http}
---
# A StatefulSet names one. Members find each other through NATS.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-members
  labels: {{- include "stipend.selector" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "stipend.selector" . | nindent 4 }}
