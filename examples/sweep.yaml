# Fits a line to points by gradient descent, once for each pair of settings.
# Sixteen tasks share four GPUs, a quarter each. The work is done by awk, so the
# GPUs may be declared ones:
#
#   allot run --local --declare gpu=4 --declare cpus=16 -f examples/sweep.yaml
name: sweep
matrix:
  lr: [0.001, 0.01, 0.1, 0.5]
  momentum: [0, 0.5, 0.9, 0.99]
resources: {gpu: 0.25}
time: 5m
command:
  - awk
  - -v
  - lr={lr}
  - -v
  - momentum={momentum}
  - |
    BEGIN {
      n = 200
      for (i = 0; i < n; i++) { x[i] = i / n; y[i] = 3 * x[i] + 1 }
      for (step = 0; step < 100; step++) {
        loss = dw = db = 0
        for (i = 0; i < n; i++) {
          miss = w * x[i] + b - y[i]
          loss += miss * miss / n; dw += miss * x[i] / n; db += miss / n
        }
        vw = momentum * vw - lr * dw; w += vw
        vb = momentum * vb - lr * db; b += vb
      }
      printf "task %2d on GPU %s, share %s: lr=%-5s momentum=%-4s loss=%.6f\n",
        ENVIRON["ALLOT_TASK"], ENVIRON["ALLOT_NODE_GPU"], ENVIRON["ALLOT_GPU_SHARE"], lr, momentum, loss
    }
