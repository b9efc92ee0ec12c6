snapshot: true
stages:
  - name: train
    matrix: {lr: [0.001, 0.1]}
    resources: {gpu: 1}
    grace: 2m
    command: [python, train.py, '{lr}']
  - name: pick
    after: [train]
    command: [python, pick.py]
