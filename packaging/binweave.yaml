# The server's configuration. docs/configuration.md has every key.
# Relative paths start at this file's folder.

# The global log, the relay and the state.
data_dir: ./data

# Replicas, CDC tools and binweave's own commands connect here. Other machines
# need 0.0.0.0:3307, and advertise as the address by which the nodes reach it.
listen: 127.0.0.1:3307
# advertise: weave1:3307

# The console, /metrics and /healthz. Add http_tls before you open it to a network.
http: 127.0.0.1:8307
# http_tls: {cert: console.pem, key: console.key}

# Any password may instead be password_env or password_file.
users:
  - {name: repl, password: CHANGE_ME, role: replica}   # may read the log, and look
  - {name: admin, password: CHANGE_ME, role: admin}    # may also change things
  # - {name: moray, password: s3cret, role: replica, read_data: true}   # may also copy the nodes' tables

# One for each node, whose account needs REPLICATION SLAVE. Each begins at the node's oldest binlog.
channels:
#  - {name: east, host: db1, port: 3306, user: binweave, password: s3cret}
#  - {name: west, host: db2, port: 3306, user: binweave, password: s3cret}

# Without this, old files stay for ever.
# retention: {max_age: 7d}
