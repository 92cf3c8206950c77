#!/usr/bin/env bash
# SAGE-L on 64 devices. Submit from the repository's root: sbatch tools/jobs/slurm.sbatch
#SBATCH --job-name=sage_l_coco
#SBATCH --nodes=8
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=64
#SBATCH --time=48:00:00
# The resource's name is your site's own: often gpu or npu.
#SBATCH --gres=npu:8
# Five minutes before the time limit, SAGE saves and exits. Submit again to go on.
#SBATCH --signal=USR1@300
#SBATCH --requeue

export SAGE_DATA=/shared/data

srun --kill-on-bad-exit=0 tools/dist_train.sh configs/sage_l_coco.py 64 \
    --work-dir /shared/work_dirs/sage_l_coco \
    --weights /shared/weights/vit_large_patch16_dinov3.safetensors
