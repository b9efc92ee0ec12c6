# The server file. Every key is optional: see /usr/share/doc/allot/docs/reference/server.md.
# `allot reload` applies a change, but a new `listen` or `store` takes a restart.

# Without this, the server listens only on /var/lib/allot/allot.sock.
#listen: 0.0.0.0:7420

#admins: ["@sudo"]
#queues:
#  - {name: research, capacity: 3w}
#  - {name: teaching, capacity: 1w}
