apiVersion: 1
providers:
  - name: oncebox
    folder: Oncebox
    type: file
    options:
      path: /etc/grafana/oncebox
