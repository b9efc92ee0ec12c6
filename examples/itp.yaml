# A cluster for Microsoft's ITP trace, which names none. docs/internals/performance.md has the results.
#
#   allot simulate examples/itp.yaml microsoft-itp-2021 --elastic 1/4
#
# Each of the trace's files is a team, whose guarantee follows its thousands of GPU-hours.
nodes: [{count: 176, resources: {gpu: 8}}]
checkpoint_every: 30m
restart_takes: 2m
queue_mappings: [{user: "*", queue: "%user"}]
queues:
  - {name: cluster01, capacity: 23w}
  - {name: cluster02, capacity: 124w}
  - {name: cluster03, capacity: 165w}
  - {name: cluster04, capacity: 706w}
  - {name: cluster05, capacity: 14w}
  - {name: cluster06, capacity: 124w}
  - {name: cluster07, capacity: 367w}
  - {name: cluster08, capacity: 67w}
  - {name: cluster09, capacity: 39w}
  - {name: cluster10, capacity: 4w}
