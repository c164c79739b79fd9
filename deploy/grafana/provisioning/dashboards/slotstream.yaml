apiVersion: 1
providers:
  - name: slotstream
    folder: slotstream
    type: file
    options:
      path: /etc/grafana/slotstream
