#!/usr/bin/env bash
# The boot command of a ModelArts training job with a custom image: 8 nodes of 8 NPUs.
# Do not use the preset Ascend engine: it runs its boot file once a card, not once a node.
# Mount one shared file system (such as SFS Turbo) at /shared on every node.
set -euo pipefail

export SAGE_DATA=/shared/data

exec /opt/sage/tools/dist_train.sh sage_l_coco 64 \
    --work-dir /shared/work_dirs/sage_l_coco \
    --weights /shared/weights/vit_large_patch16_dinov3.safetensors
