# Three stages, each with its own request: make points, fit them with three
# learning rates, and pick the best fit. They share a folder, which the last removes.
#
#   allot run --local --declare gpu=4 --declare cpus=16 -f examples/pipeline.yaml
name: pipeline
stages:
  - name: prepare
    command:
      - sh
      - -ec
      - |
        mkdir -p pipeline-$ALLOT_JOB
        awk 'BEGIN { for (i = 0; i < 200; i++) print i / 200, 3 * i / 200 }' > pipeline-$ALLOT_JOB/points
        echo "prepared 200 points"

  - name: fit
    after: [prepare]
    matrix: {lr: [0.001, 0.01, 0.1]}
    resources: {gpu: 0.5}
    retries: 1
    command:
      - sh
      - -ec
      - |
        cd pipeline-$ALLOT_JOB
        awk '{ w -= {lr} * (w * $1 - $2) * $1 } END { printf "%.4f lr={lr} slope=%.3f\n", (w - 3) ^ 2, w }' points > fit-{index}
        echo "fitted lr={lr} on GPU $ALLOT_NODE_GPU"

  - name: pick
    after: [fit]
    command:
      - sh
      - -ec
      - |
        sort -n pipeline-$ALLOT_JOB/fit-* | awk 'NR == 1 { print "best:", $2, $3 }'
        rm -r pipeline-$ALLOT_JOB
