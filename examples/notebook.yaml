# A Jupyter notebook on half a GPU, for at most a working day. JupyterLab must be in
# your PATH on the worker.
#
#   allot run -d -f examples/notebook.yaml
#   allot forward last 8888     # prints the address to open; Ctrl-C leaves the notebook running
#   allot logs last             # has the token that the page asks for
#   allot cancel last
#
# Everyone on the worker, and on your own machine while `forward` runs, can reach the
# port, so keep the token. If a neighbour has the port, add --env PORT=8889.
name: notebook
resources: {gpu: 0.5, cpus: 2}
time: 8h
env: {PORT: "8888"}
command:
  - sh
  - -c
  - exec jupyter lab --no-browser --allow-root --ip=127.0.0.1 --port="$PORT" --port-retries=0
