# Four members start together. Each integrates its part of 4 / (1 + x^2) from 0
# to 1, and `allot barrier` gathers the parts, which add up to pi.
#
#   allot run --local --declare gpu=4 --declare cpus=16 -f examples/gang.yaml
name: gang
gang: true
tasks: 4
resources: {gpu: 1}
command:
  - sh
  - -ec
  - |
    part=$(awk -v rank=$RANK -v size=$WORLD_SIZE 'BEGIN {
      n = 100000
      for (i = rank; i < n; i += size) sum += 4 / (1 + ((i + 0.5) / n) ^ 2) / n
      printf "%.9f", sum
    }')
    parts=$("$ALLOT_BIN" barrier --timeout 1m "$part")
    pi=$(echo "$parts" | awk -F '"' '{ for (i = 2; i < NF; i += 2) sum += $i; printf "%.6f", sum }')
    echo "rank $RANK of $WORLD_SIZE on GPU $ALLOT_NODE_GPU: my part is $part, and pi is $pi"
