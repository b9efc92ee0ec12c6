#!/bin/bash
# Prints what Slurm's commands do, without what may differ between two clusters: ids, paths and times.
exec 2>/dev/null

ended() { while squeue -h -j "$1" | grep -q .; do sleep 0.1; done; }
shows() { until squeue -h -j "$1" -o "$2" | grep -qx "$3"; do sleep 0.1; done; }
# tidy ID hides a job's number and the working directory, and keeps the widths of columns.
# The time goes first, since its seconds may equal the number.
tidy() { sed -E "s|$PWD|DIR|g; s/ +[0-9]:[0-9]{2} / TIME /; s/\\b$1(\\b|_)/${1//?/N}\\1/g"; }
fields() { scontrol -o show job "$1" | tr ' ' '\n' | grep -E "^($2)="; }
try() { "$@" >/dev/null && echo "$* succeeds" || echo "$* fails"; }

# Slurm's further variables describe its own daemons and binding; the guide lists them.
cat >variables.sh <<'END'
#!/bin/bash
#SBATCH --job-name=script --time=5 # the flag and the variable override these
#SBATCH -c 2 --comment "two words"

#SBATCH --mem=100M
env | grep -E '^(SLURM|CUDA_VISIBLE|MINE|OTHER)' |
  grep -Ev '^SLURM_(CONF|TASK_PID|TOPOLOGY_.*|NODE_ALIASES|PRIO_PROCESS|WORKING_CLUSTER|CLUSTER_NAME|JOB_ACCOUNT|GET_USER_ENV)=' |
  sed -E 's/^(SLURM_JOB_?ID|SLURM_ARRAY_JOB_ID)=.*/\1/; s/^(CUDA_VISIBLE_DEVICES|SLURM_JOB_GPUS)=.+/\1/; /^CUDA_VISIBLE_DEVICES=$/d' | sort
echo "arguments: $# $1"
#SBATCH --ntasks=7
END
cat >streams.sh <<'END'
#!/bin/sh
echo out; echo err >&2; cat; pwd
END
cat >steps.sh <<'END'
#!/bin/bash
#SBATCH --ntasks=4 --gres=gpu:4 --output=steps
step() { echo "srun $*"; srun "$@" 2>/dev/null | sort; echo "exits with ${PIPESTATUS[0]}"; }
step -n2 bash -c 'env | grep -E "^SLURMD?_(STEP_?ID|STEP_N|STEP_TASKS|NTASKS|NPROCS|NNODES|PROCID|LOCALID|NODEID|GTIDS|NODENAME|TASKS_PER|JOB_NAME|GPUS_ON)" | sed "s/^/$SLURM_PROCID /"'
step -l echo labelled
echo typed | step -n2 cat
echo typed | step -n2 -l --input=1 sh -c '[ $SLURM_PROCID = 0 ] || cat'
step -n3 sh -c 'exit $((SLURM_PROCID * 3))'
step -n5 true
step -n1 -w n9 true
step -n1 --gpus=5 true
step -n1 --export=ALL,OTHER=step,NEW=new --chdir=sub sh -c 'echo $OTHER $NEW $(basename $PWD)'
srun -n2 -o 'task-%t-%n.txt' printenv SLURM_PROCID
grep '' task-*.txt
for binding in '' --gpus-per-task=1 --gpu-bind={single:2,'map_gpu:3,1',mask_gpu:0xc,per_task:1} \
  '-n1 --gpu-bind=map_gpu:2' --gres=none; do
  step $binding -l sh -c 'echo $CUDA_VISIBLE_DEVICES'
done
END
echo input >in.txt
mkdir sub
echo kept | tee appended.out >replaced.out

export MINE=mine OTHER=other
ids=()
n=0
while read -r options; do
  n=$((n + 1))
  ids[n]=$(SBATCH_JOB_NAME=variable sbatch --parsable -o "variables-$n" $options variables.sh 'a b' c)
  echo "$options" >"options-$n"
done <<'END'
-J flag
-n 3 --gres=gpu:2
-N 1 --ntasks-per-node=2 --gpus-per-node=1
-n 2 --gpus-per-task=1
--gpus=1 --open-mode=append
--array=4
--export=MINE,OTHER=set
--export=ALL,OTHER=set
END
files=(
  "$(sbatch --parsable streams.sh)"
  "$(sbatch --parsable -J named -o '%x-%u-%n-%%.out' -e 'errors' -i in.txt streams.sh)"
  "$(sbatch --parsable -D sub -o here.out streams.sh)"
  "$(sbatch --parsable -o appended.out --open-mode=append streams.sh)"
  "$(sbatch --parsable -o replaced.out <streams.sh)"
  "$(sbatch --parsable -a 1-5:2 -o 'element-%3a.out' --wrap 'env | grep ^SLURM_ARRAY_TASK')"
)
failing=$(sbatch --parsable -o /dev/null --wrap 'until [ -e released ]; do sleep 0.1; done; exit 3')
rescue=$(sbatch --parsable -o /dev/null -d "afternotok:$failing" --wrap true)
cancelled=$(sbatch --parsable -o /dev/null -t 90 -n 2 -c 3 --mem=2G -J 'a long name' --wrap 'sleep 600')
held=$(sbatch --parsable -H -a 0-9%2 -t 2-3 --gres=gpu:1 streams.sh)
later=$(sbatch --parsable --begin=now+1hour --wrap true)

