# Moray's configuration. docs/moray-configuration.md has every key.
# Relative paths start at this file's folder. A running worker picks up changes to flows.

# Definitions, checkpoints and conflict logs.
data_dir: ./moray-data

# The console, /metrics and /healthz. Add http_tls before you open it to a network.
http: 127.0.0.1:8308
users:
  - {name: admin, password: CHANGE_ME, role: admin}

# docs/moray-stores.md has an example of each source and sink.
flows:
#  - name: dr
#    source: {type: mysql, host: 127.0.0.1, port: 3307, user: moray, password: s3cret}
#    snapshot: true   # through binweave, its user needs read_data: true
#    sink: {type: mysql, host: dr1, user: moray, password: s3cret}