for i in "${!ids[@]}"; do
  ended "${ids[i]}"
  echo "== variables with $(cat "options-$i")"
  sed "s|$PWD|DIR|" "variables-$i"
done

echo "== files"
for id in "${files[@]}"; do ended "$id"; done
mv "slurm-${files[0]}.out" default.out
grep -r '' --include='*.out' --include=errors . | sed "s|$PWD|DIR|" | sort

echo "== steps"
ended "$(sbatch --parsable steps.sh)"
cat steps
ended "$(sbatch --parsable -o steps --gpus=4 --ntasks-per-gpu=2 --wrap 'srun -l printenv CUDA_VISIBLE_DEVICES | sort')"
cat steps
# Slurm shows a task all GPUs by leaving the variable unset.
ended "$(sbatch --parsable -o steps -n2 --gpus-per-task=2 --gpu-bind=none --wrap 'srun sh -c "echo unbound \${CUDA_VISIBLE_DEVICES-0,1,2,3}"')"
cat steps
ended "$(sbatch --parsable -o steps --export=ALL,OTHER=submitted --wrap 'OTHER=$OTHER-changed; srun printenv OTHER')"
cat steps
srun -n2 -c2 sh -c 'echo alone $SLURM_NTASKS $SLURM_CPUS_PER_TASK; exit 4'
echo "srun exits with $?"
salloc -n2 sh -c 'srun -l echo held | sort; exit 6'
echo "salloc exits with $?"

echo "== squeue"
shows "$cancelled" %t R
shows "$rescue" %r Dependency
shows "$later" %r BeginTime
for id in $cancelled $rescue $held $later; do
  squeue -j "$id" | tidy "$id"
  squeue -j "$id" -o '%.4P|%12j|%T|%t|%r|%l|%D|%C|%m|%N|%K|%b|%u|%Z|%k|%f|%B|%o' | tidy "$id"
done
squeue -j "$cancelled" -O 'Name,StateCompact:.4,NumTasks:7|,cpus-per-task:,TimeLimit:.12,UserName,NodeList,BatchFlag,RestartCnt'
squeue -h -t PD -n streams.sh -r -o %K | xargs
squeue -h -j "${held}_3" -o %i | tidy "$held"
scancel "${held}_[2-4]" "${held}_9"
squeue -h -j "$held" -o %i | tidy "$held"
squeue -h -j "$rescue" -o %E | tidy "$failing"

echo "== scontrol"
scontrol update "JobId=$cancelled" TimeLimit=+30
fields "$cancelled" 'JobState|Reason|Dependency|Requeue|Restarts|BatchFlag|TimeLimit|Partition|NodeList|BatchHost|Num.*|CPUs/Task|MinMemoryNode|Command|WorkDir|Std.*|UserId' | tidy "$cancelled"
scontrol show hostnames 'a[08-10],b'
scontrol show hostlist n3,n1,n2
scontrol show hostlistsorted n10,n9,n1

echo "== sinfo"
shows "$failing" %t R
sinfo
sinfo -s
sinfo -N
sinfo -o '%P|%R|%a|%l|%D|%T|%c|%C|%A|%F|%N|%f|%E'
sinfo -O Partition,NodeList:.10,StateLong,CPUs

echo "== ends"
touch released
scancel "$cancelled" "$held" "$later"
for id in $failing $rescue $cancelled $later; do
  ended "$id"
  squeue -h -t all -j "$id" -o '%T %t'
  fields "$id" 'JobState|ExitCode'
done
sbatch --wait -o /dev/null --wrap 'exit 5' | tr -d 0-9
echo "--wait exits with ${PIPESTATUS[0]}"

echo "== mistakes"
echo 'echo no interpreter' >bare.sh
try sbatch bare.sh
try sbatch missing.sh
try sbatch --no-such-option streams.sh
try sbatch --time=soon streams.sh
try sbatch --partition=nowhere streams.sh
try sbatch --gres=gpu:5 streams.sh
try sbatch --mem=1G --mem-per-cpu=1G streams.sh
try sbatch --wrap=true streams.sh
try sbatch --test-only streams.sh
try squeue -j 99999
try squeue -t nonsense
try scontrol show job 99999
try scontrol hold 99999
try scancel 99999
try scancel
sbatch --version | cut -d' ' -f2 | cut -d. -f1,2
